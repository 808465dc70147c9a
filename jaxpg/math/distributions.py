"""Policies over actions. Leading axes are batch axes; every result has one number for each.

`sample(key)` is `from_noise` of fresh noise, so a rollout can draw all its noise at once.
"""

import math
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ILLEGAL_LOGIT = -1e9  # finite, so that 0 · log 0 and its gradient are 0
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


def mask_logits(logits: Array, legal: Array) -> Array:
    """Logits under which an illegal action has probability 0."""
    return jnp.where(legal, logits, _ILLEGAL_LOGIT)


class Categorical(NamedTuple):
    """A softmax over the last axis of `logits`. Its noise is Gumbel."""

    logits: Array

    def sample(self, key: Array) -> Array:
        return self.from_noise(jax.random.gumbel(key, self.logits.shape))

    def from_noise(self, noise: Array) -> Array:
        return jnp.argmax(self.logits + noise, axis=-1).astype(jnp.int32)

    def mode(self) -> Array:
        return jnp.argmax(self.logits, axis=-1).astype(jnp.int32)

    def log_prob(self, action: Array) -> Array:
        chosen = jnp.asarray(action)[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def entropy(self) -> Array:
        log_p = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_p) * log_p).sum(-1)

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other)."""
        log_p = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(other.logits))).sum(-1)


class MultiCategorical(NamedTuple):
    """Independent categoricals. An action has one integer for each; noise is their logits' side by side."""

    parts: tuple[Categorical, ...]

    @classmethod
    def split(cls, logits: Array, sizes: tuple[int, ...]) -> Self:
        return cls(tuple(map(Categorical, lax.split(logits, sizes, logits.ndim - 1))))

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key, len(self.parts))
        return jnp.stack([part.sample(keys[i]) for i, part in enumerate(self.parts)], -1)

    def from_noise(self, noise: Array) -> Array:
        noises = lax.split(noise, [part.logits.shape[-1] for part in self.parts], noise.ndim - 1)
        return jnp.stack([part.from_noise(noises[i]) for i, part in enumerate(self.parts)], -1)

    def mode(self) -> Array:
        return jnp.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Array) -> Array:
        return jnp.stack([part.log_prob(action[..., i]) for i, part in enumerate(self.parts)]).sum(0)

    def entropy(self) -> Array:
        return jnp.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: Self) -> Array:
        return jnp.stack([part.kl(other.parts[i]) for i, part in enumerate(self.parts)]).sum(0)


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the last axis; `log_std` has the shape of `mean`."""

    mean: Array
    log_std: Array

    def sample(self, key: Array) -> Array:
        return self.from_noise(jax.random.normal(key, self.mean.shape))

    def from_noise(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * noise**2 - self.log_std - _HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + _HALF_LOG_2PI).sum(-1)

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)


class TanhGaussian(NamedTuple):
    """The distribution of tanh(u) for u from `base`, in the elements that `squashed` marks.

    Actions go in and out as u, before the squash: a saturated tanh cannot be undone.
    """

    base: Gaussian
    squashed: Array | bool = True

    def sample(self, key: Array) -> Array:
        return self.base.sample(key)

    def from_noise(self, noise: Array) -> Array:
        return self.base.from_noise(noise)

    def mode(self) -> Array:
        return self.base.mode()

    def log_prob(self, action: Array) -> Array:
        return self.base.log_prob(action) - self._log_slope(action)

    def entropy(self) -> Array:
        """The Gaussian's, plus the mean log-slope of tanh by Gauss-Hermite quadrature."""
        slopes = jax.vmap(lambda node: self._log_slope(self.base.from_noise(node)), out_axes=-1)(_NODES)
        return self.base.entropy() + (slopes * (_WEIGHTS / _WEIGHTS.sum())).sum(-1)

    def kl(self, other: Self) -> Array:
        return self.base.kl(other.base)

    def _log_slope(self, action: Array) -> Array:
        log_slope = 2 * (math.log(2) - action - jax.nn.softplus(-2 * action))  # log(1 − tanh²)
        return jnp.where(self.squashed, log_slope, 0).sum(-1)


Distribution: TypeAlias = Categorical | MultiCategorical | Gaussian | TanhGaussian


def correlate_noise(fresh: Array, previous: Array, episode_start: Array, correlation: Array) -> Array:
    """ε_t = c ε_{t−1} + √(1 − c²) ξ_t from standard normal ξ `[B, A]`, so ε_t is standard normal too.

    An episode starts with ε = ξ.
    """
    correlation = jnp.where(episode_start, 0, correlation)[..., None]
    return correlation * previous + jnp.sqrt(1 - correlation**2) * fresh


def gumbel_from_normal(noise: Array) -> Array:
    """The Gumbel value at the same quantile, so that a categorical can use correlated noise."""
    return -jnp.log(jnp.maximum(-jax.scipy.special.log_ndtr(noise), jnp.finfo(noise.dtype).tiny))
