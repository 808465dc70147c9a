"""PPO under `cost_limits`, by a Lagrange multiplier for each (Ray et al., 2019; Stooke et al., 2020).

It ascends reward − Σ λ · cost, with a critic for each cost. A multiplier λ rises while the episodes cost more
than their limit, and falls to 0 while they cost less. A greedy policy can cost much more than the sampled one
that it was trained as. So where it is the one to be deployed, some environments play it, only to measure it,
and λ answers to the dearer of the two.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.iteration import Iteration, reward_scale
from jaxpg.algorithms.learner import PerEnv
from jaxpg.algorithms.ppo import PPO
from jaxpg.experience.records import Batch, Rollout, Samples, Situation
from jaxpg.math.losses import value_loss
from jaxpg.math.moments import Moments
from jaxpg.math.returns import running_returns
from jaxpg.math.trees import where_each
from jaxpg.networks.base import Head, Outputs
from jaxpg.types import Action, Params, PyTree

_GREEDY_EVERY = 4  # environments
_REMEMBERED_EPISODES = 32  # in the estimate of an episode's cost
_INTEGRAL_GAIN, _PROPORTIONAL_GAIN = 0.04, 0.5
_MARGIN = 0.03  # of a limit; a policy that aimed at the limit itself would break it half the time
_LARGEST_EXPONENT = 7.0  # past λ = e⁷, the reward no longer counts


class Constraint(NamedTuple):
    """What is kept for one limit."""

    sums: PerEnv
    """`[B, 2]`: each running episode's cost so far, plain and discounted."""
    moments: Moments
    """Of the discounted cost, whose spread is the critic's unit."""
    means: Array
    """The recent cost of an episode: sampled, and greedy."""
    episodes: Array
    """How many each of those stands on."""
    integral: Array


class State(NamedTuple):
    optimizer: PyTree
    constraints: dict[str, Constraint]
    multipliers: dict[str, Array]
    """In the units of the task: reward for each unit of cost."""


class LagrangianPPO(PPO):
    """It is what `ppo` becomes with `cost_limits`."""

    default_settings: ClassVar[dict[str, Any]] = PPO.default_settings | {
        "cost_limits": {},
        "eval_sample": False,
    }

    def heads(self) -> dict[str, Head]:
        return super().heads() | {"cost_values": Head(len(self.settings["cost_limits"]), kept=True)}

    def init(self, key: Array, params: Params, now: Iteration) -> State:
        sums, nothing = PerEnv(jnp.zeros((now.num_columns, 2), jnp.float32)), jnp.zeros(2, jnp.float32)
        first = Constraint(sums, Moments.empty(), nothing, nothing, jnp.float32(0))
        names = self.settings["cost_limits"]
        return State(
            now.init_optimizer(params), dict.fromkeys(names, first), dict.fromkeys(names, jnp.float32(0))
        )

    def act(
        self, params: Params, state: State, situation: Situation, now: Iteration
    ) -> tuple[Action, dict[str, PyTree]]:
        policy = situation.outputs.policy
        return where_each(self._is_greedy(now), policy.mode(), policy.from_noise(situation.noise)), {}

    def estimate(
        self, key: Array, params: Params, state: State, rollout: Rollout, now: Iteration
    ) -> tuple[State, Batch]:
        """The advantages of reward − Σ λ · cost, each in its own critic's unit."""
        sampled = rollout._replace(used=rollout.counts & ~self._is_greedy(now))
        advantage, target = now.advantages(sampled)
        constraints, multipliers, cost_targets, total_weight = {}, {}, [], jnp.float32(1)
        for index, (name, limit) in enumerate(sorted(self.settings["cost_limits"].items())):
            cost = jnp.where(
                rollout.counts, jnp.nan_to_num(rollout.info[name]).reshape(rollout.reward.shape), 0
            )
            constraint = self._measured(state.constraints[name], cost, rollout, now)
            constraints[name], weight = _controlled(constraint, limit)
            unit = reward_scale(constraint.moments)
            cost_advantage, cost_target = now.advantages(
                sampled._replace(
                    reward=cost / unit,
                    value=rollout.heads["cost_values"][..., index],
                    next_value=rollout.next_heads["cost_values"][..., index],
                )
            )
            advantage, total_weight = advantage - weight * cost_advantage, total_weight + weight
            multipliers[name] = weight * now.reward_scale / unit
            cost_targets.append(cost_target)
        extras = {"cost_targets": jnp.stack(cost_targets, -1)}
        batch = Batch(sampled, now.weigh(advantage / total_weight, sampled), target, extras)
        return State(state.optimizer, constraints, multipliers), batch

    def loss(self, outputs: Outputs, samples: Samples, now: Iteration) -> tuple[Array, dict[str, Array]]:
        loss, terms = super().loss(outputs, samples, now)
        errors = value_loss(outputs.heads["cost_values"], samples.extras["cost_targets"]).sum(-1)
        return loss + now.hyper.value_coef * errors, terms | {"cost_value_loss": errors}

    def improve(
        self, key: Array, params: Params, state: State, batch: Batch, now: Iteration
    ) -> tuple[Params, State, dict[str, Array]]:
        params, optimizer, metrics = super().improve(key, params, state.optimizer, batch, now)
        multipliers = {f"multiplier/{name}": value for name, value in state.multipliers.items()}
        return params, state._replace(optimizer=optimizer), metrics | multipliers

    def _is_greedy(self, now: Iteration) -> Array:
        """For each column."""
        measures = (now.env_numbers % _GREEDY_EVERY == 1) & (not self.settings["eval_sample"])
        return jnp.repeat(measures, now.num_columns // now.num_envs)

    def _measured(self, before: Constraint, cost: Array, rollout: Rollout, now: Iteration) -> Constraint:
        """With this rollout's `cost[T, B]`, and the episodes that end in it."""
        discounts = jnp.array([1.0, now.hyper.gamma])
        sums = jax.vmap(running_returns, (None, None, 0, 1), 2)(
            cost, rollout.episode_start, discounts, before.sums.value
        )
        if (agents := now.num_columns // now.num_envs) > 1:  # one who joins late takes on the cost so far
            acting = rollout.counts.reshape(len(cost), now.num_envs, agents).argmax(-1, keepdims=True)
            of_team = jnp.take_along_axis(cost.reshape(len(cost), now.num_envs, agents), acting, -1)
            whole = running_returns(
                of_team[..., 0].repeat(agents, 1), rollout.time == 0, 1.0, before.sums.value[:, 0]
            )
            sums = sums.at[..., 0].set(whole)
        # A team's episode costs what its last agents have seen.
        ended = (rollout.terminated | rollout.truncated) & rollout.counts
        goes_on = (rollout.counts & ~ended).reshape(len(cost), now.num_envs, -1).any(-1)
        ended &= ~jnp.repeat(goes_on, agents, 1)
        ends = ended[..., None] & (self._is_greedy(now)[:, None] == jnp.array([False, True]))
        total, count = now.sum_over_devices(
            ((ends * sums[..., :1]).sum((0, 1)), ends.sum((0, 1), jnp.float32))
        )
        episodes = jnp.minimum(before.episodes, _REMEMBERED_EPISODES) + count
        means = before.means + (total - count * before.means) / jnp.maximum(episodes, 1)
        moments = before.moments.merge(now.moments(sums[..., 1], rollout))
        return Constraint(PerEnv(sums[-1]), moments, means, episodes, before.integral)


def _controlled(constraint: Constraint, limit: float) -> tuple[Constraint, Array]:
    """λ, by a proportional-integral rule on the excess as a share, so that no unit matters.

    It is e^x − 1: exactly 0 while the limit is slack, and quick to reach any size.
    """
    cost = constraint.means.max(where=constraint.episodes > 0, initial=-jnp.inf)
    aim = limit - _MARGIN * abs(limit)
    cost = jnp.where(jnp.isfinite(cost), cost, aim)
    # It is linear up to twice the limit, or a few dear episodes would count for too little.
    excess = (cost - aim) / jnp.maximum(jnp.abs(cost) / 2, max(abs(limit), 1e-30))
    integral = jnp.clip(constraint.integral + _INTEGRAL_GAIN * excess, 0, _LARGEST_EXPONENT)
    weight = jnp.expm1(jnp.maximum(integral + _PROPORTIONAL_GAIN * excess, 0))
    return constraint._replace(integral=integral), weight
