"""MuJoCo Warp's buffers have fixed sizes, and it drops what does not fit. That must stop a run."""

import functools
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.errors import RunError
from jaxpg.types import EnvState

OVERFLOW = "overflow"
"""The entry of a step's info that holds `Bounded.overflow`."""

SIZES = {
    "naconmax": "contacts",
    "naccdmax": "convex collisions",
    "njmax": "constraints",
    "nvmax": "awake joints",
    "contact_sensor_maxmatch": "a contact sensor's matches",
}
"""The name of each buffer's size, and what it holds. Checkpoints store a place in this order."""

Result = TypeVar("Result", np.ndarray, Array)


class Bounded(NamedTuple):
    """The state of a simulation whose buffers may overflow."""

    inner: EnvState
    overflow: Array
    """The first buffer that did so in this episode, as its place in `SIZES` from 1; or 0."""


def bounded_in(state: EnvState) -> list[Bounded]:
    """Those parts of `state`, under whatever wrappers."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, Bounded))
    return [part for part in parts if isinstance(part, Bounded)]


def overflow_in(state: EnvState) -> Array:
    """Which buffer has overflowed in a `state` that has `Bounded` parts."""
    return functools.reduce(jnp.maximum, (part.overflow for part in bounded_in(state)))


def describe_overflow(place: int) -> str:
    size, held = list(SIZES.items())[place - 1]
    return f"an overflow of MuJoCo Warp's buffer for {held} (raise {size})"


def unless_overflowed(results: Mapping[str, Result]) -> dict[str, Result]:
    """The `results` of some episodes without their `OVERFLOW`, or a `RunError` if one of them had any."""
    rest = dict(results)
    if place := int(np.nanmax(np.asarray(rest.pop(OVERFLOW, 0)), initial=0)):
        raise RunError(f"{describe_overflow(place)} while episodes were played")
    return rest
