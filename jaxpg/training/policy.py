"""A trained policy: raw observations in, environment actions out."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.config.settings import Config
from jaxpg.envs.host.values import ActionForm
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.frames import Frames, frames_of
from jaxpg.envs.wrappers.previous import ACTION, REWARD, Previous, previous_of
from jaxpg.errors import InputError
from jaxpg.math.distributions import Distribution
from jaxpg.math.trees import flatten_batch, unflatten_batch
from jaxpg.networks.actor_critic import actor_entries
from jaxpg.networks.agent import Agent, ObsMoments
from jaxpg.spaces.observations import Field, ObservationSpec, entries
from jaxpg.types import Action, Carry, Observation, Params, PyTree


class FrameCarry(NamedTuple):
    """The memory of a policy that stacks frames."""

    network: Carry
    history: dict[str, Array]
    started: Array
    """False in a fresh carry, whose history the next observation fills as at an episode's start."""


class PreviousCarry(NamedTuple):
    """The memory of a policy that sees its previous action or reward."""

    inner: Carry
    action: Array | None
    """Its `features`."""
    started: Array


class Origin(NamedTuple):
    """Internal: the task that a policy was trained on, where it is evaluated unless told otherwise."""

    config: Config
    seed: int
    env: object = None
    """The user's own object."""
    env_params: Mapping[str, ArrayLike] = {}
    """The values of the traced ones."""
    run: tuple[Path, int, str | int] | None = None
    """Its folder, member and checkpoint, which have those values, if it was loaded."""


class Noise(NamedTuple):
    """In place of a key: the draws `[batch, size]` that `Distribution.from_noise` takes. ONNX has no keys."""

    values: Array


class Policy:
    """A trained agent, from raw observations to the environment's actions, with any batch axes or none.

    With stacked frames, it still takes single observations, and stacks them itself. If it was trained on
    Gymnasium or EnvPool, it gives actions as their `step` takes them, unless JAX is tracing it.

    Attributes:
        recurrent: Whether it remembers anything. It then needs `step` in place of `act`.
        takes_reward: Whether `step` needs the reward of the action before.
        frame_stack: How many of the latest observations an action depends on directly.
        action_repeat: For how many steps of the environment the caller holds each action.
        params: The network's weights.
        action_space: The space that it acts in.
        obs_spec: The `shape` and `dtype` of one observation, or a dictionary of such entries, without those
            that only the critic sees.
    """

    def __init__(
        self,
        agent: Agent,
        params: Params,
        obs_moments: ObsMoments,
        critic_keys: tuple[str, ...] = (),
        frames: Frames | None = None,
        action_repeat: int = 1,
        action_form: ActionForm | None = None,
        previous: Previous | None = None,
        origin: Origin | None = None,
    ) -> None:
        self._action_form, self.previous, self.origin = action_form, previous, origin
        self.agent, self.params, self.obs_moments, self.frames = agent, params, obs_moments, frames
        self.action_space, self.recurrent = agent.action_space, bool(agent.recurrent or frames or previous)
        self.action_repeat: int = action_repeat
        self.frame_stack: int = frames.depth if frames else 1
        spec = frames.spec if frames else agent.obs_spec
        if isinstance(spec, dict):
            spec = {name: spec[name] for name in actor_entries(spec, critic_keys)}
        self._frame_spec = entries(spec)
        self.obs_spec: ObservationSpec = previous.removed(self._frame_spec) if previous else spec
        self.takes_reward: bool = bool(previous and REWARD in previous.names)

    @classmethod
    def of(
        cls, origin: Origin, task: VectorEnv, agent: Agent, params: Params, moments: ObsMoments
    ) -> "Policy":
        """Internal: that of an `agent` which is trained on `task`."""
        of_task = frames_of(task), origin.config.action_repeat, task.action_form, previous_of(task)
        return cls(agent, params, moments, origin.config.critic_keys, *of_task, origin)

    def act(self, obs: PyTree, key: Array | Noise | None = None) -> Action:
        """The greedy action, or a sampled one if given a `key`."""
        self._refuse_memory()
        return self.step((), obs, False, key)[1]

    def distribution(self, obs: PyTree) -> Distribution:
        """The distribution over actions as a rollout holds them: before squashing, and counted from 0.

        Args:
            obs: Raw observations, `[..., *shape]`. The distribution has the same batch axes.
        """
        self._refuse_memory()
        return _distribution(self.agent, self.params, self.obs_moments, *self._checked(obs))

    def initial_carry(self, batch_shape: int | tuple[int, ...] = ()) -> Carry:
        """The memory at an episode's start."""
        shape = batch_shape if isinstance(batch_shape, tuple | list) else (batch_shape,)
        carry = self.agent.network.initial_carry(math.prod(shape))
        carry = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), carry)
        if self.frames:
            blank = {
                name: jnp.zeros((*shape, *field.shape), _remembered_as(field))
                for name, field in self._frame_spec.items()
            }
            carry = FrameCarry(carry, self.frames.first_history(blank), jnp.zeros(shape, bool))
        if self.previous:
            action = self.previous.at_start(self.action_space, tuple(shape)).get(ACTION)
            carry = PreviousCarry(carry, jax.tree.map(jnp.asarray, action), jnp.zeros(shape, bool))
        return carry

    def step(
        self,
        carry: Carry,
        obs: PyTree,
        episode_start: ArrayLike = False,
        key: Array | Noise | None = None,
        *,
        reward: ArrayLike | None = None,
    ) -> tuple[Carry, Action]:
        """`act` with memory: `(carry, action)`. The carry restarts wherever `episode_start` is set.

        A policy that `takes_reward` needs the `reward` of its previous action. At a start, any will do.
        """
        seen, batch = self._checked(obs)
        episode_start = jnp.broadcast_to(jnp.asarray(episode_start, bool), batch)
        if self.takes_reward != (reward is not None):
            raise InputError(
                "this policy sees its previous reward: give step reward=, and any number at a start"
                if self.takes_reward
                else "reward has no effect with a policy that was trained without previous_reward"
            )
        if (self.frames or self.previous) and np.shape(getattr(carry, "started", [[]])) != batch:
            raise InputError(
                f"this policy {'stacks frames' if self.frames else 'remembers its last step'}: for these "
                f"observations, start from policy.initial_carry({batch}), and pass back the carry that each "
                "step returns"
            )
        if self.previous is None:
            carry, action = self._step_on_frame(carry, seen, episode_start, key)
            return carry, self._as_taken(action, batch)
        goes_on = carry.started & ~episode_start
        if carry.action is not None:
            seen[ACTION] = jnp.where(goes_on[..., None], carry.action, 0)
        if reward is not None:
            seen[REWARD] = jnp.where(goes_on, jnp.broadcast_to(jnp.asarray(reward, jnp.float32), batch), 0)
        inner, action = self._step_on_frame(carry.inner, seen, episode_start, key)
        taken = None if carry.action is None else self.action_space.features(action)
        return PreviousCarry(inner, taken, jnp.ones_like(goes_on)), self._as_taken(action, batch)

    def _step_on_frame(
        self, carry: Carry, seen: dict[str, Array], episode_start: Array, key: Array | Noise | None
    ) -> tuple[Carry, Action]:
        inputs = self.params, self.obs_moments, carry, seen, episode_start, key
        return (
            _step_with_frames(self.agent, self.frames, *inputs) if self.frames else _step(self.agent, *inputs)
        )

    def _as_taken(self, action: Action, batch: tuple[int, ...]) -> Action:
        if self._action_form is None or isinstance(jax.tree.leaves(action)[0], jax.core.Tracer):
            return action
        rows = flatten_batch(jax.device_get(action), batch)
        return (
            unflatten_batch(self._action_form.batch(rows), batch)
            if batch
            else self._action_form.each(rows)[0]
        )

    def _refuse_memory(self) -> None:
        if self.recurrent:
            raise InputError(
                "this policy has memory: take carry = policy.initial_carry(batch_shape), "
                "then call carry, action = policy.step(carry, obs, episode_start)"
            )

    def _checked(self, obs: PyTree) -> tuple[dict[str, Array], tuple[int, ...]]:
        """The entries that acting needs, and their batch shape."""
        needed, seen, batches = entries(self.obs_spec), {}, []
        for name, field in needed.items():
            value = _entry(obs, name) if isinstance(self.obs_spec, dict) else obs
            if value is None and len(needed) == 1 and jax.tree_util.all_leaves([obs]):
                value = obs  # the rest was the critic's
            if value is None:
                raise InputError(f"the observation lacks '{name}'; this policy needs {', '.join(needed)}")
            seen[name] = _as_array(value, field)
            shape = seen[name].shape
            batches.append(shape[: len(shape) - len(field.shape)])
            if shape != (*batches[0], *field.shape):
                raise InputError(
                    f"{name} has shape {shape}; this policy needs batch axes, then {field.shape}"
                )
        return seen, batches[0]


def _entry(obs: PyTree, name: str) -> PyTree:
    """What the dotted `name` leads to, or None. It may be a list. The rest of `obs` is not read."""
    if isinstance(obs, Mapping):
        parts = {str(key): part for key, part in obs.items()}
    else:
        children = jax.tree.leaves_with_path(obs, is_leaf=lambda part: part is not obs)
        parts = {jax.tree_util.keystr(path, simple=True): part for path, part in children if path}
        if isinstance(obs, tuple | np.ndarray) and name[:1].isdigit():  # each serves for a Tuple space
            parts |= {str(index): part for index, part in enumerate(obs)}
    if name in parts:
        return parts[name]
    found = (_entry(parts[key], name[len(key) + 1 :]) for key in parts if name.startswith(f"{key}."))
    return next((value for value in found if value is not None), None)


def _as_array(value: PyTree, field: Field) -> Array:
    """As training read it: an integer too large for JAX is a float, and an axis of length 1 is optional."""
    array = jnp.asarray(value, np.float32 if field.dtype == "float32" else None)
    has_batch_axes = array.shape[array.ndim - len(field.shape) :] == field.shape
    is_one = [n for n in array.shape if n != 1] == [n for n in field.shape if n != 1]
    return array.reshape(field.shape) if is_one and not has_batch_axes else array


def _complete(agent: Agent, seen: dict[str, Array], batch: tuple[int, ...]) -> Observation:
    """As `agent` takes it, with zeros for the critic's entries."""
    whole = {
        name: seen[name] if name in seen else jnp.zeros((*batch, *field.shape), field.dtype)
        for name, field in entries(agent.obs_spec).items()
    }
    return whole if isinstance(agent.obs_spec, dict) else whole["obs"]


def _remembered_as(field: Field) -> type:
    """The dtype that the network reads an entry in. Every runtime of an exported policy has these two."""
    return jnp.int32 if field.categories and not jnp.issubdtype(field.dtype, jnp.floating) else jnp.float32


@partial(jax.jit, static_argnames=("agent", "frames"))
def _step_with_frames(
    agent: Agent,
    frames: Frames,
    params: Params,
    moments: ObsMoments,
    carry: FrameCarry,
    seen: dict[str, Array],
    episode_start: Array,
    key: Array | None,
) -> tuple[FrameCarry, Action]:
    frame = seen | {name: seen[name].astype(earlier.dtype) for name, earlier in carry.history.items()}
    restart = episode_start | ~carry.started

    def unless_restarting(earlier: Array, first: Array) -> Array:
        return jnp.where(jnp.expand_dims(restart, range(restart.ndim, first.ndim)), first, earlier)

    history = jax.tree.map(unless_restarting, carry.history, frames.first_history(frame))
    stack, history = frames.push(history, frame)
    memory, action = _step(agent, params, moments, carry.network, stack, episode_start, key)
    return FrameCarry(memory, history, jnp.ones_like(restart)), action


@partial(jax.jit, static_argnames="agent")
def _step(
    agent: Agent,
    params: Params,
    moments: ObsMoments,
    carry: Carry,
    seen: dict[str, Array],
    episode_start: Array,
    key: Array | Noise | None,
) -> tuple[Carry, Action]:
    obs = _complete(agent, seen, episode_start.shape)
    carry, (policy, *_) = agent.step_outputs(
        params, moments, *flatten_batch((carry, obs, episode_start), episode_start.shape)
    )
    if isinstance(key, Noise):
        chosen = policy.from_noise(key.values)
    else:
        chosen = policy.mode() if key is None else policy.sample(key)
    return unflatten_batch((carry, agent.environment_action(chosen)), episode_start.shape)


@partial(jax.jit, static_argnames=("agent", "batch"))
def _distribution(
    agent: Agent, params: Params, moments: ObsMoments, seen: dict[str, Array], batch: tuple[int, ...]
) -> Distribution:
    obs = _complete(agent, seen, batch)
    _, (policy, *_) = agent.step_outputs(
        params, moments, (), *flatten_batch((obs, jnp.zeros(batch, bool)), batch)
    )
    return unflatten_batch(policy, batch)
