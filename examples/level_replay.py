"""Prioritised level replay (Jiang et al., 2021): PPO that trains most where its critic is most wrong.

It needs an environment that starts level n from `jax.random.key(n)`, and gives n as `level` in its info.
From this folder:

    jaxpg train --env maze:Maze --algo level_replay:LevelReplay --eval-sample
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxpg


class State(NamedTuple):
    optimizer: Any
    scores: jax.Array
    """Each level's mean absolute advantage when it was last played; infinite until then."""
    ages: jax.Array
    """The iterations since."""


class LevelReplay(jaxpg.PPO):
    default_options = {"levels": 4096, "temperature": 1.0, "staleness": 0.3}
    option_ranges = {"temperature": (0.01, 100), "staleness": (0, 1)}
    keeps_info = {"level": "last"}

    def init(self, key, params, now):
        levels = self.options["levels"]
        return State(now.init_optimizer(params), jnp.full(levels, jnp.inf), jnp.ones(levels))

    def chances(self, state, now):
        """By the rank of the score, and a share by age, which keeps the scores fresh."""
        ranks = 1 + jnp.argsort(jnp.argsort(-state.scores))
        by_score, share = ranks ** (-1 / now.options["temperature"]), now.options["staleness"]
        return (1 - share) * by_score / by_score.sum() + share * state.ages / state.ages.sum()

    def choose_starts(self, key, params, state, now):
        """A level for every step at which an episode might begin."""
        chances, steps = self.chances(state, now), (self.settings["rollout_length"],)
        draw = jax.vmap(lambda key: jax.random.choice(key, len(chances), steps, p=chances), out_axes=1)
        return state, jax.vmap(jax.vmap(jax.random.key))(draw(now.env_keys(key)))

    def estimate(self, key, params, state, rollout, now):
        _, batch = super().estimate(key, params, state, rollout, now)
        levels, nothing = rollout.info["level"], jnp.zeros_like(state.scores)
        errors = jnp.abs(batch.target - rollout.value) * rollout.counts
        totals, steps = now.sum_over_devices(
            (nothing.at[levels].add(errors), nothing.at[levels].add(rollout.counts))
        )
        scores = jnp.where(steps > 0, totals / jnp.maximum(steps, 1), state.scores)
        return state._replace(scores=scores, ages=jnp.where(steps > 0, 1, state.ages + 1)), batch

    def improve(self, key, params, state, batch, now):
        params, optimizer, metrics = super().improve(key, params, state.optimizer, batch, now)
        return (
            params,
            state._replace(optimizer=optimizer),
            metrics | {"seen": jnp.isfinite(state.scores).mean()},
        )
