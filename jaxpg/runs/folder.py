"""The run folder. Nothing in it depends on its own path, so it can be moved."""

import contextlib
import errno
import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from jaxpg.config.files import read_settings, to_toml
from jaxpg.config.settings import RESUMABLE, Config, checked_settings
from jaxpg.errors import InputError, RunError

FORMAT_VERSION = 1

Row = dict[str, Any]

_MANIFEST, _CONFIG, _METRICS, _SUMMARY = "jaxpg.json", "config.toml", "metrics.jsonl", "summary.json"


class RunFolder:
    """The files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.checkpoints = self.path / "checkpoints"
        self.curve = self.path / "curve.png"
        self.resume_command = f"jaxpg resume {shlex.quote(str(self.path))}"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """A folder that holds a run in a format that this release reads."""
        folder = cls(path)
        if not all(os.path.isfile(folder.path / name) for name in (_MANIFEST, _CONFIG)):
            cause = f"it lacks {_CONFIG} or {_MANIFEST}" if os.path.isdir(path) else "there is no such folder"
            raise InputError(f"{folder.path} is not a run: {cause}")
        for stored in (folder.manifest(), folder.summary() or {}):
            version = stored.get("format_version", FORMAT_VERSION)
            if not isinstance(version, int) or version > FORMAT_VERSION:
                raise InputError(
                    f"{folder.path} has format version {version}, "
                    f"newer than this jaxpg's {FORMAT_VERSION}; upgrade jaxpg"
                )
        return folder

    def check_free(self) -> None:
        """Refuse a path where a new run would overwrite something."""
        if os.path.exists(self.path / _MANIFEST) and os.path.exists(self.path / _CONFIG):
            raise InputError(
                f"{self.path} already holds a run; choose another folder, or continue with: "
                + self.resume_command
            )
        for name in (_CONFIG, _METRICS, _SUMMARY, self.checkpoints.name, self.curve.name):
            if os.path.exists(self.path / name):
                raise InputError(
                    f"{self.path} already has {name}, but no run to resume; choose another folder"
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and be its only writer. The lock dies with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"{self.path} is in use: another process is writing this run") from error
        except OSError as error:
            kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
            raise kind(f"cannot write to {self.path}: {error.strerror}") from error
        with held:
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """A write that fails in here fails the run."""
        try:
            yield
        except OSError as error:
            raise RunError(f"cannot write to {self.path}: {error.strerror or error}") from error

    def create(self, config: Config, manifest: dict[str, Any]) -> None:
        """Start a run. The config is written last, so a kill leaves a whole run or none."""
        self._replace(_MANIFEST, _strict_json({"format_version": FORMAT_VERSION, **manifest}, indent=2))
        self.write_config(config)

    def manifest(self) -> dict[str, Any]:
        """The format version, the spaces, and which parts were the user's own objects."""
        return self._read_json(_MANIFEST)

    def require_own(self, **parts: Any) -> None:
        """Refuse to go on without an `env`, `network` or `optimizer` that the run was given as an object."""
        for name in self.manifest()["own"]:
            if name in parts and parts[name] is None:
                raise InputError(
                    f"{self.path} was trained with its own {name}; call from Python, with {name}="
                )

    def config(self) -> Config:
        return Config(**read_settings(self.path / _CONFIG))

    def checked_changes(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """`changes` as clean values, if a resume may make them."""
        stored, changes = self.config(), checked_settings(changes)
        for name, value in changes.items():
            if name not in RESUMABLE and value != getattr(stored, name):
                raise InputError(
                    f"{name} cannot change on resume; to train on with other settings, use init_from"
                )
        return changes

    def write_config(self, config: Config) -> None:
        self._replace(_CONFIG, to_toml(config))

    def summary(self) -> dict[str, Any] | None:
        """None while the run is unfinished."""
        return self._read_json(_SUMMARY) if (self.path / _SUMMARY).exists() else None

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._replace(_SUMMARY, _strict_json({"format_version": FORMAT_VERSION, **summary}, indent=2))

    def rows(self) -> list[Row]:
        """The logged rows, less a last line that is still being written."""
        if not (self.path / _METRICS).exists():
            return []
        with (self.path / _METRICS).open("rb") as lines:
            try:
                return [json.loads(line) for line in lines if line.endswith(b"\n")]
            except ValueError as error:
                raise InputError(f"{self.path / _METRICS} has a line that is not JSON: {error}") from error

    def append_rows(self, rows: list[Row], durable: bool = False) -> None:
        """With `durable`, wait until every row so far is on the disk."""
        with self.writing(), (self.path / _METRICS).open("a", encoding="utf-8", newline="") as file:
            file.writelines(_strict_json(row) for row in rows)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def rewind(self, row_count: int) -> int:
        """Go back to an unfinished run with `row_count` rows at most, and give their real number."""
        with self.writing(), (self.path / _METRICS).open("a+b") as file:
            (self.path / _SUMMARY).unlink(missing_ok=True)
            self.curve.unlink(missing_ok=True)
            file.seek(0)
            lengths = [len(line) for line in itertools.islice(file, row_count) if line.endswith(b"\n")]
            file.truncate(sum(lengths))
        return len(lengths)

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot read {self.path / name}: {error}") from error

    def _replace(self, name: str, text: str) -> None:
        """Write a file so that it is never seen half written."""
        partial = self.path / f".{name}.partial"
        with self.writing():
            with partial.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path / name)


def finite_or_none(value: Any) -> Any:
    """`value` with None for each NaN and infinity, which strict JSON lacks."""
    if isinstance(value, dict):
        return {name: finite_or_none(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite_or_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _strict_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(finite_or_none(value), indent=indent, allow_nan=False) + "\n"
