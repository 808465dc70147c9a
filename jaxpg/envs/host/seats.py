"""PettingZoo's dictionaries by agent as arrays, with a seat for each agent that may ever take part."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from jaxpg.envs.host.copies import Copies, checked_reset, place_of_step, reward_and_ends
from jaxpg.envs.host.pool import (
    ABSENT,
    JOINED,
    SEATS,
    STAYS,
    TRUNCATED,
    Entries,
    EnvFailure,
    Stepped,
    calling,
)
from jaxpg.envs.host.recipes import Recipe
from jaxpg.envs.host.values import ActionForm, Reader, info_columns, rows_of
from jaxpg.envs.host.wrappers import checked_mask
from jaxpg.types import Action, PyTree

ParallelEnv: TypeAlias = Any
"""PettingZoo's, which is never imported here."""
ByAgent: TypeAlias = Mapping[Any, Any]

# As `envs/wrappers/seats.py` and `spaces/observations.py` name them, which a worker cannot import.
_OBSERVATION, _MASK, _WORLD_STATE = "observation", "action_mask", "world_state"


class Seating(NamedTuple):
    """Who may take part, and what is added to the observation of each."""

    agents: tuple[Hashable, ...]
    masked_space: gymnasium.Space | None
    """The actions, if their mask is in `info`."""
    shows_state: bool

    def composed(self, own: PyTree, info: Mapping[str, PyTree], state: PyTree, acts: bool = True) -> PyTree:
        """One agent's observation, with its mask and the world's state where those are added."""
        added = {_WORLD_STATE: state} if self.shows_state else {}
        if self.masked_space is not None:
            if acts and _MASK not in info:
                raise EnvFailure(f"an agent's info lacks the {_MASK} that it had at the first reset")
            added[_MASK] = checked_mask(info.get(_MASK), self.masked_space)
        elif _MASK in info and not (isinstance(own, Mapping) and _MASK in own):
            raise EnvFailure(f"an agent's info has an {_MASK} now, but had none at the first reset")
        return with_entries(own, added)


def with_entries(own: PyTree, added: Mapping[str, PyTree]) -> PyTree:
    """An observation or its space, with more entries. One that is no dictionary gets a name."""
    return {**(own if isinstance(own, Mapping) else {_OBSERVATION: own}), **added} if added else own


def blank_entries(reader: Reader, size: int, agents: int) -> Entries:
    """Those of teams whose agents are all absent. A mask allows any action, since a network needs one."""
    return {SEATS: np.full((size, agents), ABSENT, np.int8)} | {
        name: np.full((size, agents, *leaf.shape), _is_mask(name), leaf.dtype)
        for name, leaf in reader.leaves.items()
    }


def _is_mask(name: str) -> bool:
    return name.partition(".")[0] == _MASK


class _Table(NamedTuple):
    """Who is at one environment."""

    acting: dict[Hashable, PyTree]
    """With each one's latest observation."""
    lingering: set[Hashable]
    """Those whose episodes have ended, though the environment still lists them."""


class TeamCopies(Copies):
    """A `Pool` of parallel environments. Observations, rewards and actions have the agents second.

    An episode ends when nobody is left. That is a truncation if one of the last to leave was truncated.
    """

    _envs: dict[int, ParallelEnv]

    def __init__(
        self, make: Recipe, reader: Reader, form: ActionForm, info: Sequence[str] | None, seating: Seating
    ) -> None:
        super().__init__(make, reader, form, info)
        self._seating, self._seats = seating, {agent: seat for seat, agent in enumerate(seating.agents)}
        self._tables: dict[int, _Table] = {}

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        shown = []
        for row, (env, seed) in zip(rows.tolist(), self._ready(rows, seeds, varied), strict=True):
            self._tables[row] = _Table({}, set())
            shown.append(self._seat(row, *checked_reset(env, seed), {}, {}))
            if not shown[-1]:
                raise EnvFailure("the environment has no agents after its reset")
        return self._entries(shown)

    def step(self, rows: np.ndarray, actions: Action) -> Stepped:
        shown, infos, reward = [], [], np.zeros((len(rows), len(self._seats)))
        for at, row in enumerate(rows.tolist()):
            env, acting, each = (
                self._envs[row],
                self._tables[row].acting,
                self._form.each(rows_of(actions, at)),
            )
            with calling("step"):
                result = env.step({agent: each[self._seats[agent]] for agent in acting})
            if not (
                isinstance(result, tuple) and [isinstance(part, Mapping) for part in result] == [True] * 5
            ):
                raise EnvFailure(
                    "the environment's step must return five dictionaries by agent: observations, rewards, "
                    f"terminations, truncations and infos{place_of_step(env)}"
                )
            given = ([part.get(agent, 0) for agent in acting] for part in result[1:4])
            paid, *ends = reward_and_ends(env, len(acting), *given)
            reward[at, [self._seats[agent] for agent in acting]] = paid
            flags = (dict(zip(acting, end, strict=True)) for end in ends)
            shown.append(self._seat(row, result[0], result[4], *flags))
            infos.append(self._numbers(result[4]))
        obs = self._entries(shown)
        is_over = np.array([not self._tables[row].acting for row in rows.tolist()])
        is_cut = is_over & (obs[SEATS] == TRUNCATED).any(1)
        return Stepped(obs, reward, is_over & ~is_cut, is_cut, info_columns(infos, self._info))

    def _seat(
        self, row: int, obs: ByAgent, infos: ByAgent, terminated: ByAgent, truncated: ByAgent
    ) -> dict[int, tuple[int, PyTree]]:
        """Note who acts next. By seat: what has become of each agent that is not absent, and what it sees."""
        env, (before, lingering) = self._envs[row], self._tables[row]
        ended = lingering | {agent for agent in before if terminated[agent] or truncated[agent]}
        acting = [agent for agent in env.agents if agent not in ended]
        for agent in acting:
            if agent not in self._seats or agent not in obs:
                fault = "has no observation" if agent in self._seats else "is not in possible_agents"
                raise EnvFailure(f"the agent {agent!r} is in the environment's agents, but {fault}")
        self._tables[row] = _Table({agent: obs[agent] for agent in acting}, ended.intersection(env.agents))
        status = {agent: STAYS if agent in before else JOINED for agent in acting}
        status |= {agent: TRUNCATED for agent in before if truncated[agent] and not terminated[agent]}
        with calling("state"):
            state = env.state() if status and self._seating.shows_state else None
        shown = {}
        for agent, now in status.items():
            own = obs[agent] if agent in obs else before[agent]  # the nearest that there is to bootstrap from
            seen = self._seating.composed(own, infos.get(agent, {}), state, now != TRUNCATED)
            shown[self._seats[agent]] = now, seen
        return shown

    def _entries(self, shown: Sequence[Mapping[int, tuple[int, PyTree]]]) -> Entries:
        entries = blank_entries(self._reader, len(shown), len(self._seats))
        present = [(at, seat, *each) for at, seats in enumerate(shown) for seat, each in seats.items()]
        if present:
            rows, seats, status, seen = zip(*present, strict=True)
            for name, values in (self._reader.from_each(seen) | {SEATS: np.array(status)}).items():
                entries[name][rows, seats] = values
        for mask in (entry for name, entry in entries.items() if _is_mask(name)):
            mask[(entries[SEATS] == TRUNCATED) & ~mask.reshape(*mask.shape[:2], -1).any(2)] = 1
        return entries

    def _numbers(self, infos: ByAgent) -> dict[str, object]:
        """Of each entry, the mean over the agents that gave it. What is no agent's keeps its own name."""
        if self._info is not None and not self._info:
            return {}
        columns = info_columns([infos[agent] for agent in self._seats if agent in infos], self._info)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where none gave it
            means = {name: np.nanmean(column) for name, column in columns.items()}
        return means | {str(name): value for name, value in infos.items() if name not in self._seats}
