"""Environment parameters as settings: fixed overrides, and ranges to draw from."""

import math
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment
from jaxpg.errors import InputError, unknown
from jaxpg.kinds import Spread, is_logarithmic, numbers_of
from jaxpg.types import Value, Values

LIMIT = "max_steps_in_episode"
"""The parameter that holds the time limit, in every suite."""


def check_names(defaults: Values, names: Iterable[str]) -> None:
    for name in names:
        if name not in defaults:
            raise unknown("environment parameter", name, defaults)


def checked_params(defaults: Values, overrides: Values) -> dict[str, Value]:
    """`overrides`, each converted to the type of the default that it replaces."""
    check_names(defaults, overrides)
    return {name: _like(defaults[name], value, name) for name, value in overrides.items()}


def _like(default: Value, value: Value, name: str) -> Value:
    if default is None or (isinstance(default, str) and isinstance(value, str)):
        return value
    unlike = InputError(f"environment parameter {name} must be like {default!r}, not {value!r}")
    try:
        old, new = np.asarray(default), np.asarray(value)
    except ValueError as error:  # rows of unequal length
        raise unlike from error
    if old.dtype == bool and new.dtype != bool:
        raise InputError(f"environment parameter {name} must be true or false, not {value!r}")
    if old.dtype.kind not in "biuf" or new.dtype.kind not in "biuf" or new.shape not in ((), old.shape):
        raise unlike
    # An integer default may be a float typed without its point, so what no integer holds is kept.
    whole = old.dtype.kind != "f" and bool(np.all(np.abs(new) < 2**32) and np.all(new % 1 == 0))
    if name == LIMIT and not (np.abs(new) < 2**32 and new % 1 == 0):
        raise InputError(f"{name} must be a whole number of steps that fits 32 bits, not {value!r}")
    new = np.broadcast_to(new, old.shape).astype(old.dtype if whole else float)
    if isinstance(default, tuple | list):
        return type(default)(new.tolist())
    return new.item() if isinstance(default, bool | int | float) else jnp.asarray(new)


def shared_params(env: Environment, listed: Mapping[str, tuple[float, ...]]) -> dict[str, np.ndarray]:
    """The defaults of the parameters that are to be traced, in the dtypes that hold their `listed` values."""
    check_names(env.params, listed)
    shared = {}
    for name, values in listed.items():
        default = np.asarray(env.params[name])
        if default.shape or default.dtype.kind not in "iuf":
            raise InputError(
                f"environment parameter {name} is {env.params[name]!r}; "
                "only a single number can be swept, scheduled or adjusted"
            )
        shared[name] = default.astype(np.int32 if stays_whole(default, values) else np.float32)
    return shared


def draw_params(key: Array, defaults: Values, ranges: Mapping[str, Spread]) -> dict[str, Array]:
    """One environment's own values: uniform or log-uniform in each range, both ends included for integers."""
    drawn = {}
    for index, (name, spread) in enumerate(sorted(ranges.items())):
        subkey, default = jax.random.fold_in(key, index), np.asarray(defaults[name])
        low, high = numbers_of(spread)
        whole = stays_whole(default, (low, high))
        if is_logarithmic(spread):  # a whole number n stands for all of [n, n + 1)
            exponent = jax.random.uniform(
                subkey, default.shape, jnp.float32, math.log(low), math.log(high + whole)
            )
            drawn[name] = jnp.clip(jnp.exp(exponent), low, high).astype(jnp.int32 if whole else jnp.float32)
        elif whole:
            drawn[name] = jax.random.randint(subkey, default.shape, int(low), int(high) + 1, jnp.int32)
        else:
            drawn[name] = jax.random.uniform(subkey, default.shape, jnp.float32, low, high)
    return drawn


def stays_whole(default: np.ndarray, values: Iterable[float]) -> bool:
    return default.dtype.kind in "iu" and all(value % 1 == 0 for value in values)
