"""Collecting from agents that act at once. Each has a column: `environment · agents + agent`."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.envs.vector import Envs, Outcome
from jaxpg.envs.wrappers.seats import by_environment, seats_in
from jaxpg.experience.collector import Actors, Carried, Collector, Noted
from jaxpg.experience.records import Rollout
from jaxpg.math.trees import merged
from jaxpg.types import Action, Observation, PyTree, Tree


class TeamCollector(Collector):
    """An agent's death is a termination in its column, whose steps then do not count until the next reset."""

    def _drawn(self, key: Array, numbers: Array, actors: Actors) -> PyTree:
        agents = self.setup.agents
        return super()._drawn(
            key, merged(numbers[..., None] * agents + jnp.arange(agents, dtype=jnp.int32), 1), actors
        )

    def _observe(
        self, carried: Carried, noted: Noted, before: Envs, after: Envs, outcome: Outcome
    ) -> tuple[Carried, Noted]:
        seats = merged(self._seats(before, after))
        return super()._observe(carried, noted._replace(seats=seats), before, after, outcome)

    def _seats(self, before: Envs, after: Envs) -> tuple[Array, ...]:
        """Who acted in a step, and who was not terminated by it."""
        return seats_in(before.state), seats_in(after.state)

    def _in_columns(self, played: Rollout) -> Rollout:
        own = {name: getattr(played, name) for name in ("obs", "next_obs", "reward", "episode_return")}
        alike = "time", "episode_start", "terminated", "truncated", "used", "info"
        shared = self._for_each_agent({name: getattr(played, name) for name in alike}, 1)
        steps = played._replace(**merged(own, 1), **shared)
        alive, survived, *_ = played.extras.seats
        return steps._replace(terminated=steps.terminated | ~survived, used=alive & steps.played)

    def _starting(self, envs: Envs) -> Array:
        return envs.agent_starts(self.setup.agents)

    def _by_column(self, obs: Observation) -> Observation:
        return merged(obs)

    def _for_each_agent(self, tree: Tree, axis: int = 0) -> Tree:
        return jax.tree.map(lambda leaf: jnp.repeat(leaf, self.setup.agents, axis), tree)

    def _by_environment(self, actions: Action) -> Action:
        return by_environment(actions, self.setup.agents)
