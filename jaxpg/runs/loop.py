"""The host loop: one compiled chunk after another, with logs, evaluations and checkpoints between them."""

import contextlib
import logging
import shlex
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxpg.config.files import to_toml
from jaxpg.errors import RunError
from jaxpg.runs.arrays import Arrays
from jaxpg.runs.checkpoints import Checkpoint, CheckpointWriter
from jaxpg.runs.console import Console
from jaxpg.runs.folder import Row, RunFolder
from jaxpg.runs.hosts import is_primary, largest
from jaxpg.runs.pacing import Pacer, crossed
from jaxpg.runs.rows import failures, metric_rows
from jaxpg.runs.session import Report, Session
from jaxpg.runs.signals import Interrupted
from jaxpg.training.faults import NONE
from jaxpg.training.keys import Stream

Callback: TypeAlias = Callable[[Row], Any]
"""Gets each logged row. Returning True stops the run."""

_log = logging.getLogger("jaxpg")


class Loop:
    """Trains from `resumed`, or from the start, to the end of the budget."""

    def __init__(
        self, session: Session, folder: RunFolder, resumed: Checkpoint | None, console: Console
    ) -> None:
        self._session, self._folder, self._console = session, folder, console
        self._config = session.population.config
        self._pacer = Pacer(self._config)
        notes = resumed.notes if resumed else {}
        self.position: int = resumed.step if resumed else 0
        """The steps of the sound member that has taken the fewest."""
        self.seconds: float = notes.get("seconds", 0.0)
        self.report: Report = session.report()
        self.best: Arrays = (
            {name: a for name, a in resumed.arrays.items() if name.startswith("best.")} if resumed else {}
        )
        self._row_count: int = notes.get("rows", 0)
        self._window_logged: bool = notes.get("window_logged", False)
        self._saved_at = resumed.step if resumed else -1

    def run(self, callbacks: Sequence[Callback], signals: list[int]) -> None:
        """Raises `RunError` if every member fails, and `Interrupted` after a signal."""
        with contextlib.ExitStack() as stack:
            self._writer = stack.enter_context(
                contextlib.closing(CheckpointWriter(self._folder.checkpoints, self._config.keep_checkpoints))
            )
            self._logs = self._open_logs(stack)
            if self._config.init_from and self._saved_at < 0:  # so that a resume never needs the other folder
                self._writer.save(self._checkpoint())
            self._chunks(callbacks, signals)

    def _chunks(self, callbacks: Sequence[Callback], signals: list[int]) -> None:
        config, signal = self._config, 0.0
        origin = time.perf_counter() - self.seconds
        going = self.position < config.budget and self._launch()
        while going:
            before = self._wait_for_chunk()
            chunk_seconds, signal = largest(time.perf_counter() - self._launched_at, max(signals, default=0))
            self._pacer.note_chunk(self.position - before, chunk_seconds)
            finished = self.position >= config.budget
            scores = (
                self._evaluate()
                if crossed(config.eval_every, before, self.position) or (finished and config.eval_every)
                else None
            )
            self.seconds = time.perf_counter() - origin
            self._window_logged = (
                finished or scores is not None or crossed(config.log_every, before, self.position)
            )
            rows = metric_rows(self.report, self.seconds, scores) if self._window_logged else []
            self._row_count += len(rows)

            going = not (finished or signal)
            if callbacks:
                self._write(rows)
                going &= not _asks_to_stop(callbacks, rows)
            saving = not going or self._pacer.checkpoint_due(before, self.position)
            checkpoint = self._checkpoint() if saving and self.position > self._saved_at else None
            if going:
                self._launch()  # the devices work on while the host writes
            self._write([] if callbacks else rows, durable=saving)
            self._writer.check()
            if checkpoint:
                self._writer.save(checkpoint)
        if signal and self.position < config.budget:
            command = f"jaxpg resume {shlex.quote(str(self._folder.path))}"
            raise Interrupted(int(signal), f"Stopped and saved at step {self.position}. To go on: {command}")

    def _launch(self) -> bool:
        self._launched_at = time.perf_counter()
        self._session.advance(self._pacer.next_stop(self.position), self._window_logged)
        return True

    def _wait_for_chunk(self) -> int:
        """Move `position` on, and give its old value."""
        known, before = failures(self.report), self.position
        self.report = self._session.report()
        failed = failures(self.report)
        if len(failed) == self._config.num_members:
            which = "" if len(failed) == 1 else "every member failed; member 0: "
            kept = (
                f"the last good checkpoint is at step {self._saved_at}"
                if self._saved_at >= 0
                else "nothing was saved yet"
            )
            raise RunError(f"{which}{failed[0]}; {kept}")
        for member in sorted(failed.keys() - known.keys()):
            _log.warning("warning: member %d failed, and the others go on: %s", member, failed[member])
        self.position = int(self.report.steps.total()[self.report.fault.kind == NONE].min())
        return before

    def _evaluate(self) -> np.ndarray:
        """Score every member, and keep the policy of each one's best score."""
        scores = self._session.evaluate(Stream.PERIODIC_EVALUATION, self._config.periodic_episodes).mean(1)
        counted = np.where((self.report.fault.kind == NONE) & np.isfinite(scores), scores, -np.inf)
        current = self._session.policy_arrays("best") | {
            "best.score": counted,
            "best.step": self.report.steps.total(),
        }
        better = counted >= self.best.get("best.score", -np.inf)
        self.best = {
            name: np.where(better.reshape(-1, *[1] * (array.ndim - 1)), array, self.best.get(name, array))
            for name, array in current.items()
        }
        return scores

    def _checkpoint(self) -> Checkpoint:
        arrays = self._session.arrays() | self.best
        self._saved_at = self.position
        self._pacer.note_checkpoint(sum(array.nbytes for array in arrays.values()))
        notes = {"rows": self._row_count, "window_logged": self._window_logged, "seconds": self.seconds}
        return Checkpoint(self.position, arrays, notes | {"config": to_toml(self._config)})

    def _open_logs(self, stack: contextlib.ExitStack) -> list[Callable[[list[Row]], None]]:
        if not is_primary():
            return []
        self._folder.rewind(self._row_count)
        logs = [stack.enter_context(self._console.progress(self._config, self.position))]
        if self._config.tensorboard:
            from jaxpg.runs.tensorboard import TensorBoardLog

            log = TensorBoardLog(self._folder.path, self._config, self._folder.rows())
            logs.append(stack.enter_context(contextlib.closing(log)).write)
        return logs

    def _write(self, rows: list[Row], durable: bool = False) -> None:
        if is_primary() and (rows or durable):
            self._folder.append_rows(rows, durable)
        for log in self._logs if rows else ():
            log(rows)


def _asks_to_stop(callbacks: Sequence[Callback], rows: list[Row]) -> bool:
    answers = [callback(dict(row)) for row in rows for callback in callbacks]
    return bool(largest(any(answer is True or answer is np.True_ for answer in answers))[0])
