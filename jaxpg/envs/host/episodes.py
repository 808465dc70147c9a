"""Episodes in a pool: the time limit, resets, totals and what the settings add to a task.

This is on the host what `VectorEnv` and the wrappers of `envs/wrappers` are on the device.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxpg.envs.host.pool import JOINED, SEATS, STAYS, TRUNCATED, Entries, Pool, with_rows
from jaxpg.envs.host.values import rows_of
from jaxpg.envs.settings import INFO_PREFIX, STEP_PREFIX
from jaxpg.envs.vector import Envs, Outcome
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.spaces.observations import entries
from jaxpg.types import Action, Observation, PyTree

if TYPE_CHECKING:
    from jaxpg.envs.host.task import HostTask

_NEVER = np.iinfo(np.int32).max


class _Moved(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    idle: np.ndarray
    at_limit: np.ndarray
    """Where the episode has come to the step at which jaxpg cuts it."""


class Episodes:
    """One running episode in each of the `size` environments of `pool`.

    Attributes:
        obs: What the next actions are chosen from. Each step makes new arrays of this and of `time`.
        time: The actions taken in each episode.
        idle: The environments whose last step only reset them, and is nothing to learn from.
        final_seats: What that step made of each agent of a team, before any reset.
        varied: Each environment's values of the parameters that vary, which it takes at its next reset.
    """

    def __init__(self, task: "HostTask", pool: Pool, size: int) -> None:
        self.task, self.pool, self.size = task, pool, size
        self._everyone, self._frame = np.arange(size), task.host.blank_observation(size)
        self._history: PyTree = {}
        """Where frames are stacked, those before the latest."""
        self._next_history: PyTree = {}
        self._previous: PyTree = (
            task.previous.at_start(task.env.action_space, (size, *task.agent_axis)) if task.previous else {}
        )
        self._steps, self._deadline = np.zeros((2, size), np.int32)  # steps differ from time by action_repeat
        self._return = np.zeros((size, *task.reward_shape))
        self._totals = _InfoTotals(task.summaries, size, INFO_PREFIX)
        self._of_step = _InfoTotals(task.step_summaries, size, STEP_PREFIX)
        self.time, self.idle = np.zeros(size, np.int32), np.zeros(size, bool)
        self.obs: Observation = None
        self.final_seats: np.ndarray | None = None
        self.varied: Entries = {}
        self._seeds, self._begun = np.zeros((2, size), np.uint32)
        """Each environment's latest seed, and the episodes since. They are what its redraws depend on."""

    @property
    def envs(self) -> Envs:
        """What a policy may read of them. A team's `state` says which agents are to act."""
        joined = None if self.seats is None else self.seats == JOINED
        acting = () if joined is None else joined | (self.seats == STAYS)
        return Envs(self.obs, acting, {}, self.time, (), self._return.copy(), joined)  # type: ignore[arg-type]

    @property
    def seats(self) -> np.ndarray | None:
        """For each agent of a team, whether it is to act."""
        return self._frame.get(SEATS)

    def begin(
        self, seeds: np.ndarray | None, count: int | None = None, cuts: np.ndarray | None = None
    ) -> None:
        """Start afresh in the first `count` environments, or all. `cuts` end these episodes early."""
        rows = self._everyone if self.task.host.in_lockstep else self._everyone[:count]
        self.time = np.zeros(self.size, np.int32)
        self._restart(rows, None if seeds is None else seeds[: len(rows)])
        if cuts is not None:
            self._deadline[:] = np.where(cuts < self.task.env.time_limit, cuts, _NEVER)

    def step(self, actions: Action, playing: np.ndarray | None = None, resets: bool = True) -> Outcome:
        """Act, and with `resets` begin a new episode wherever one ends.

        Those that are not `playing` stand still if the pool allows it. Their results mean nothing.
        """
        task = self.task
        rows = self._everyone if playing is None or task.host.in_lockstep else np.flatnonzero(playing)
        self._frame = {name: entry.copy() for name, entry in self._frame.items()}
        self._history = {name: entry.copy() for name, entry in self._next_history.items()}
        info_before = self._totals.so_far() if task.divergence_limit else {}
        self._of_step.clear(self._everyone)
        reward, terminated, truncated, self.idle, at_limit = self._repeat(rows, actions)
        cut = at_limit & ~(terminated | truncated) & (True if playing is None else playing)
        if task.host.limits.is_a_guess:
            cut &= not (resets and task.host.in_lockstep)  # which trains on until the episode ends
            if cut.any():
                task.tell_of_cut()
        info = self._totals.so_far() | self._of_step.so_far()
        if task.divergence_limit:
            diverged = self._zero_diverged(reward, task.divergence_limit)
            terminated |= diverged
            info = {name: np.where(diverged, info_before.get(name, 0), info[name]) for name in info}
            info[DIVERGED] = diverged.astype(np.float32)
        self._return += reward
        self.time = self.time + 1
        resets_itself = (terminated | truncated) & task.host.in_lockstep
        truncated = truncated | cut | (self.time >= self._deadline)
        to_restart = terminated | truncated if resets else resets_itself
        self.final_seats = self.seats
        if task.previous:
            taken = jax.device_get(actions)
            self._previous = task.previous.of_step(task.env.action_space, taken, reward.astype(np.float32))
        if self.seats is not None:
            self._forget(self.seats == JOINED)
        self._update_obs()
        staggered = self._deadline < _NEVER
        outcome = Outcome(self.obs, reward, terminated, truncated, self._return.copy(), staggered, info)  # type: ignore[arg-type]
        if self.idle.any():
            self._start_from_frame(np.flatnonzero(self.idle))
        if (ended := rows[to_restart[rows]]).size:
            self._restart(ended)
        return outcome

    def _repeat(self, rows: np.ndarray, actions: Action) -> _Moved:
        """Hold each action for `action_repeat` steps, or up to the end of its episode.

        A team also chooses anew when an agent joins it, or is cut off and has to bootstrap from there.
        """
        total = _Moved(np.zeros_like(self._return), *np.zeros((4, self.size), bool))
        for _ in range(self.task.action_repeat):
            at = slice(None) if len(rows) == self.size else rows  # a slice is much the faster
            moved = self.pool.step(rows, rows_of(actions, at))
            for name, entry in moved.obs.items():
                self._frame[name][at] = entry
            self._totals.add(rows, moved.info)
            self._of_step.add(rows, moved.info)
            self.task.tell_of_unlogged(moved.info)
            self._steps[at] += 1
            total.reward[at] += moved.reward
            total.terminated[at] = moved.terminated
            total.truncated[at] = moved.truncated
            if moved.idle is not None:
                total.idle[at] = moved.idle
            total.at_limit[at] = (self._steps[at] >= self.task.host.limits.cut) & ~total.idle[at]
            stops = (total.terminated | total.truncated | total.at_limit)[at]
            if SEATS in moved.obs:
                stops |= ((moved.obs[SEATS] == JOINED) | (moved.obs[SEATS] == TRUNCATED)).any(1)
            if not (rows := rows[~stops]).size:
                break
        return total

    def _zero_diverged(self, reward: np.ndarray, limit: float) -> np.ndarray:
        reals = [reward, *(entry for entry in self._frame.values() if entry.dtype.kind == "f")]
        sound = np.all([(np.abs(real) <= limit).reshape(self.size, -1).all(1) for real in reals], 0)
        for real in reals:
            real[~sound] = 0
        return ~sound

    def _restart(self, rows: np.ndarray, seeds: np.ndarray | None = None) -> None:
        varied = self.varied
        if self.task.redrawn:
            self._begun[rows] += 1
            if seeds is not None:
                self._seeds[rows], self._begun[rows] = seeds, 0
            varied = varied | self.task.redraw(self._seeds, self._begun)
        self._frame = with_rows(self._frame, rows, self.pool.reset(rows, seeds, rows_of(varied, rows)))
        self._start_from_frame(rows)

    def _start_from_frame(self, rows: np.ndarray) -> None:
        """The latest frame is the first of a new episode."""
        self.time[rows] = self._steps[rows] = self._return[rows] = 0
        self._deadline[rows] = _NEVER
        self._totals.clear(rows)
        self._forget(rows)
        self._update_obs()

    def _forget(self, where: np.ndarray) -> None:
        """Those environments or agents have no previous step, and the latest frame stands for all."""
        self._previous = {name: entry.copy() for name, entry in self._previous.items()}
        for entry in self._previous.values():
            entry[where] = 0
        if frames := self.task.frames:
            for name, first in frames.first_history(entries(self._latest())).items():
                self._history.setdefault(name, first)[where] = first[where]

    def _latest(self) -> Observation:
        obs = self.task.host.observation(self._frame)
        return entries(obs) | self._previous if self._previous else obs

    def _update_obs(self) -> None:
        self.obs = self._latest()
        if frames := self.task.frames:
            stack, self._next_history = frames.push(self._history, entries(self.obs))
            self.obs = stack if isinstance(self.obs, dict) else stack["obs"]


class _InfoTotals:
    """Each episode's sum, mean or last value of some numbers. A step that lacks one is left out.

    An episode that has never given one has a sum of 0, and NaN for a mean or a last value.
    """

    def __init__(self, summaries: Mapping[str, str], size: int, prefix: str) -> None:
        self._summaries, self._prefix = summaries, prefix
        self._totals = {name: np.zeros(size) for name in summaries}
        self._counts = {name: np.zeros(size) for name in summaries}

    def add(self, rows: np.ndarray, info: Mapping[str, np.ndarray]) -> None:
        for name, summary in self._summaries.items():
            if name not in info:
                continue
            given = ~np.isnan(info[name])
            at, values = rows[given], info[name][given]
            self._totals[name][at] = values if summary == "last" else self._totals[name][at] + values
            self._counts[name][at] += 1

    def clear(self, rows: np.ndarray) -> None:
        for array in (*self._totals.values(), *self._counts.values()):
            array[rows] = 0

    def so_far(self) -> dict[str, np.ndarray]:
        return {self._prefix + name: self._so_far(name, how) for name, how in self._summaries.items()}

    def _so_far(self, name: str, summary: str) -> np.ndarray:
        total, count = self._totals[name], self._counts[name]
        if summary == "sum":
            return total.copy()
        return np.where(count > 0, total / np.maximum(count, 1) if summary == "mean" else total, np.nan)
