"""What jaxpg knows of an environment that steps on the host, and the random play that tells it."""

import contextlib
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NoReturn, TypeAlias

import jax
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Varied
from jaxpg.envs.host.limits import Declared, limits_of
from jaxpg.envs.host.pool import SEATS, Entries, EnvOrVector, Pool, Stepped, with_rows
from jaxpg.envs.host.values import ActionForm, Reader
from jaxpg.envs.params import LIMIT, checked_params
from jaxpg.envs.settings import ObservationSettings
from jaxpg.envs.wrappers.seats import by_environment
from jaxpg.errors import InputError
from jaxpg.spaces import declared
from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Action, EnvState, Observation, Value, Values

RandomStep: TypeAlias = tuple[Entries, Stepped]
"""The observations that actions were chosen from, and what those led to."""


def random_steps(space: ActionSpace, pool: Pool, size: int, cut: float = math.inf) -> Iterator[RandomStep]:
    """For ever, and the same each time. Environment i has the seed i. An episode is truncated at `cut`."""
    rows, steps, random = np.arange(size), np.zeros(size, int), np.random.default_rng(0)
    obs = pool.reset(rows, rows)
    while True:
        moved = pool.step(rows, random_actions(space, random, obs, size))
        steps += 1 if moved.idle is None else ~moved.idle
        moved = moved._replace(truncated=moved.truncated | (steps >= cut))
        yield obs, moved
        obs = moved.obs
        if (ended := np.flatnonzero(moved.terminated | moved.truncated)).size:
            steps[ended] = 0
            obs = with_rows(obs, ended, pool.reset(ended, None))


def repeats(played: Sequence[RandomStep], again: Iterator[RandomStep]) -> bool:
    """Whether `again` begins with the observations, rewards and ends that were `played`."""

    def arrays(steps: Iterable[RandomStep]) -> list[np.ndarray]:
        return jax.tree.leaves([(obs, moved[:4]) for obs, moved in steps])

    pairs = zip(arrays(played), arrays(itertools.islice(again, len(played))), strict=True)
    return all(np.array_equal(first, second, equal_nan=True) for first, second in pairs)


def random_actions(space: ActionSpace, random: np.random.Generator, obs: Entries, size: int) -> Action:
    if SEATS in obs:
        agents = obs[SEATS].shape[1]
        each = {
            name: entry.reshape(size * agents, *entry.shape[2:])
            for name, entry in obs.items()
            if name != SEATS
        }
        return by_environment(random_actions(space, random, each, size * agents), agents)
    draws = random.random((size, space.policy_size), np.float32)
    fault = space.mask_fault({name: entry.shape[1:] for name, entry in obs.items()})  # it is refused later
    return space.legal_from_uniform(draws, {} if fault else obs)  # type: ignore[arg-type]


class NoWorkers(InputError):
    """Other processes could not step the environment, or would not step the same one."""

    def __init__(self, obstacle: str) -> None:
        super().__init__(f"env_workers must be 1, since {obstacle}")
        self.obstacle = obstacle


class HostEnvironment(Environment):
    """Its spaces and its time limit, and a way to open a `Pool` of it. JAX cannot trace it."""

    num_envs: int | None = None
    """The size of its pools, where it comes as a vector."""
    is_one_object: bool = False
    """Whether every pool is the same vector environment, which the user has built."""
    in_lockstep: bool = False
    """Whether its environments can only step all together, and reset only at their own ends."""
    resets_in_next_step: bool = False
    """Whether its pools mark steps as `idle`."""
    takes_workers: bool = False
    """Whether jaxpg decides how many cores step it."""
    workers_are_processes: bool = False
    """Whether those cores have their own copy of the user's code."""
    draws_with_mujoco: bool = False

    def __init__(self, label: str, env: EnvOrVector, reader: Reader) -> None:
        self.label, self.reader, self.metadata = label, reader, env.metadata
        own_space = getattr(env, "single_action_space", env.action_space)
        self.action_space, self.action_form = declared.action_space(own_space), ActionForm.of(own_space)
        observed = getattr(env, "single_observation_space", env.observation_space)
        self.obs_entries = dict(declared.observation_entries(observed))
        self.obs_categories, self.obs_starts = declared.labels_of(self.obs_entries)

    def _try_out(self, pool: Pool, limit: Declared, params: Values) -> None:
        """Take a step, so that a faulty one is refused before a run starts, and settle the time limit."""
        steps = (moved for _, moved in random_steps(self.action_space, pool, self.num_envs or 1))
        asked, trial = asked_limit(self.label, params), itertools.chain([next(steps)], steps)
        self.limits = limits_of(self.label, limit, asked, not self.in_lockstep, trial)
        self.time_limit = self.limits.expected

    @property
    def params(self) -> Values:  # type: ignore[override]
        return {LIMIT: self.time_limit}

    def check_varied(self, listed: Mapping[str, Sequence[Value]]) -> None:
        """Refuse the parameters that cannot vary over the values that are `listed` for them."""
        only_the_limit(self.label, listed)

    @abstractmethod
    def pool(self, size: int, info: Sequence[str] | None = (), workers: int = 1, draws: bool = False) -> Pool:
        """`size` environments on `workers` cores, which read the numbers `info`, or with None all."""

    def random_play(self, size: int, info: Sequence[str] | None = ()) -> Iterator[RandomStep]:
        """Endless steps in a pool of its own, which closes with the iterator. A vector has its own size."""
        size, is_cut = self.num_envs or size, not (self.in_lockstep and self.limits.is_a_guess)
        with contextlib.closing(self.pool(size, info)) as pool:
            yield from random_steps(self.action_space, pool, size, self.limits.cut if is_cut else math.inf)

    def seen_under(self, settings: ObservationSettings) -> "HostEnvironment":
        """This environment, with whatever `settings` add to a team's observations."""
        return self

    def observation(self, frame: Entries) -> Observation:
        """What an agent takes, from the entries that a pool has given."""
        return as_observation(frame)

    def blank_observation(self, size: int) -> Entries:
        return {name: np.zeros((size, *leaf.shape), leaf.dtype) for name, leaf in self.reader.leaves.items()}

    def reset(self, key: Array, varied: Varied) -> NoReturn:
        raise InputError(f"{self.label} steps on the host, so JAX cannot call it; give it to jaxpg as env=")

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> NoReturn:
        self.reset(key, varied)


def only_the_limit(label: str, params: Values) -> Values:
    """`params`, unless they name anything else."""
    if others := params.keys() - {LIMIT}:
        raise InputError(
            f"{label} comes as a vector, which has no parameter but {LIMIT}; give {min(others)} to its "
            "constructor, in env_options, or give one Gymnasium environment in place of the vector"
        )
    return params


def asked_limit(label: str, params: Values) -> int | None:
    limit = checked_params({LIMIT: 1}, only_the_limit(label, params)).get(LIMIT)
    if limit is not None and limit < 1:
        raise InputError(f"{LIMIT} must be at least 1, not {limit}")
    return limit


def as_observation(entries: Mapping[str, np.ndarray | Array]) -> Observation:
    """A pool's entries in the form that an agent takes: a dictionary, or the lone array."""
    return entries[""] if "" in entries else dict(entries)
