"""A plain function as a policy: `rule(obs)` or `rule(obs, key)` gives the action for one observation."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.host.task import HostTask
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import Wrapper
from jaxpg.envs.wrappers.frames import frames_of
from jaxpg.envs.wrappers.previous import previous_of
from jaxpg.envs.wrappers.seats import Living, Turns
from jaxpg.errors import InputError, describe
from jaxpg.math.trees import at
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import ObservationSpec, entries, flat_names
from jaxpg.training.acting import Actor
from jaxpg.types import Action, Observation, PyTree

Rule: TypeAlias = Callable[..., Action]


def takes_two(function: Callable[..., object]) -> bool:
    """Whether it needs a second argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # some built-in functions do not say
        pass
    return False


def as_observed(task: VectorEnv, obs: Observation) -> Observation:
    """What the environment gave of `obs[...]`: the newest frame, without the previous action and reward."""
    if frames := frames_of(task):
        newest = frames.newest(entries(obs))
        obs = newest if isinstance(obs, dict) else newest["obs"]
    return previous.removed(obs) if (previous := previous_of(task)) else obs


def observed_spec(task: VectorEnv) -> ObservationSpec:
    """That of what `as_observed` gives."""
    inner = previous_of(task) or frames_of(task)
    return inner.spec if inner else task.obs_spec


def rule_actor(rule: Rule, task: VectorEnv, must_trace: bool = False) -> Actor:
    """One that is written in `jax.numpy` is compiled. Any other is called in Python, and may use `if`.

    Its carry says where it has given an action that the space lacks. A real one is clipped to its bounds.
    """
    space, restored, with_key = task.env.action_space, _restorer(task), takes_two(rule)
    zero = jax.device_get(space.zero())

    def call(obs: Observation, key: Array | None) -> Action:
        try:
            return rule(restored(obs), key) if with_key else rule(restored(obs))
        except Exception as error:
            raise InputError(f"the function failed on one observation: {describe(error)}") from error

    def shaped(given: Action, arrays: ModuleType) -> Action:
        def numbers(like: np.ndarray, leaf: object) -> Action:
            if (array := arrays.asarray(leaf)).dtype.kind not in "biufV":  # the last is bfloat16's
                raise TypeError(f"{leaf!r} is no number")
            return array.reshape(like.shape)

        try:
            return jax.tree.map(numbers, zero, given)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the function must give one action of {space} for one observation: {describe(error)}"
            ) from error

    def compiled(strayed: Array, obs: Observation, episode_start: Array, keys: Array) -> tuple[Array, Action]:
        obs = as_observed(
            task, jax.tree.map(lambda leaf, field: leaf.astype(field.dtype), obs, task.obs_spec)
        )
        return _within(space, strayed, jax.vmap(lambda *one: shaped(call(*one), jnp))(obs, keys), zero)

    def in_python(
        strayed: Array, obs: Observation, episode_start: Array, keys: Array
    ) -> tuple[Array, Action]:
        obs = as_observed(task, jax.tree.map(np.array, obs))  # a copy, which the function may write to
        own_keys = keys if with_key else [None] * len(keys)
        each = [shaped(call(at(obs, row), key), np) for row, key in enumerate(own_keys)]
        return _within(
            space, np.asarray(strayed), jax.tree.map(lambda *leaves: np.stack(leaves), *each), zero
        )

    blank = jax.tree.map(lambda field: np.zeros((1, *field.shape), field.dtype), task.obs_spec)
    keys, never = jax.random.key(0)[None], functools.partial(np.zeros, dtype=bool)
    try:
        # Tracing would freeze the draws of NumPy's or Python's generators, so only JAX's results are trusted.
        with np.errstate(all="ignore"):
            if must_trace or any(
                isinstance(leaf, Array)
                for leaf in jax.tree.leaves(call(at(as_observed(task, blank), 0), keys[0]))
            ):
                jax.eval_shape(compiled, never(1), blank, never(1), keys)
                return Actor(compiled, never)
    except InputError as error:
        if must_trace:
            raise InputError(
                f"{error}\nIt is compiled, so write it in jax.numpy, without Python's `if`"
            ) from error
    return Actor(in_python, never, in_python=True)


def _within(space: ActionSpace, strayed: PyTree, given: Action, zero: Action) -> tuple[Array, Action]:
    action = space.nearest(jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), given, zero))
    for ours, theirs in zip(jax.tree.leaves(action), jax.tree.leaves(given), strict=True):
        if ours.dtype.kind != "f":
            strayed = strayed | (ours != theirs).reshape(len(ours), -1).any(1)
    return strayed, action


def _restorer(task: VectorEnv) -> Callable[[Observation], PyTree]:
    """From a flat observation, with dots in its names, back to the containers that the environment gave."""
    if isinstance(task, HostTask):
        return _nested
    env = task.env
    while isinstance(env, Wrapper) and not isinstance(env, Living | Turns):
        env = env.inner
    given = jax.eval_shape(lambda: env.reset(jax.random.key(0), {})[0])
    names, structure = list(entries(flat_names(given))), jax.tree.structure(given)
    return lambda obs: jax.tree.unflatten(structure, [entries(obs)[name] for name in names])


def _nested(obs: Observation) -> PyTree:
    if not isinstance(obs, dict):
        return obs
    groups: dict[str, PyTree] = {}
    for name, entry in obs.items():
        first, dot, rest = name.partition(".")
        groups[first] = groups.get(first, {}) | {rest: entry} if dot else entry
    places = [str(place) for place in range(len(groups))]
    if groups.keys() == set(places):
        return tuple(_nested(groups[place]) for place in places)
    return {name: _nested(group) for name, group in groups.items()}
