"""The last few observations as one, the oldest first.

Vectors are joined end to end, and images along their channels. A scalar becomes a vector, and
a height × width image gains the channel axis. The action mask is only ever the newest.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import Wrapped, Wrapper, wrapper_in
from jaxpg.errors import InputError
from jaxpg.spaces.observations import MASK_KEY, Field, ObservationSpec, entries, flat_names, is_mask
from jaxpg.types import Action, EnvState, Observation, PyTree


@dataclasses.dataclass(frozen=True)
class Frames:
    """How observations of `spec` are stacked `depth` deep. Training and a `Policy` both do it by these.

    A history holds the `depth` − 1 frames before the newest, by entry. Arrays may have batch axes.
    """

    depth: int
    spec: ObservationSpec

    def __hash__(self) -> int:
        return hash((self.depth, *jax.tree.leaves(self.spec)))

    def first_history(self, frame: Mapping[str, Array]) -> dict[str, Array]:
        """At an episode's start, its first `frame` stands for the earlier ones too."""
        return {
            name: _joined([self._with_channels(name, entry)] * (self.depth - 1))
            for name, entry in frame.items()
            if not is_mask(name)
        }

    def push(
        self, history: Mapping[str, Array], frame: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The stack that ends in `frame`, and the history for the frame after it."""
        stack, later = dict(frame), {}
        for name, earlier in history.items():
            newest = self._with_channels(name, frame[name])
            stack[name] = _joined([earlier, newest])
            later[name] = stack[name][..., newest.shape[-1] :]
        return stack, later

    def newest(self, stack: Mapping[str, Array]) -> dict[str, Array]:
        """The frame that `stack` ends in."""

        def last(entry: Array, field: Field) -> Array:
            return entry[..., -1] if _lacks_channels(field) else entry[..., -field.shape[-1] :]

        fields = entries(self.spec)
        return {name: entry if is_mask(name) else last(entry, fields[name]) for name, entry in stack.items()}

    def _with_channels(self, name: str, entry: Array) -> Array:
        return entry[..., None] if _lacks_channels(entries(self.spec)[name]) else entry


class Stacked(Wrapper):
    """Each observation is the last `depth` of `inner`. The state keeps them in the narrowest dtypes."""

    def __init__(self, inner: Environment, depth: int) -> None:
        super().__init__(inner)
        plain = VectorEnv(inner, {})
        self.frames, self._dtypes = Frames(depth, plain.obs_spec), {frozenset[str](): _Dtypes.of(plain)}
        if all(map(is_mask, entries(plain.obs_spec))):
            raise InputError(f"frame_stack has nothing to stack: the observation is only an {MASK_KEY}")
        fields = plain.obs_spec if isinstance(plain.obs_spec, dict) else {"": plain.obs_spec}
        self.obs_starts = {name: _stacked_starts(field, depth) for name, field in fields.items()}

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self.inner.reset(key, varied)
        obs, history = self._stack(None, obs, varied)
        return obs, Wrapped(state, history)

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state.inner, action, varied)
        obs, history = self._stack(state.own, moved.obs, varied)
        return moved._replace(obs=obs, state=Wrapped(moved.state, history))

    def _stack(
        self, history: Mapping[str, Array] | None, obs: PyTree, varied: Varied
    ) -> tuple[Observation, dict[str, Array]]:
        # What an environment makes of its observation can depend on which parameters are varied.
        if (names := frozenset(varied)) not in self._dtypes:
            self._dtypes[names] = _Dtypes.of(VectorEnv(self.inner, {}, dict[str, Any](varied)))
        dtypes, fields = self._dtypes[names], entries(self.frames.spec)
        frame = {
            name: jnp.asarray(entry, dtypes.narrow[name]).reshape((*self.agent_axis, *fields[name].shape))
            for name, entry in entries(flat_names(obs)).items()
        }
        stack, history = self.frames.push(
            self.frames.first_history(frame) if history is None else history, frame
        )
        # Widening comes last, so that a rollout can tell that it may undo it.
        stack = {name: entry.astype(dtypes.given[name]) for name, entry in stack.items()}
        return (stack if isinstance(self.frames.spec, dict) else stack["obs"]), history


class _Dtypes(NamedTuple):
    """Of each entry: as the environment gives it, and the narrowest that is sure to hold it."""

    given: dict[str, Any]
    narrow: dict[str, Any]

    @classmethod
    def of(cls, vector: VectorEnv) -> "_Dtypes":
        given = vector.start_shapes.obs
        both = entries(given), entries(jax.eval_shape(vector.compact, given))
        return cls(*jax.tree.map(lambda like: like.dtype, both))


def frames_of(vector: VectorEnv) -> Frames | None:
    """How the task stacks its observations; None if it does not."""
    if (env := wrapper_in(vector.env, Stacked)) is None:
        return None
    spec = jax.tree.map(  # a varied parameter may have widened an entry
        lambda frame, stack: dataclasses.replace(frame, dtype=stack.dtype), env.frames.spec, vector.obs_spec
    )
    return Frames(env.frames.depth, spec)


def _joined(frames: list[Array]) -> Array:
    """An environment on the host has NumPy's arrays, and they stay there."""
    return (np if all(isinstance(frame, np.ndarray) for frame in frames) else jnp).concatenate(frames, -1)


def _lacks_channels(field: Field) -> bool:
    return len(field.shape) in (0, 2)


def _stacked_starts(field: Field, depth: int) -> tuple[int, ...]:
    if len(field.starts) <= 1:
        return field.starts
    lowest = field.lowest_labels()
    return tuple(np.tile(lowest[..., None] if _lacks_channels(field) else lowest, depth).ravel().tolist())
