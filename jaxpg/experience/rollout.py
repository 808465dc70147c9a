"""The one unroll: many environments side by side, with their time limits, resets and final observations."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpg.backends.fusion import fused
from jaxpg.backends.packing import packed_scan
from jaxpg.backends.tuning import TUNING, Tuning
from jaxpg.envs.base import Environment, Varied
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.host.episodes import Episodes
from jaxpg.envs.host.task import HostTask, info_names
from jaxpg.envs.params import check_names
from jaxpg.envs.registry import EnvSource, make_env
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.traces import as_rows, from_rows
from jaxpg.envs.vector import Envs, Outcome, VectorEnv
from jaxpg.envs.wrappers.base import some_action
from jaxpg.envs.wrappers.info import of_each_step
from jaxpg.envs.wrappers.seats import seated
from jaxpg.errors import InputError
from jaxpg.experience.recording import record_play, refuse_tracers
from jaxpg.experience.records import Rollout
from jaxpg.experience.starts import Spare, Starts, drawn_resets, given_resets, pooled_resets
from jaxpg.kinds import Count
from jaxpg.math.keys import Stream, as_key, numbered_keys, seeds_of, streams_of
from jaxpg.math.shards import UNSHARDED, Shards
from jaxpg.math.trees import at
from jaxpg.types import Action, Carry, EnvState, Observation, PyTree

PolicyFunction: TypeAlias = Callable[..., tuple[PyTree, ...]]


class RolloutState(NamedTuple):
    """What the environments carry from one rollout to the next."""

    envs: Envs
    carry: Carry = None
    """The policy's memory."""
    spare: Spare | None = None
    """The next starts, where a reset is costly."""

    @property
    def obs(self) -> Observation:
        """The current observations."""
        return self.envs.obs

    @property
    def env_state(self) -> EnvState:
        """The environments' own states."""
        return self.envs.state

    def close(self) -> None:
        """Close the environments, if they step on the host."""
        if isinstance(self.envs.state, Episodes):
            self.envs.state.pool.close()


class Acting(NamedTuple):
    """Internal: a policy in full, as the collectors give it. A plain function is a case of it."""

    act: Callable[[Carry, Envs, PyTree], tuple[Carry, Action, PyTree]]
    """From the memory, the environments and a step's noise, to the next memory, the actions and extras."""
    noise: Callable[[Array, Array], PyTree]
    """That of all steps at once, from a key and the number of each environment's step, `[T, B]`."""
    observe: Callable[[Carry, PyTree, Envs, Envs, Outcome], tuple[Carry, PyTree]] | None = None
    """Revises the memory and the extras, given the environments before and after, and the outcome."""


class Unrolling(NamedTuple):
    """Internal: how the trainer has a rollout computed."""

    tuning: Tuning = TUNING["plain"]
    shards: Shards = UNSHARDED
    reset_pool: int = 0
    block: Array | None = None
    """Tells the random streams of several rollouts with one key apart."""
    through_env: bool = True
    """Whether a derivative passes through the actions and the environments."""
    compact: bool = False
    """Whether observations are stored in the narrowest dtypes that hold them."""
    omitted: tuple[str, ...] = ()
    """The fields of the rollout that are not stored."""


_PLAIN = Unrolling()


def reset(
    env: EnvSource,
    key: Array,
    num_envs: int,
    *,
    carry: Carry = None,
    varied: Mapping[str, ArrayLike] | None = None,
) -> RolloutState:
    """The state of `num_envs` environments at their first step, for `rollout`.

    Args:
        env: Anything that `make_env` takes.
        key: Draws the starts.
        num_envs: How many there are.
        carry: The first memory of a policy that has one.
        varied: Parameters of the environment, each with one value for all or one for each environment.
    """
    size, made = int(Count(1, 2**24)("num_envs", num_envs)), _made(env)
    keys, numbers = streams_of(as_key(key)), jnp.arange(size, dtype=jnp.int32)
    if varied:
        check_names(made.params, varied)
    each = {
        name: jnp.broadcast_to(jnp.asarray(value), (size, *np.shape(made.params[name])))
        for name, value in (varied or {}).items()
    }
    if isinstance(made, HostEnvironment):
        refuse_tracers(made.label, (key, each))
        if made.num_envs not in (None, size):
            raise InputError(f"num_envs is {size}, but {made.label} is a vector of {made.num_envs}")
        made.check_varied({name: (values.min().item(), values.max().item()) for name, values in each.items()})
        episodes = HostTask(TaskSettings(), made, dict.fromkeys(info_names(made), "last")).open(size)
        episodes.varied = jax.device_get(each)
        episodes.begin(np.asarray(seeds_of(keys[Stream.FIRST_START], numbers)))
        return RolloutState(episodes.envs._replace(state=episodes), carry)
    return begin(_vector(made, each), keys, numbers, each)._replace(carry=carry)


def begin(vector: VectorEnv, keys: Array, numbers: Array, varied: Varied) -> RolloutState:
    """The environments with these `numbers` at the start of an episode, from the `keys` of each stream."""
    starts = vector.starts(numbered_keys(keys[Stream.FIRST_START], numbers), varied)
    spare = None
    if vector.has_costly_reset and not vector.one_device_because:
        spare = Spare.of(numbered_keys(keys[Stream.POOL], numbers), varied, starts)
    return RolloutState(vector.begin(starts, varied), spare=spare)


def rollout(
    env: EnvSource,
    policy: PolicyFunction | Acting,
    key: Array,
    state: RolloutState | int,
    length: int,
    *,
    starts: Starts | None = None,
    how: Unrolling = _PLAIN,
) -> tuple[RolloutState, Rollout]:
    """Take `length` steps in every environment: the state to go on from, and what happened, `[time, env]`.

    It is pure, and works under `jit`, `vmap` and `grad`, unless the environment steps on the host.

    Args:
        env: Anything that `make_env` takes.
        policy: `policy(obs, key)` gives `(action, extras)` for a batch of observations. If `reset` was given
            a carry, `policy(carry, obs, episode_start, key)` gives `(carry, action, extras)`.
        key: For the policy, the steps and the resets.
        state: From `reset` or from the last rollout; or a number of environments, which start afresh.
        length: The steps of each environment.
        starts: For every episode whose first step is in this rollout: keys to reset with, or `(obs, state)`.
            Give one for each environment, `[env]`, or for each step that it might begin at, `[time, env]`.
        how: Internal.
    """
    length, key = int(Count(1, 2**24)("length", length)), as_key(key)
    if not isinstance(state, RolloutState):
        key, reset_key = jax.random.split(key)
        state = reset(env := _made(env), reset_key, state)
    if isinstance(state.envs.state, Episodes):
        return _rollout_on_host(policy, key, state, length, starts)
    vector = env if isinstance(env, VectorEnv) else _vector(_made(env), state.envs.varied)
    acting = policy if isinstance(policy, Acting) else _acting(policy, vector)
    keys = streams_of(key)
    keys = keys if how.block is None else jax.vmap(numbered_keys, (0, None))(keys, how.block)

    # Each step of each environment has a number, and so keys that no layout over devices can change.
    num_envs = len(state.envs.time) * how.shards.size
    env_numbers = how.shards.indices(num_envs)
    numbers = jnp.arange(length, dtype=jnp.int32)[:, None] * num_envs + env_numbers

    varied = state.envs.varied if how.through_env else lax.stop_gradient(state.envs.varied)
    reset_keys, uses_spares = numbered_keys(keys[Stream.RESET], numbers), state.spare and starts is None
    if starts is not None:
        first, resets = given_resets(vector, starts, varied, numbers.shape)
        envs = vector.restart(state.envs.episode_start, state.envs, first)
        state = state._replace(envs=envs._replace(deadline=state.envs.deadline))
    elif how.reset_pool:
        resets = pooled_resets(vector, reset_keys, varied, keys[Stream.POOL], how.reset_pool)
    else:
        resets = drawn_resets(vector, reset_keys, varied, on_demand=how.tuning.cheap_branches)
        state = state._replace(spare=state.spare and state.spare.following(lax.stop_gradient(varied)))

    omitted: PyTree = dict.fromkeys(how.omitted)

    def stored(obs: Observation) -> Observation:
        return as_rows(vector.compact(obs) if how.compact else obs)

    def step(state: RolloutState, inputs: tuple[PyTree, Array, PyTree]) -> tuple[RolloutState, Rollout]:
        (envs, carry, spare), (noise, step_keys, source) = state, inputs
        carry, action, extras = acting.act(carry, envs, noise)
        if not how.through_env:
            action, envs = lax.stop_gradient((action, envs))
        moved, outcome = vector.move(step_keys, envs, action)
        if acting.observe:
            carry, extras = acting.observe(carry, extras, envs, moved, outcome)
        if spare and uses_spares:
            spare, fresh = spare.take(vector, env_numbers, outcome.ended, source)
            following = _restart(vector, outcome.ended, moved, lambda: fresh, how.tuning)
        else:
            following = _restart(vector, outcome.ended, moved, lambda: resets.to_starts(source), how.tuning)
        outcome = outcome._replace(final_obs=stored(outcome.final_obs))
        record = _recorded(stored(envs.obs), envs.time, action, outcome, extras)
        return RolloutState(following, carry, spare), record._replace(**omitted)

    inputs = acting.noise(keys[Stream.NOISE], numbers), numbered_keys(keys[Stream.STEP], numbers)
    scan, body = (packed_scan, fused(step)) if how.tuning.few_launches else (lax.scan, step)
    body = jax.named_scope("rollout_step")(body)
    state, steps = scan(body, state, (*inputs, resets.sources), unroll=how.tuning.unroll)
    return state, _completed(steps, vector)


def _restart(
    vector: VectorEnv, ended: Array, envs: Envs, starts: Callable[[], PyTree], tuning: Tuning
) -> Envs:
    """Behind a branch, resets cost nothing in a step that ends no episode.

    The branch also makes XLA store the step's result. Otherwise it computes much of that twice.
    And it keeps the resets from running during the step, for an environment that takes one batch at a time.
    """

    def restarted() -> Envs:
        return vector.restart(ended, envs, starts())

    branches = tuning.cheap_branches or vector.one_device_because
    return lax.cond(ended.any(), restarted, lambda: envs) if branches else restarted()


def _recorded(obs: Observation, time: Array, action: Action, outcome: Outcome, extras: PyTree) -> Rollout:
    return Rollout(
        obs=obs,
        time=time,
        action=action,
        reward=outcome.reward,
        terminated=outcome.terminated,
        truncated=outcome.truncated,
        next_obs=outcome.final_obs,
        episode_return=outcome.episode_return,
        info=dict(outcome.info),
        extras=extras,
    )


def _completed(steps: Rollout, vector: VectorEnv) -> Rollout:
    """With the observations in their own shapes again."""
    shapes = vector.start_shapes.obs
    next_obs = None if steps.next_obs is None else from_rows(steps.next_obs, shapes)
    return steps._replace(obs=from_rows(steps.obs, shapes), next_obs=next_obs, episode_start=steps.time == 0)


def _made(env: EnvSource) -> Environment:
    with jax.core.eval_context():  # building one computes, and the caller may be tracing
        return make_env(env)


def _vector(env: Environment, varied: Varied) -> VectorEnv:
    shared = {name: np.zeros(values.shape[1:], values.dtype) for name, values in varied.items()}
    return VectorEnv(seated(env), {}, shared, all_info=True)


def _acting(policy: PolicyFunction, vector: VectorEnv) -> Acting:
    """A user's `policy`, whose result is checked."""

    def act(carry: Carry, envs: Envs, key: Array) -> tuple[Carry, Action, PyTree]:
        wanted = "(action, extras)" if carry is None else "(carry, action, extras)"
        result = policy(envs.obs, key) if carry is None else policy(carry, envs.obs, envs.episode_start, key)
        if not isinstance(result, tuple) or len(result) != (2 if carry is None else 3):
            raise InputError(
                f"the policy must return {wanted}, where extras is any tree of arrays, such as {{}}"
            )
        carry, action, extras = (None, *result) if carry is None else result
        needed = jax.tree.map(lambda leaf: (len(envs.time), *leaf.shape), some_action(vector.env))
        if (given := jax.tree.map(jnp.shape, action)) != needed:
            raise InputError(f"the policy's action has shape {given}, but the environments take {needed}")
        return carry, action, extras

    return Acting(act, lambda key, numbers: jax.random.split(key, len(numbers)))


def _rollout_on_host(
    policy: PolicyFunction | Acting, key: Array, state: RolloutState, length: int, starts: Starts | None
) -> tuple[RolloutState, Rollout]:
    """A Python loop. The environments themselves move on, so an earlier state cannot be played again."""
    episodes, carry, keys = state.envs.state, state.carry, list(jax.random.split(key, length))
    task = episodes.task
    if starts is not None:
        raise InputError(
            f"starts cannot go with {task.host.label}, which steps on the host and resets itself"
        )
    acting = policy if isinstance(policy, Acting) else _acting(policy, task)

    def act(step: int) -> tuple[PyTree, Action]:
        nonlocal carry
        carry, action, extras = acting.act(carry, episodes.envs, keys[step])
        refuse_tracers(task.host.label, action)
        return (action, extras), action

    obs, time, (action, extras), outcome, idle, *_ = record_play(episodes, act, length)
    outcome = outcome._replace(info=of_each_step(outcome.info))
    steps = _recorded(at(obs, slice(-1)), time[:-1], action, outcome, extras)
    if idle is not None:
        steps = steps._replace(used=~idle, terminated=steps.terminated | idle)
    return RolloutState(episodes.envs._replace(state=episodes), carry), _completed(steps, task)
