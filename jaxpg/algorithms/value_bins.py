"""A categorical critic's values: a softmax over bins, in units that follow the task's returns.

Such a critic is trained by cross-entropy against a narrow Gaussian around each target, which is steadier than
a squared error (HL-Gauss; Farebrother et al., 2024).
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.learner import PerEnv
from jaxpg.experience.records import Rollout
from jaxpg.math.returns import running_returns

LIMIT = 5.0
"""The bins' centres run from −LIMIT to LIMIT."""
_PEAK = 4.0  # where the largest return so far lies, which leaves room to do better
_SMOOTHING = 0.75  # the Gaussian's spread, in bins


class ValueBins(NamedTuple):
    """The scale of the rewards, which puts every discounted return so far within the bins."""

    running: PerEnv
    """Each column's discounted return. It runs on through a time limit, as a bootstrapped value does."""
    peak: Array

    @classmethod
    def empty(cls, now: Iteration) -> Self:
        """The scale before any reward."""
        return cls(PerEnv(jnp.zeros(now.num_columns, jnp.float32)), jnp.float32(0))

    def after(self, rollout: Rollout, now: Iteration) -> Self:
        """The scale that also holds the returns of `rollout`."""
        rewards = rollout.reward if rollout.used is None else jnp.where(rollout.used, rollout.reward, 0)
        restarts = jnp.pad(rollout.terminated[:-1], ((1, 0), (0, 0)))
        returns = running_returns(rewards, restarts, now.hyper.gamma, self.running.value, parallel=True)
        peak = jnp.maximum(self.peak, now.max_over_devices(jnp.abs(returns).max()))
        return self._replace(running=PerEnv(jnp.where(rollout.terminated[-1], 0, returns[-1])), peak=peak)

    def scaled(self, rewards: Array) -> Array:
        """Raw `rewards` in the units of the bins."""
        return _PEAK * rewards / jnp.where(self.peak > 0, self.peak, 1)

    @staticmethod
    def mean(logits: Array) -> Array:
        """The value that `logits[..., bins]` stand for."""
        return (
            jax.nn.softmax(logits) * jnp.linspace(-LIMIT, LIMIT, logits.shape[-1], dtype=jnp.float32)
        ).sum(-1)

    @staticmethod
    def cross_entropy(logits: Array, targets: Array) -> Array:
        """The loss of `logits[..., bins]` for `targets[...]`. A target beyond the bins counts as the last."""
        bins = logits.shape[-1]
        places = (jnp.clip(targets, -LIMIT, LIMIT) + LIMIT) * ((bins - 1) / (2 * LIMIT))
        weights = jnp.exp(
            -0.5 * ((jnp.arange(bins, dtype=jnp.float32) - places[..., None]) / _SMOOTHING) ** 2
        )
        return -(weights * jax.nn.log_softmax(logits)).sum(-1) / weights.sum(-1)
