"""Environments whose parameters jaxpg sets: once, anew for each episode, or for one evaluation."""

import zlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.params import check_names, checked_params, draw_params
from jaxpg.envs.wrappers.base import Wrapped, Wrapper
from jaxpg.kinds import Spread
from jaxpg.spaces import declared
from jaxpg.types import Action, EnvState, PyTree, Values


class WithParams(Wrapper):
    """`overrides` reach `inner` through `varied`, as drawn values do. The state is `inner`'s own."""

    def __init__(self, inner: Environment, overrides: Values) -> None:
        super().__init__(inner)
        self._overrides = checked_params(inner.params, overrides)
        self.action_space = declared.action_space(inner.action_space)
        self.params, self.ranges = {**inner.params, **self._overrides}, inner.ranges
        self.time_limit = int(self._overrides.get("max_steps_in_episode", inner.time_limit))

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        return self.inner.reset(key, {**self._overrides, **varied})

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        return self.inner.step(key, state, action, {**self._overrides, **varied})


class Redrawn(Wrapper):
    """Each reset draws from `ranges`, and the state keeps the values until the next."""

    def __init__(self, inner: Environment, ranges: Mapping[str, Spread]) -> None:
        super().__init__(inner)
        check_names(inner.params, ranges)
        self._ranges = ranges

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        draw_key, reset_key = jax.random.split(key)
        drawn = draw_params(draw_key, self.params, self._ranges)
        obs, state = self.inner.reset(reset_key, {**varied, **drawn})
        return obs, Wrapped(state, drawn)

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state.inner, action, {**varied, **state.own})
        return moved._replace(state=Wrapped(moved.state, state.own))


class Override(NamedTuple):
    """What one evaluation makes of a parameter. It is all arrays, so that one program serves any values."""

    is_set: ArrayLike
    low: Array
    high: Array
    """The same as `low`, for a fixed value."""
    is_logarithmic: ArrayLike = False
    is_whole: ArrayLike = False

    def draw(self, key: Array) -> Array:
        """As `draw_params` would."""
        share, low, high = jax.random.uniform(key, self.low.shape), self.low, self.high
        end = jnp.float32(high) + self.is_whole
        real = jnp.where(self.is_logarithmic, low * (end / low) ** share, low + (end - low) * share)
        value = jnp.where(self.is_whole, jnp.floor(real), real).astype(low.dtype)
        if low.dtype.kind == "i":  # float32 skips large integers
            value = jnp.where(self.is_logarithmic, value, jax.random.randint(key, low.shape, low, high + 1))
        return jnp.clip(value, low, high)


class Overridden(Wrapper):
    """Puts the values of `overriding` in place of the parameters `names`. The state is `inner`'s own.

    It lies under all that draws parameters, so an override leaves the draws of the others as they were.
    """

    def __init__(self, inner: Environment, names: Collection[str]) -> None:
        super().__init__(inner)
        self.ranges, self._names = inner.ranges, names

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        return self.inner.reset(key, self._applied(varied))

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        return self.inner.step(key, state, action, self._applied(varied))

    def _applied(self, varied: Varied) -> Varied:
        applied = dict(varied)
        for name in self._names:
            if _VALUE + name in varied:
                usual = jnp.asarray(varied.get(name, self.params[name]))
                applied[name] = jnp.where(applied.pop(_IS_SET + name), applied.pop(_VALUE + name), usual)
        return applied


_VALUE, _IS_SET = "override of ", "has override of "


def override_entries(defaults: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The entries of `varied` that `Overridden` reads, while nothing is overridden."""
    return {_VALUE + name: value for name, value in defaults.items()} | {
        _IS_SET + name: np.asarray(False) for name in defaults
    }


def overriding(keys: Array, overrides: Mapping[str, Override]) -> Varied:
    """Those entries for the episode of each of `keys`."""
    varied: dict[str, ArrayLike] = {}
    for name, override in overrides.items():
        own_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, np.uint32(zlib.crc32(name.encode())))
        varied |= {_VALUE + name: jax.vmap(override.draw)(own_keys), _IS_SET + name: override.is_set}
    return varied  # type: ignore[return-value]
