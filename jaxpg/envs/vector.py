"""Many environments at once, with resets, time limits and episode totals written once for all suites."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.backends.loops import CompiledLoops
from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.host.values import ActionForm
from jaxpg.envs.overflow import OVERFLOW, bounded_in, overflow_in
from jaxpg.envs.params import check_names, draw_params
from jaxpg.envs.traces import length_of, storage_dtypes, work_of
from jaxpg.envs.wrappers.base import (
    Wrapper,
    agent_axis,
    arrays_in,
    reward_shape,
    some_action,
    untraceable,
    unwrapped_env,
)
from jaxpg.errors import InputError
from jaxpg.kinds import Spread
from jaxpg.math.keys import is_key, numbered_keys
from jaxpg.math.trees import where_each
from jaxpg.spaces.observations import Field, ObservationSpec, flat_names, flatten_observation
from jaxpg.types import Action, EnvState, Observation, PyTree

MAX_TIME_LIMIT = 2**31 - 1
_NEGLIGIBLE_WORK = 4096  # less than a small network's pass
_LONG_STEP = 2500  # operations; a robot's physics has 3,000 to 6,000, and an arcade game under 2,000


class Start(NamedTuple):
    """What a reset gives."""

    obs: Observation
    state: EnvState


class Envs(NamedTuple):
    """The running environments. Every leaf has them on its first axis."""

    obs: Observation
    state: EnvState
    varied: Varied
    time: Array
    """Steps taken in the current episode."""
    deadline: Array
    """The step at which it is cut: the time limit, or earlier in a staggered first episode."""
    episode_return: Array
    """With several agents, it has an entry for each, as rewards do."""
    joined: Array | None = None
    """In a team that agents may join late, those that are about to take their first step."""

    @property
    def episode_start(self) -> Array:
        return self.time == 0

    def agent_starts(self, agents: int) -> Array:
        """Whether the episode of each agent of a team starts, `[environment · agent]`."""
        starts = self.episode_start.repeat(agents)
        return starts if self.joined is None else starts | self.joined.ravel()


class Outcome(NamedTuple):
    """The result of an action in each environment, before any reset."""

    final_obs: Observation
    reward: Array
    terminated: Array
    truncated: Array
    episode_return: Array
    """The sum of the episode's rewards so far."""
    staggered: Array
    """Whether the episode is a staggered first one, which is no fair sample."""
    info: Mapping[str, Array]
    """What the task reports of the episode so far. Usually empty."""

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


EpisodeStep: TypeAlias = Callable[[Array, Envs, Action, Array], tuple[Envs, Outcome, Transition]]
"""From the time, the environments, their actions and which are still playing, to what follows."""


class VectorEnv:
    """Batched `env`, with arrays of fixed shape and dtype. Building it traces `env` once, to check it.

    Args:
        env: One environment.
        ranges: The parameters that each environment draws for itself.
        shared: Those with one traced value for all environments, each as its default.
        all_info: Pass on every array in the `info` of `env`, and not just what its wrappers report.
    """

    loops = CompiledLoops()
    saves_episodes = True
    """Whether a checkpoint holds the running episodes."""
    one_device_because = ""
    """What keeps a run to one device and one member at a time, if anything does."""
    action_form: ActionForm | None = None
    """How it takes its actions, where that is not as JAX's arrays."""
    has_callbacks = False
    """Whether the run calls the user's code between its steps."""
    on_warp = False
    """Whether MuJoCo Warp steps it. Each step's info then has `OVERFLOW`."""

    def __init__(
        self,
        env: Environment,
        ranges: Mapping[str, Spread],
        shared: Mapping[str, np.ndarray] | None = None,
        all_info: bool = False,
    ) -> None:
        check_names(env.params, ranges)
        if not 1 <= env.time_limit <= MAX_TIME_LIMIT:
            raise InputError(
                f"max_steps_in_episode must be from 1 to {MAX_TIME_LIMIT:,}, not {env.time_limit}"
            )
        self.env, self.ranges, self.shared = env, ranges, shared or {}
        self.agent_axis, self.reward_shape = agent_axis(env), reward_shape(env)
        self.info_names: tuple[str, ...] = env.info_names if isinstance(env, Wrapper) else ()
        """What each step reports of its episode so far."""
        self.reported_names = (*self.info_names, *(env.step_summaries if isinstance(env, Wrapper) else ()))
        self._all_info = all_info
        try:
            self.start_shapes = self._steady_shapes()
        except InputError:
            raise
        except Exception as error:
            raise untraceable(error) from error
        self.obs_spec = self._observation_spec()
        self.on_warp = bool(bounded_in(self.start_shapes.state))
        self.one_device_because = self.one_device_because or unwrapped_env(env).one_device_because
        self._storage_dtypes, self.has_costly_reset, self.has_long_step = self._read_traces()

    def compact(self, obs: Observation) -> Observation:
        """The same values in the narrowest dtypes that are sure to hold them."""
        return jax.tree.map(jax.lax.convert_element_type, obs, self._storage_dtypes)

    def draw_varied(self, keys: Array, numbers: Varied | None = None) -> Varied:
        """Each environment's parameters: its own draws, and the shared ones at `numbers`."""
        return self.with_shared(jax.vmap(self._some_varied)(keys), numbers)

    def with_shared(self, varied: Varied, numbers: Varied | None) -> Varied:
        """`varied`, with the shared parameters at `numbers` in every environment."""

        def spread(name: str, number: Array) -> Array:
            return jnp.full_like(
                varied[name], jnp.round(number) if varied[name].dtype.kind == "i" else number
            )

        return {**varied, **{name: spread(name, number) for name, number in (numbers or {}).items()}}

    def start(self, key: Array, varied: Varied) -> Start:
        """A fresh start of one environment."""
        return self.conform(*self._reset(key, varied))

    def starts(self, keys: Array, varied: Varied) -> Start:
        """A fresh start for each key."""
        return jax.vmap(self.start)(keys, varied)

    def begin(self, starts: Start, varied: Varied) -> Envs:
        """Environments at the first step of an episode."""
        time = jnp.zeros(len(jax.tree.leaves(starts.obs)[0]), jnp.int32)
        no_return = jnp.zeros((len(time), *self.reward_shape), jnp.float32)
        return Envs(*starts, varied, time, time + self.env.time_limit, no_return)

    def move(self, keys: Array, envs: Envs, actions: Action) -> tuple[Envs, Outcome]:
        """Act in every environment. Those that end are left for `restart`."""
        return self._advance(envs, jax.vmap(self.transition)(keys, envs.state, actions, envs.varied))

    def _advance(self, envs: Envs, moved: Transition) -> tuple[Envs, Outcome]:
        """Apply the time limit, and keep the episodes' totals."""
        if self.on_warp:  # outside the wrappers, which would take this NaN for a divergence, and go on
            overflow = overflow_in(moved.state)
            reward = where_each(overflow > 0, jnp.full_like(moved.reward, jnp.nan), moved.reward)
            moved = moved._replace(reward=reward, info={**moved.info, OVERFLOW: jnp.float32(overflow)})
        time, episode_return = envs.time + 1, envs.episode_return + moved.reward
        terminated, at_deadline = jnp.asarray(moved.terminated), time >= envs.deadline
        truncated = at_deadline | moved.truncated
        staggered = envs.deadline < self.env.time_limit
        outcome = Outcome(
            moved.obs, jnp.asarray(moved.reward), terminated, truncated, episode_return, staggered, moved.info
        )
        return Envs(moved.obs, moved.state, envs.varied, time, envs.deadline, episode_return), outcome

    def restart(self, ended: Array, envs: Envs, starts: Start) -> Envs:
        """Move the environments that have `ended` to their entry of `starts`."""
        restarted = where_each(ended, self.begin(starts, {}), envs._replace(varied={}))
        return restarted._replace(varied=envs.varied)

    def transition(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        """A step of one environment."""
        raw = self._step(key, state, action, varied)
        info = (
            arrays_in(raw.info) if self._all_info else {name: raw.info[name] for name in self.reported_names}
        )
        return Transition(*self.conform(raw.obs, raw.state), *self._reward_and_ends(raw), info)

    def episodes_at_once(self, wanted: int, num_envs: int) -> int:
        """How many to play side by side, in a run that trains on `num_envs`."""
        return wanted

    def open_episodes(
        self, key: Array, numbers: Array, wanted: Array | None, env_params: Varied | None
    ) -> tuple[Envs, Array, Array, EpisodeStep]:
        """The episodes of a `Deal`, which of them are playing, keys for their actions, and their step."""
        four_keys = jax.vmap(lambda key: tuple(jax.random.split(key, 4)))(numbered_keys(key, numbers))
        varied_keys, start_keys, step_keys, action_keys = four_keys
        starts = self.starts(start_keys, varied := self.draw_varied(varied_keys, env_params))
        envs, step = self.begin(starts, varied), jax.tree_util.Partial(self._episode_step, starts, step_keys)
        return envs, envs.episode_start if wanted is None else wanted, action_keys, step

    def end_episodes(self, number: int) -> None:
        """Close the environments that a state would have gone on with, if it does not hold them itself."""

    def close(self) -> None:
        """Close all the environments that are open outside JAX."""

    def _episode_step(
        self, starts: Start, keys: Array, time: Array, envs: Envs, actions: Action, playing: Array
    ) -> tuple[Envs, Outcome, Transition]:
        """One that is over plays its start again, so that it stays within what the environment expects."""
        keys = jax.vmap(jax.random.fold_in, (0, None))(keys, time)
        moved = jax.vmap(self.transition)(keys, envs.state, actions, envs.varied)
        envs, outcome = self._advance(envs, moved)
        return self.restart(outcome.ended, envs, starts), outcome, moved

    def _reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        with _true_float32():
            return self.env.reset(key, varied)

    def _step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        with _true_float32():
            return self.env.step(key, state, action, varied)

    def _reward_and_ends(self, raw: Transition) -> tuple[Array, Array, Array]:
        wanted = {"reward": self.reward_shape, "terminated": (), "truncated": ()}
        for name, shape in wanted.items():
            if (given := jnp.asarray(getattr(raw, name))).size != math.prod(shape):
                core = unwrapped_env(self.env)
                raise InputError(
                    f"the step of {type(getattr(core, 'env', core)).__name__} gives {name} of shape "
                    f"{given.shape}; combine it into one value, and put its parts in info for log_info"
                )
        return (
            jnp.asarray(raw.reward, jnp.float32).reshape(self.reward_shape),
            jnp.asarray(raw.terminated, bool).reshape(()),
            jnp.asarray(raw.truncated, bool).reshape(()),
        )

    def conform(self, obs: PyTree, state: EnvState) -> Start:
        """What one environment gave, in the shapes and dtypes that it always has here."""
        start = Start(flatten_observation(obs), state)
        return jax.tree.map(
            lambda leaf, like: _cast(leaf, like).reshape(like.shape), start, self.start_shapes
        )

    def _steady_shapes(self) -> Start:
        """A start whose dtypes also hold what any later step gives.

        `x = 0` at reset is often a float after one step, and `previous = x` is one after two.
        """

        def first_step(key: Array) -> tuple[EnvState, Start]:
            obs, state = self._reset(key, self._some_varied(key))
            return jax.tree.map(jnp.asarray, state), self._widened_by_step(key, Start(obs, state))

        key = jax.random.key(0)
        tried, shapes = jax.eval_shape(first_step, key)
        while jax.tree.leaves(shapes.state) != jax.tree.leaves(tried):  # dtypes only ever widen, so this ends
            tried, shapes = shapes.state, jax.eval_shape(self._widened_by_step, key, shapes)
        return shapes

    def _widened_by_step(self, key: Array, start: Start) -> Start:
        state, action = jax.tree.map(jnp.asarray, start.state), some_action(self.env)
        raw = self._step(key, state, action, self._some_varied(key))
        self._reward_and_ends(raw)
        before = Start(flat_names(start.obs), start.state)
        return jax.tree.map(_widen, before, Start(flat_names(raw.obs), raw.state))

    def _read_traces(self) -> tuple[PyTree, bool, bool]:
        """The narrowest dtypes of any observation, whether a reset is costly, and whether a step is long."""
        # The state and the action are inputs, so that what is proved holds for all their values.
        key = jax.random.key(0)
        anywhere = key, self.start_shapes.state, some_action(self.env), jax.eval_shape(self._some_varied, key)
        reset = jax.jit(lambda key, state, action, varied: self.start(key, varied))
        step = jax.jit(self.transition)
        dtypes = storage_dtypes(lambda inputs: (reset(*inputs).obs, step(*inputs).obs), anywhere)
        of_reset, of_step = (jax.make_jaxpr(part)(*anywhere).jaxpr for part in (reset, step))
        is_costly = work_of(of_reset) > max(work_of(of_step), _NEGLIGIBLE_WORK)
        return dtypes, is_costly, length_of(of_step) > _LONG_STEP

    def _some_varied(self, key: Array) -> Varied:
        shared = {name: jnp.asarray(default) for name, default in self.shared.items()}
        return draw_params(key, self.env.params, self.ranges) | shared

    def _observation_spec(self) -> ObservationSpec:
        """Of one agent."""

        def field(name: str, like: jax.ShapeDtypeStruct) -> Field:
            if is_key(like) or jnp.issubdtype(like.dtype, jnp.complexfloating):
                raise InputError(
                    f"the observation {name and f'entry {name} '}is {like.dtype}; give it as real numbers"
                )
            labels = self.env.obs_categories.get(name, 0), self.env.obs_starts.get(name, ())
            return Field(like.shape[len(self.agent_axis) :], like.dtype.name, *labels)

        obs = self.start_shapes.obs
        if not jax.tree.leaves(obs):
            raise InputError("the observation holds no array; where there is nothing to see, give a constant")
        if not isinstance(obs, dict):
            return field("", obs)
        return {name: field(name, like) for name, like in obs.items()}


def _true_float32() -> contextlib.AbstractContextManager[object]:
    """An accelerator would otherwise round the inputs of a simulator's products, which harms training."""
    return jax.default_matmul_precision("highest")


def _widen(before: ArrayLike, after: ArrayLike) -> Array:
    """`before` in a dtype that holds `after` too."""
    arrays = jnp.asarray(before), jnp.asarray(after).reshape(jnp.shape(before))
    if is_key(arrays[0]):
        return arrays[0]
    dtype = jnp.result_type(*arrays)
    # JAX's own promotion would turn −1 into a byte, and an int32 into a float16.
    if not (_fits(before, dtype) and _fits(after, dtype)):
        dtype = jnp.result_type(dtype, jnp.float32 if jnp.issubdtype(dtype, jnp.floating) else jnp.int32)
    return arrays[0].astype(dtype)


def _fits(value: ArrayLike, dtype: np.dtype) -> bool:
    """Whether `dtype` is sure to hold `value`, or is as wide as JAX's usual types."""
    if dtype.itemsize >= 4:
        return True
    if isinstance(value, jax.core.Tracer):
        return np.can_cast(value.dtype, dtype)
    return np.array_equal(np.asarray(value).astype(dtype), value)


def _cast(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
    # Naming the dtype also drops weak types, which would recompile after a checkpoint.
    return leaf if is_key(like) else jnp.asarray(leaf, like.dtype)
