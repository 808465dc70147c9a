"""The host loop: one compiled chunk after another, with logs, evaluations and checkpoints between them."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxpg.config.files import to_toml
from jaxpg.envs.host.pool import EnvFailure
from jaxpg.envs.wrappers.base import is_game
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.errors import InputError, RunError
from jaxpg.experience.faults import NONE
from jaxpg.process.hosts import barrier, has_peers, is_primary, largest
from jaxpg.process.signals import Interrupted
from jaxpg.runs.console import Console, ShowProgress
from jaxpg.runs.hooks.best import Best
from jaxpg.runs.hooks.callbacks import Callback, ask
from jaxpg.runs.hooks.pbt import PBT
from jaxpg.runs.pacing import Pacer
from jaxpg.runs.ranking import Results, means_of
from jaxpg.runs.records import Records
from jaxpg.runs.rows import failures, metric_rows, sound_at
from jaxpg.runs.session import Session
from jaxpg.runs.suggestions import Trends
from jaxpg.store.arrays import Arrays
from jaxpg.store.checkpoints import Checkpoint, Notes
from jaxpg.store.logs import Row
from jaxpg.training.chunks import MOST_STOPS, Report
from jaxpg.training.evaluation import PERIODIC

_log = logging.getLogger("jaxpg")


class _Chunk(NamedTuple):
    stops: list[int]
    launched_at: float
    wait: Callable[[], jax.Array]


class Loop:
    """Trains from `resumed`, or from the start, to the end of the budget."""

    def __init__(
        self, session: Session, records: Records, resumed: Checkpoint | None, console: Console
    ) -> None:
        self._session, self._records, self._console = session, records, console
        self._config = session.population.config
        self._pacer = Pacer(self._config)
        notes = resumed.notes if resumed else {}
        self.position: int = resumed.step if resumed else 0
        """The steps of the sound member that has taken the fewest."""
        self.seconds: float = notes.get("seconds", 0.0)
        self.steps, self.fault = session.progress()
        """Of each member."""
        self.best = Best(session, resumed.arrays if resumed else {})
        self.pbt = PBT(session, notes)
        self.trends = Trends(self._config.num_members, notes)
        self._changes: dict[str, list[float]] = notes.get("changes", {})
        """They wait for the next iteration, so that the state always has the task that it last trained on."""
        self._saved_rows: int = notes.get("rows", 0)
        self._window_logged: bool = notes.get("window_logged", False)
        self._has_diverged = False
        self._saved_at = resumed.step if resumed else -1
        self._show: ShowProgress = lambda step, rows: None

    def run(self, callbacks: Sequence[Callback], signals: list[int]) -> None:
        """Raises `RunError` if every member fails, and `Interrupted` after a signal."""
        folder, env = self._records.folder, self._session.population.trainer.vector.env
        progress = self._console.progress(self._config, self.position, is_game(env))
        with self._records.training(self._saved_rows), progress as self._show:
            if self._config.pbt_every:
                self._records.write_lineage(self.pbt.copies)
            if folder and self._config.init_from and self._saved_at < 0:
                self._save(self._session.arrays())  # so that a resume never needs the other folder
            try:
                signal = self._train(callbacks, signals) if self.position < self._config.budget else 0
            except EnvFailure as error:
                raise RunError(f"{error}; {self._what_is_kept()}") from error
        barrier()  # no process says that the run is saved before process 0 has read it back
        if signal and self.position < self._config.budget:
            if not folder:
                raise Interrupted(signal, f"Stopped at step {self.position}.")
            raise Interrupted(
                signal, f"Stopped and saved at step {self.position}. To go on: {folder.resume_command}"
            )

    @property
    def sound(self) -> np.ndarray:
        """Which members have not failed."""
        return np.equal(self.fault.kind, NONE)

    def _train(self, callbacks: Sequence[Callback], signals: list[int]) -> int:
        """Give the signal that stopped the training, or 0."""
        origin = self._clock() - self.seconds
        # A callback may stop the run at any row, so the devices must not be past it.
        may_be_stopped = largest(len(callbacks))[0] > 0  # perhaps only one process has callbacks
        most_stops = 1 if may_be_stopped else MOST_STOPS
        self.best.reopen()
        chunk, refusal, folder = self._launch(most_stops), None, self._records.folder
        while True:
            before, seconds_before = self.position, self.seconds
            report = functools.cache(functools.partial(self._session.report, chunk.wait()))
            chunk_seconds, signal = largest(time.perf_counter() - chunk.launched_at, max(signals, default=0))
            positions = self._positions(chunk.stops, report)
            self.position = positions[-1]
            self._pacer.note_chunk(self.position - before, chunk_seconds)
            evaluating = self._pacer.evaluation_due(before, self.position)
            self._window_logged = evaluating or self._pacer.row_due([before, *positions][-2], self.position)
            stopping = self.position >= self._config.budget or signal > 0
            saving = bool(folder) and self._pacer.checkpoint_due(before, self.position)
            exchanging = self._pacer.exchange_due(before, self.position)

            # Where nothing needs the state, the devices go on before the report is even fetched.
            paused = stopping or saving or evaluating or may_be_stopped or has_peers()
            if not paused:
                chunk = self._launch(most_stops)
            sound = self._note_faults(report())
            results = self._evaluate() if evaluating and sound else {}
            self.seconds = self._clock() - origin
            times = np.interp(positions, [before, self.position], [seconds_before, self.seconds]).tolist()
            rows = functools.cache(functools.partial(self._rows, report(), times, means_of(results)))
            if not sound:
                self._log(rows())
                which = "every member failed; member 0: " if len(self.steps) > 1 else ""
                raise RunError(f"{which}{failures(self.fault)[0]}; {self._what_is_kept()}")
            if exchanging:
                self.pbt.rank(results, self.sound)
            if may_be_stopped:
                try:
                    stop, self._changes, refusal = ask(callbacks, rows(), self._session)
                finally:
                    self._log(rows())
                stopping |= stop
            if self.position >= self._config.budget or (stopping and not signal):  # a signal cannot wait
                self.best.settle(self.sound, self.steps)
            saving = bool(folder) and (saving or stopping) and self.position > self._saved_at
            arrays = self._session.arrays() if saving else None
            if paused and not stopping and not exchanging:
                chunk = self._launch(most_stops)  # the devices work on while the host writes
            if not may_be_stopped:
                self._log(rows())
            self._records.check()
            if arrays:
                self._save(arrays)
                del arrays  # or the next save would hold two copies of the state
            if refusal:
                saved = f"\n{folder.path} is saved at step {self.position}" if folder else ""
                raise InputError(f"{refusal}{saved}")
            if stopping:
                return int(signal)
            if exchanging:
                chunk = self._launch(most_stops)

    def _clock(self) -> float:
        """It stands still while the run waits for the compiler."""
        return time.perf_counter() - self._session.compile_seconds

    def _launch(self, most_stops: int) -> _Chunk:
        self._session.change(self._changes)
        self._changes = {}
        if exchanging := self.pbt.exchange_waits:
            self.pbt.exchange(self.position)
            self.steps, self.fault = self._session.progress()  # a member that failed may be back
        stops = self._pacer.next_stops(self.position, most_stops)
        chunk = _Chunk(stops, time.perf_counter(), self._session.advance(stops, self._window_logged))
        if exchanging:  # only now, since the other processes wait in the chunk for this one
            self._records.write_lineage(self.pbt.copies)
        return chunk

    def _positions(self, stops: list[int], report: Callable[[], Report]) -> list[int]:
        """`position` at each stop. Only whole episodes can overshoot one, and so need the report."""
        if not self._config.whole_episodes:
            return stops
        steps = report().steps.total()
        positions = []
        for index, stop in enumerate(stops):
            sound = steps[sound_at(report(), index), index]
            positions.append(int(sound.min()) if sound.size else stop)
            if positions[-1] >= stops[-1]:
                break
        return positions

    def _note_faults(self, report: Report) -> bool:
        """Warn of the members that have just failed, if any is still sound, and say whether one is."""
        newly = np.flatnonzero(report.fault.kind != self.fault.kind).tolist()
        self.steps, self.fault = report.steps.total()[:, -1], report.fault
        if not self.sound.any():
            return False
        causes = failures(self.fault) if newly else {}
        for member in newly if is_primary() else ():
            _log.warning("warning: member %d failed, and the others go on: %s", member, causes[member])
        return True

    def _what_is_kept(self) -> str:
        saved = self._saved_at
        return f"the last good checkpoint is at step {saved}" if saved >= 0 else "nothing was saved yet"

    def _evaluate(self) -> Results:
        results = self._session.play(PERIODIC, self._config.periodic_episodes, self.sound)
        self.best.consider(results, self.steps)
        return results

    def _rows(self, report: Report, times: list[float], scores: dict[str, np.ndarray]) -> list[Row]:
        """The rows of a chunk whose stops came at `times`. Its last stop may have none."""
        rows = []
        for stop, seconds in enumerate(times if self._window_logged else times[:-1]):
            rows += metric_rows(report, stop, seconds, scores if stop == len(times) - 1 else {})
        return rows

    def _log(self, rows: list[Row]) -> None:
        self._warn_once_of_divergence(rows)
        self.trends.add(rows)
        self._records.write_rows(rows)
        self._show(self.position, rows)

    def _warn_once_of_divergence(self, rows: list[Row]) -> None:
        if not self._has_diverged and (row := next((row for row in rows if row.get(DIVERGED)), None)):
            self._has_diverged = True
            message = "warning: a simulation diverged by step %d and was reset; rows count such steps as %s"
            if is_primary():
                _log.warning(message, row["step"], DIVERGED)

    def _save(self, state: Arrays) -> None:
        arrays = state | self.best.arrays
        if self._window_logged:  # what is left of it depends on the chunks, and is never read
            arrays |= {name: np.zeros_like(state[name]) for name in state if name.startswith("window.")}
        notes: Notes = {
            "rows": self._records.row_count,
            "window_logged": self._window_logged,
            "seconds": self.seconds,
            "changes": self._changes,
            "config": to_toml(self._config),
        }
        notes |= self.pbt.notes() | self.trends.notes()
        self._records.save(Checkpoint(self.position, arrays, notes))
        self._saved_at = self.position
        self._pacer.note_checkpoint(sum(array.nbytes for array in arrays.values()))
