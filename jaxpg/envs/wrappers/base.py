"""What the wrappers of a task share."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.base import PLAYERS, Environment, Game, Team
from jaxpg.errors import InputError, describe
from jaxpg.types import Action, EnvState, PyTree

Sought = TypeVar("Sought", bound="Wrapper")


class Wrapped(NamedTuple):
    """A wrapper's state."""

    inner: EnvState
    own: PyTree


class Wrapper(Environment):
    """An environment around `inner`, with its spaces and parameters. Its state may be `Wrapped`."""

    def __init__(self, inner: Environment) -> None:
        self.inner = inner
        self.action_space, self.time_limit, self.params = inner.action_space, inner.time_limit, inner.params
        self.obs_categories, self.obs_starts = inner.obs_categories, inner.obs_starts
        self.critic_keys, self.as_released = inner.critic_keys, inner.as_released
        self.agent_axis, self.reward_shape = agent_axis(inner), reward_shape(inner)
        self.info_names: tuple[str, ...] = inner.info_names if isinstance(inner, Wrapper) else ()
        """What each step reports of its episode so far, named as in a row."""
        self.step_summaries: Mapping[str, str] = inner.step_summaries if isinstance(inner, Wrapper) else {}
        """What it reports of itself, each with how several steps under one action are summarised."""


def unwrapped_env(env: Environment) -> Environment:
    return unwrapped_env(env.inner) if isinstance(env, Wrapper) else env


def wrapper_in(env: Environment, kind: type[Sought]) -> Sought | None:
    """The outermost wrapper of that `kind`, if `env` has one."""
    if isinstance(env, kind):
        return env
    return wrapper_in(env.inner, kind) if isinstance(env, Wrapper) else None


def unwrapped_state(state: EnvState) -> EnvState:
    return unwrapped_state(state.inner) if isinstance(state, Wrapped) else state


def agent_axis(env: Environment) -> tuple[int, ...]:
    """What comes before one agent's shape in an observation or an action: a team's agents, or nothing."""
    if isinstance(env, Wrapper):
        return env.agent_axis
    return (env.num_agents,) if isinstance(env, Team) else ()


def reward_shape(env: Environment) -> tuple[int, ...]:
    if isinstance(env, Wrapper):
        return env.reward_shape
    return (PLAYERS,) if isinstance(env, Game) else agent_axis(env)


def is_game(env: Environment) -> bool:
    return isinstance(unwrapped_env(env), Game)


def some_action(env: Environment) -> Action:
    """One that `env.step` can be traced with."""
    return jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (*agent_axis(env), *leaf.shape)), env.action_space.zero()
    )


def untraceable(error: Exception) -> InputError:
    """The refusal of an environment whose trace raised `error`."""
    return InputError(f"the environment cannot be traced: {describe(error)}\n`jaxpg check-env` says more")


def arrays_in(info: PyTree) -> dict[str, Array]:
    """The numbers in a step's `info` by name, with nested names joined by dots."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): jnp.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(dict(info) if isinstance(info, Mapping) else info)
        if isinstance(leaf, int | float)
        or (isinstance(leaf, Array | np.ndarray | np.generic) and _is_real(leaf))
    }


def _is_real(leaf: Array | np.ndarray | np.generic) -> bool:
    return any(jax.dtypes.issubdtype(leaf.dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating))
