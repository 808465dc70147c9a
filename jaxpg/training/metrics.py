"""What an iteration reports."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN, TASK_PREFIX
from jaxpg.envs.settings import INFO_PREFIX
from jaxpg.errors import InputError
from jaxpg.experience.records import Batch
from jaxpg.experience.setup import Setup
from jaxpg.experience.tally import EPISODE_TOTALS, Tally
from jaxpg.learning.estimators import moments_of
from jaxpg.math.distributions import gaussians_in
from jaxpg.math.shards import Shards
from jaxpg.math.trees import at
from jaxpg.types import Params


class Metrics(NamedTuple):
    """Scalars of one iteration. Losses are means over its gradient steps; None is what it lacks.

    A run's rows have most of these. With continuous actions they also have `action_std`, in half-widths of
    the bounds, and `clipped_actions`, the share of sampled elements that were clipped.
    """

    episodes: Array
    """How many training episodes ended."""
    return_sum: Array
    """Their summed returns. Add these up, and `episodes`, to average over iterations."""
    length_sum: Array
    """Their summed lengths."""
    learning_rate: Array | None = None
    """The scheduled rate."""
    policy_loss: Array | None = None
    """The policy's term of the loss."""
    entropy: Array | None = None
    """The policy's entropy, in nats."""
    approx_kl: Array | None = None
    """The mean of ρ − 1 − log ρ, for the probability ratio ρ. For TRPO, the exact KL of its step."""
    grad_norm: Array | None = None
    """The gradient's length before clipping."""
    value_loss: Array | None = None
    """The critic's term of the loss, in units of the scaled reward, before its coefficient."""
    explained_variance: Array | None = None
    """1 − Var(target − V) / Var(target), before the update."""
    clip_fraction: Array | None = None
    """The share of ratios further than `clip_eps` from 1."""
    step_fraction: Array | None = None
    """How much of the natural step TRPO's line search took."""
    own: dict[str, Array] | None = None
    """Whatever else the algorithm reports, and the numbers that are scheduled or adjustable, by name."""
    info_sum: dict[str, Array] | None = None
    """For each `info/NAME`, its sum over the ended episodes that gave it: `episodes_with/info/NAME` many."""
    diverged: Array | None = None
    """How many steps diverged, where `on_divergence` is "reset"."""

    @property
    def episode_return(self) -> Array:
        """The mean over the episodes that ended, in raw reward units; NaN where none did."""
        return jnp.divide(self.return_sum, self.episodes)

    @property
    def episode_length(self) -> Array:
        """The mean length of the episodes that ended; NaN where none did."""
        return jnp.divide(self.length_sum, self.episodes)

    def by_name(self) -> dict[str, Array]:
        """All that there are, the algorithm's own too."""
        usual = {name: getattr(self, name) for name in (*USUAL, "diverged")}
        present = {name: value for name, value in usual.items() if value is not None}
        return present | (self.own or {}) | (self.info_sum or {})


USUAL = Metrics._fields[: Metrics._fields.index("own")]
"""The names that every row has."""

_OF_THE_LOOP = (*USUAL[:3], "step", "member", "seconds", "episode_return", "episode_length", "diverged")


def metrics_of(
    batch: Batch, tally: Tally, diagnostics: dict[str, Array], has_value: bool, shards: Shards
) -> Metrics:
    """An iteration's metrics. `loss` is left out: it only tells a fault in it from one in its gradient."""
    for name, value in diagnostics.items():
        if name in (*_OF_THE_LOOP, EVAL_RETURN) or name.startswith(
            (INFO_PREFIX, EVAL_PREFIX + INFO_PREFIX, TASK_PREFIX)
        ):
            raise InputError(
                f"the algorithm reports {name}, which the rows have already; give it another name"
            )
        if jnp.shape(value):
            raise InputError(f"the algorithm's metric {name} has shape {jnp.shape(value)}; report a scalar")
    scalars = {name: jnp.asarray(value, jnp.float32) for name, value in diagnostics.items() if name != "loss"}
    scalars = shards.mean(scalars)  # an algorithm may have taken a plain mean of this device's samples
    if has_value:
        scalars["explained_variance"] = _explained_variance(batch, shards)
    usual = {name: scalars.pop(name) for name in USUAL if name in scalars}
    diverged = batch.rollout.diverged
    sums = dict(shards.sum(tally.sums))
    return Metrics(
        **{name: sums.pop(name) for name in EPISODE_TOTALS},
        **usual,
        own=scalars or None,
        info_sum=sums or None,
        diverged=None if diverged is None else shards.sum(diverged.sum(dtype=jnp.float32)),
    )


def _explained_variance(batch: Batch, shards: Shards) -> Array:
    """1 − Var(target − V) / Var(target); 0 where the targets do not vary."""
    used = batch.rollout.used
    error, total = (
        moments_of(x, used, shards).var for x in (batch.target - batch.rollout.value, batch.target)
    )
    return jnp.where(total > 0, 1 - error / jnp.where(total > 0, total, 1), 0)


def exploration_metrics(setup: Setup, params: Params, batch: Batch) -> dict[str, Array]:
    """`action_std`, and the share of the sampled actions' entries that were clipped to their bounds."""
    agent, rollout = setup.agent, batch.rollout
    if not agent.action_space.continuous_size:
        return {}
    # One step is enough, and where the spread does not depend on it, XLA drops the network.
    first = at((rollout.carry, rollout.obs, rollout.episode_start), 0)
    policy = agent.step_outputs(params, batch.obs_moments, *first)[1].policy
    log_std = jnp.concatenate([part.log_std for part in gaussians_in(policy)], -1)
    used, spread = rollout.used, jnp.exp(log_std).mean(-1)[None]
    metrics = {"action_std": moments_of(spread, None if used is None else used[:1], setup.shards).mean}
    if clipped := agent.action_space.clipped(rollout.action, agent.squashes):
        share = jnp.concatenate(clipped, -1).mean(-1, dtype=jnp.float32)
        metrics["clipped_actions"] = moments_of(share, used, setup.shards).mean
    return metrics
