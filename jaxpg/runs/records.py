"""Where a run's rows, checkpoints and results go: into its folder, if it has one, and to its trackers."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from jaxpg.config.settings import Config
from jaxpg.errors import InputError, describe, how_to_install
from jaxpg.process.hosts import is_primary
from jaxpg.process.limits import usable_cores
from jaxpg.store.checkpoints import Checkpoint, CheckpointWriter
from jaxpg.store.folder import RunFolder, Summary
from jaxpg.store.logs import Copy, Row

_log = logging.getLogger("jaxpg")


class Tracker(Protocol):
    """A copy of the rows, for a dashboard."""

    def write(self, rows: Sequence[Row]) -> None: ...

    def finish(self, summary: Summary | None) -> None:
        """`summary` is None if the run failed or was interrupted."""


def check_trackers(config: Config) -> None:
    if config.wandb and not any(importlib.metadata.distributions(name="wandb")):
        raise InputError(f"wandb is not installed; {how_to_install('wandb')}")


class Records:
    """Every process makes the same calls, and the first alone writes."""

    def __init__(self, folder: RunFolder | None, config: Config) -> None:
        self.folder, self._config = folder, config
        self._written = folder if is_primary() else None
        self._writer: CheckpointWriter | None = None
        self._trackers: dict[str, Tracker] = {}
        self._summary: Summary | None = None
        self.row_count = 0

    @contextlib.contextmanager
    def training(self, row_count: int) -> Iterator[None]:
        """Go on after `row_count` rows. When this ends, the last checkpoint is whole."""
        with contextlib.ExitStack() as closing:
            if self._written:
                self._writer = CheckpointWriter(self._written.checkpoints, self._config.keep_checkpoints)
                closing.callback(self._writer.close)
                if int(self._config.devices) >= usable_cores():  # then no core is free for it
                    self._writer.wait_for_import()
            self.row_count = self._written.rewind(row_count) if self._written else row_count
            if is_primary():
                self._open_trackers()
            yield

    def write_rows(self, rows: list[Row]) -> None:
        self.row_count += len(rows)
        if rows:
            if self._written:
                self._written.append_rows(rows)
            self._tell_trackers(lambda tracker: tracker.write(rows))

    def write_lineage(self, copies: Sequence[Copy]) -> None:
        if self._written:
            self._written.write_lineage(copies)

    def save(self, checkpoint: Checkpoint) -> None:
        if self._written and self._writer:
            self._written.append_rows([], durable=True)  # the rows that it counts reach the disk first
            self._writer.save(checkpoint)

    def check(self) -> None:
        """Raise `RunError` if a checkpoint has failed in the background."""
        if self._writer:
            self._writer.check()

    def write_summary(self, summary: Summary) -> None:
        self._summary = summary
        if self._written:
            self._written.write_summary(summary)

    def close(self) -> None:
        self._tell_trackers(lambda tracker: tracker.finish(self._summary))

    def _open_trackers(self) -> None:
        config, path = self._config, self.folder.path if self.folder else None
        earlier = self.folder.rows() if self.folder and (config.tensorboard or config.wandb) else []
        if config.tensorboard and path:
            with self._never_failing("TensorBoard"):
                from jaxpg.runs.hooks.tensorboard import TensorBoardLog

                self._trackers["TensorBoard"] = TensorBoardLog(path, config, earlier)
        if config.wandb:
            with self._never_failing("Weights & Biases"):
                from jaxpg.runs.hooks.wandb import WandbLog

                self._trackers["Weights & Biases"] = WandbLog(path, config)
                self._trackers["Weights & Biases"].write(earlier)

    def _tell_trackers(self, tell: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._never_failing(name):
                tell(tracker)

    @contextlib.contextmanager
    def _never_failing(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.warning("warning: %s failed, and the run goes on without it: %s", name, describe(error))
            if tracker := self._trackers.pop(name, None):
                with contextlib.suppress(Exception):
                    tracker.finish(None)
