"""Real actions between bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.errors import InputError
from jaxpg.math.distributions import Gaussian, TanhGaussian
from jaxpg.spaces.base import ActionSpace, Stored

_UNBOUNDED = 1e30  # spaces often write "no bound" as the largest float
_NEARLY_ONE = 0.995
_NARROWEST = 2.0**-22  # a box of this width, for its distance from 0, holds two to four float32 values


@dataclass(frozen=True)
class Box(ActionSpace):
    """Real actions of `shape`. The bounds `low` and `high` are flat tuples, and may be infinite."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if not 0 < math.prod(self.shape) == np.size(self.low) == np.size(self.high):
            raise InputError(
                f"{self} needs at least one element, and a low and a high for each; "
                "Box.between(low, high, shape) broadcasts them"
            )
        check_bounds("Box", self.low, self.high)

    @classmethod
    def between(cls, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...]) -> "Box":
        """A box from bounds that broadcast to `shape`."""
        exact = np.array([np.broadcast_to(np.asarray(bound, float), shape).ravel() for bound in (low, high)])
        with np.errstate(over="ignore", invalid="ignore"):  # no bound is often written as the largest float64
            rounded, width = exact.astype(np.float32), exact[1] - exact[0]
            coarse = (width > 0) & (width < _NARROWEST * np.abs(exact).max(0))
        if coarse.any():
            lowest, highest = exact[:, coarse.argmax()]
            raise InputError(
                f"actions are float32, which has almost no values from {lowest:.17g} to {highest:.17g}; "
                "take the action as an offset, and add the rest in the environment"
            )
        lows, highs = map(tuple, rounded.tolist())
        return cls(lows, highs, tuple(int(size) for size in shape))

    @property
    def segments(self) -> tuple[tuple[int, bool], ...]:
        return ((math.prod(self.shape), True),)

    def distribution(self, outputs: Array, log_std: Array, squash: bool) -> Gaussian | TanhGaussian:
        gaussian = Gaussian(outputs, log_std)
        squashed = jnp.broadcast_to(self._is_bounded(), outputs.shape)
        return TanhGaussian(gaussian, squashed) if squash else gaussian

    def to_environment(self, sample: Array, squash: bool = False) -> Array:
        """Between two finite bounds, −1 and 1 stand for the bounds, so their scale does not matter.

        With one bound or none, the action keeps its scale, and 0 stands for the allowed action nearest to 0.
        """
        return self._within_bounds(self._unclipped(sample, squash))

    def from_environment(self, action: Array, squash: bool = False) -> Array:
        """tanh never reaches a bound, so with `squash` an action there counts as just inside."""
        batch, (centre, reach) = action.shape[: action.ndim - len(self.shape)], self._centre_and_reach()
        sample = (action.reshape(*batch, len(self.low)) - centre) / np.where(reach > 0, reach, 1)
        if squash:
            return jnp.where(self._is_bounded(), jnp.arctanh(sample.clip(-_NEARLY_ONE, _NEARLY_ONE)), sample)
        return sample

    def nearest(self, action: Array) -> Array:
        return action.clip(*self._bounds().reshape(2, *self.shape))

    def squash(self, sample: Array) -> Array:
        """`sample[..., size]`, with tanh taken of the elements that have two bounds."""
        return jnp.where(self._is_bounded(), jnp.tanh(sample), sample)

    def from_uniform(self, draws: Array) -> Array:
        """An open side ends 2 past the other, or at ±1."""
        low, high = self._bounds()
        low = np.where(np.abs(low) < _UNBOUNDED, low, np.where(np.abs(high) < _UNBOUNDED, high, 1) - 2)
        high = np.where(np.abs(high) < _UNBOUNDED, high, low + 2)
        return self._within_bounds((1 - draws) * low + draws * high)

    def zero(self) -> Array:
        return jnp.zeros(self.shape, jnp.float32)

    def clipped(self, sample: Array, squash: bool) -> list[Array]:
        scaled, (low, high) = self._unclipped(sample, squash), self._bounds()
        return [(scaled < low) | (scaled > high)]

    def covers(self, other: ActionSpace) -> bool:
        if not isinstance(other, Box) or self.shape != other.shape:
            return False
        return bool(np.all(np.less_equal(self.low, other.low) & np.greater_equal(self.high, other.high)))

    def without_bounds(self) -> object:
        return Box, self.shape

    def stored(self) -> Stored:
        """The bounds are text, since JSON has no infinity."""
        return super().stored() | {"low": list(map(repr, self.low)), "high": list(map(repr, self.high))}

    @classmethod
    def from_fields(cls, fields: Stored) -> "Box":
        return cls(
            tuple(map(float, fields["low"])), tuple(map(float, fields["high"])), tuple(fields["shape"])
        )

    def _unclipped(self, sample: Array, squash: bool) -> Array:
        centre, reach = self._centre_and_reach()
        return centre + reach * (self.squash(sample) if squash else sample)

    def _centre_and_reach(self) -> tuple[np.ndarray, np.ndarray]:
        bounded, (low, high) = self._is_bounded(), self._bounds()
        unit_low, unit_high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return np.where(bounded, (unit_low + unit_high) / 2, np.clip(0, low, high)), (
            unit_high - unit_low
        ) / 2

    def _within_bounds(self, flat: Array) -> Array:
        return flat.clip(*self._bounds()).reshape((*flat.shape[:-1], *self.shape))

    def _bounds(self) -> np.ndarray:
        return np.array([self.low, self.high], np.float32)

    def _is_bounded(self) -> np.ndarray:
        return (np.abs(self.low) < _UNBOUNDED) & (np.abs(self.high) < _UNBOUNDED)


def check_bounds(name: str, low: ArrayLike | Sequence[float], high: ArrayLike | Sequence[float]) -> None:
    """Refuse the bounds of the box `name` if no number lies between them."""
    lows, highs = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    empty = ~(lows <= highs) | (lows == np.inf) | (highs == -np.inf)
    if empty.any():
        raise InputError(
            f"{name} is empty: no number lies from low = {lows[empty][0]:g} up to high = {highs[empty][0]:g}"
        )
