"""The protocol of a set of environments on the host, and how their failures are told."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper

from jaxpg.errors import InputError, RunError, describe
from jaxpg.types import Action

EnvOrVector: TypeAlias = gymnasium.Env | gymnasium.vector.VectorEnv

Entries: TypeAlias = dict[str, np.ndarray]
"""Observations by the name of each entry, with the environments first. A lone array is named ''."""

SEATS = " seats"
"""In a team's entries: for each agent, one of the following."""
ABSENT, JOINED, STAYS, TRUNCATED = range(4)
"""It is gone or yet to come; it is to take its first step, or a later one; or it has just been cut off."""


class EnvFailure(RunError):
    """An environment raised, gave what its space cannot hold, or took its process down."""


class Stepped(NamedTuple):
    """What some environments gave for one action each, before any reset."""

    obs: Entries
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Mapping[str, np.ndarray]
    """The numbers that were asked for, NaN where a step lacked one."""
    idle: np.ndarray | None = None
    """Those that ignored their action and only reset. Their `obs` is the new episode's first."""


class Pool(Protocol):
    """Environments side by side. `rows` are the numbers of those that a call is for, in rising order."""

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        """Their first observations. Without `seeds`, each goes on with its own random stream.

        `varied` has each one's values of the parameters that vary. A vector has no such parameters.
        """

    def step(self, rows: np.ndarray, actions: Action) -> Stepped: ...

    def render(self) -> np.ndarray | None:
        """The picture of environment 0."""

    def close(self) -> None: ...


def layers_of(env: EnvOrVector) -> list[EnvOrVector]:
    """`env` and all that it wraps, from the outside in."""
    if is_of_pettingzoo(env):
        inner = vars(env).get("aec_env", vars(env).get("env"))
        return [env, *(layers_of(inner) if is_of_pettingzoo(inner) else ())]  # type: ignore[arg-type]
    return [env, *(layers_of(env.env) if isinstance(env, gymnasium.Wrapper | VectorWrapper) else ())]


def is_of_pettingzoo(env: object, *bases: str) -> bool:
    """Whether it is one of PettingZoo's `bases`, or without any, either a parallel or an AEC environment."""
    library = sys.modules.get("pettingzoo.utils.env")  # if it is not loaded, it cannot have made `env`
    return library is not None and any(
        isinstance(env, getattr(library, base)) for base in bases or ("ParallelEnv", "AECEnv")
    )


def with_rows(entries: Entries, rows: np.ndarray, values: Entries) -> Entries:
    """A copy of `entries` with `values` in `rows`, since a record may still hold the earlier arrays."""
    changed = {name: entry.copy() for name, entry in entries.items()}
    for name, entry in changed.items():
        entry[rows] = values[name]
    return changed


@contextlib.contextmanager
def calling(function: str) -> Iterator[None]:
    """Whatever is raised in here is a failure of that `function` of the environment, in its own words."""
    try:
        yield
    except EnvFailure:
        raise
    except Exception as error:
        raise EnvFailure(f"the environment's {function} raised {describe(error)}") from error


@contextlib.contextmanager
def refusing_failures(label: str) -> Iterator[None]:
    """Before a run has started, an environment that fails is bad input."""
    try:
        yield
    except EnvFailure as error:
        raise InputError(f"cannot use {label}: {error}") from error
