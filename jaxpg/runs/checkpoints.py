"""Checkpoints on disk, through orbax. Each is a folder named by its step.

orbax pays milliseconds for every array, so the arrays go end to end in one, with an index beside it.
"""

import contextlib
import json
import logging
import math
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxpg.errors import InputError, RunError, describe
from jaxpg.runs.arrays import Arrays

_log = logging.getLogger("jaxpg")


class Checkpoint(NamedTuple):
    """Named arrays, each with members on its first axis, and what the host loop needs to go on."""

    step: int
    arrays: Arrays
    notes: dict[str, Any]


class CheckpointWriter:
    """Saves in the background. An older checkpoint is removed only once a newer one is whole."""

    def __init__(self, directory: Path, keep: int) -> None:
        self._directory = directory
        logging.getLogger("absl").addFilter(_is_news)
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        with self._failing_the_run():
            handlers = {"arrays": _array_handler(), "notes": ocp.JsonCheckpointHandler()}
            self._manager = ocp.CheckpointManager(
                directory.resolve(), options=options, item_handlers=handlers
            )

    def save(self, checkpoint: Checkpoint) -> None:
        """Every process has to call it, with the same arrays; they share the writing."""
        packed: Any = np.concatenate(
            [np.frombuffer(a.tobytes(), np.uint8) for a in checkpoint.arrays.values()]
        )
        index = [[name, array.dtype.name, array.shape] for name, array in checkpoint.arrays.items()]
        notes = checkpoint.notes | {"index": index}
        notes["checksum"] = _checksum(packed, notes)
        if jax.process_count() > 1:
            everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("all",)), jax.P())
            packed = jax.make_array_from_callback(packed.shape, everywhere, packed.__getitem__)
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave({"packed": packed}), notes=ocp.args.JsonSave(notes)
        )
        with self._failing_the_run():
            self._manager.save(checkpoint.step, args=items, force=True)

    def check(self) -> None:
        """Raise `RunError` if a background write has failed."""
        with self._failing_the_run():
            self._manager.check_for_errors()

    def wait(self) -> None:
        with self._failing_the_run():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._failing_the_run():
            self._manager.close()

    @contextlib.contextmanager
    def _failing_the_run(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # orbax and tensorstore raise many kinds
            raise RunError(
                f"cannot save a checkpoint in {self._directory}: {describe(error)[:300]}"
            ) from error


def saved_steps(directory: Path) -> list[int]:
    """Oldest first. A save that was cut short has another name."""
    return (
        sorted(int(path.name) for path in directory.iterdir() if path.name.isdecimal())
        if directory.is_dir()
        else []
    )


def read_newest(directory: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, with a warning for each damaged one after it."""
    steps = saved_steps(directory)
    for step in reversed(steps):
        try:
            return _read(directory, step)
        except Exception as error:  # damage shows as many kinds
            _log.warning(
                "warning: checkpoint %s is damaged, so it is skipped (%s)",
                directory / str(step),
                describe(error)[:120],
            )
    if len(steps) > 1:
        raise InputError(
            f"every checkpoint in {directory} is damaged; remove that folder to resume from the start"
        )
    return None


def set_aside_after(directory: Path, step: int) -> None:
    """Move damaged checkpoints newer than `step` out of the way of the saves that will replace them."""
    for damaged in saved_steps(directory):
        if damaged > step:
            shutil.rmtree(aside := directory / f"damaged-{damaged}-skipped", ignore_errors=True)
            (directory / str(damaged)).rename(aside)


def _read(directory: Path, step: int) -> Checkpoint:
    path = directory.resolve() / str(step)
    notes = ocp.Checkpointer(ocp.JsonCheckpointHandler()).restore(path / "notes")
    as_numpy = ocp.args.PyTreeRestore(restore_args={"packed": ocp.RestoreArgs(restore_type=np.ndarray)})
    packed = ocp.Checkpointer(_array_handler()).restore(path / "arrays", args=as_numpy)["packed"]
    if notes.pop("checksum") != _checksum(packed, notes):
        raise ValueError("it does not match its checksum")
    arrays, offset = {}, 0
    for name, dtype, shape in notes.pop("index"):
        arrays[name] = np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return Checkpoint(step, arrays, notes)


def _array_handler() -> ocp.PyTreeCheckpointHandler:
    # The OCDBT format globs its own path, and under a name with brackets silently saves nothing.
    return ocp.PyTreeCheckpointHandler(use_ocdbt=False)


def _is_news(record: logging.LogRecord) -> bool:
    """orbax warns at every save that it has no OCDBT files to merge."""
    return "Skipping merge of OCDBT" not in str(record.msg)


def _checksum(packed: np.ndarray, notes: dict[str, Any]) -> int:
    """orbax does not notice changed bytes."""
    return zlib.crc32(packed.data, zlib.crc32(json.dumps(notes, sort_keys=True).encode()))
