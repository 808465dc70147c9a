"""The run folder. Nothing in it depends on its own path, so it can be moved."""

import contextlib
import errno
import itertools
import json
import logging
import math
import operator
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import filelock

from jaxpg.config.files import read_settings, to_toml
from jaxpg.config.settings import RESUMABLE, Config, checked_settings
from jaxpg.errors import InputError, RunError
from jaxpg.store.logs import Copy, Line, Row, read_lines
from jaxpg.store.migration import stored_config
from jaxpg.store.output import check_links, local_path, replace_file
from jaxpg.store.trust import check_trusted
from jaxpg.types import Value, Values

FORMAT_VERSION = 3

Manifest: TypeAlias = dict[str, Any]
"""The content of `jaxpg.json`."""
Summary: TypeAlias = dict[str, Any]
"""The content of `summary.json`."""

SAVED_MARK = ".saved"
"""An empty file that the first checkpoint leaves in the folder, and that outlasts it."""
WANDB_ID = ".wandb-id"
"""A file with the id of the run in Weights & Biases."""

_log = logging.getLogger("jaxpg")
_MANIFEST, _CONFIG, _METRICS, _SUMMARY = "jaxpg.json", "config.toml", "metrics.jsonl", "summary.json"
_LINEAGE, _DAMAGED, _LOCK = "lineage.json", "damaged-metrics.jsonl", ".lock"
_WRITTEN_IN_PLACE = (
    _METRICS,
    _DAMAGED,
    _LOCK,
    SAVED_MARK,
    WANDB_ID,
    "curve.png",
    "wandb",
    "opponents",
    "teacher",
)
_WRITTEN_INTO = ("checkpoints", "tensorboard")
_OWN_PARTS = "# These settings leave out what the run was given as objects: "


class RunFolder:
    """The files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.checkpoints = self.path / "checkpoints"
        self.curve = self.path / "curve.png"
        self.resume_command = f"jaxpg resume {shlex.quote(str(self.path))}"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """A folder that holds a run in a format that this release reads."""
        folder = cls(path)
        if not folder.holds_run():
            cause = f"it lacks {_CONFIG} or {_MANIFEST}" if os.path.isdir(path) else "there is no such folder"
            raise InputError(f"{folder.path} is not a run: {cause}")
        for stored in (folder.manifest(), folder._summary_as_found()):
            version = stored.get("format_version", FORMAT_VERSION)
            if not isinstance(version, int) or version > FORMAT_VERSION:
                raise InputError(
                    f"{folder.path} has format version {version}, "
                    f"newer than this jaxpg's {FORMAT_VERSION}; upgrade jaxpg"
                )
        return folder

    def holds_run(self) -> bool:
        return all(os.path.isfile(self.path / name) for name in (_MANIFEST, _CONFIG))

    def check_free(self) -> None:
        """Refuse a path where a new run would overwrite something."""
        if self.holds_run():
            raise InputError(
                f"{self.path} already holds a run; choose another folder, or continue with: "
                + self.resume_command
            )
        for name in (
            _CONFIG,
            _METRICS,
            _SUMMARY,
            self.checkpoints.name,
            self.curve.name,
            "opponents",
            "teacher",
        ):
            if os.path.exists(self.path / name):
                raise InputError(
                    f"{self.path} already has {name}, but no run to resume; choose another folder"
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and be its only writer. The lock dies with the process."""
        self._check_links()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"{self.path} is in use: another process is writing this run") from error
        except OSError as error:
            kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
            raise kind(f"cannot write to {self.path}: {error.strerror}") from error
        with held:
            yield

    def _check_links(self) -> None:
        """The other files are replaced whole, which follows no link."""
        paths = [self.path / name for name in (*_WRITTEN_IN_PLACE, *_WRITTEN_INTO)]
        paths += [path for name in _WRITTEN_INTO for path in (self.path / name).rglob("*")]
        for path in (*paths, *(self.path / "wandb").glob("*")):  # deeper, W&B links to its own cache
            check_links(path, within=self.path)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """A write that fails in here fails the run."""
        try:
            yield
        except OSError as error:
            raise RunError(f"cannot write to {self.path}: {error.strerror or error}") from error

    def create(self, config: Config, manifest: Manifest) -> None:
        """Start a run. The config is written last, so a kill leaves a whole run or none."""
        for name in (SAVED_MARK, WANDB_ID):  # `rm *` leaves an earlier run's
            (self.path / name).unlink(missing_ok=True)
        self._replace(_MANIFEST, _strict_json({"format_version": FORMAT_VERSION, **manifest}, indent=2))
        self.write_config(config)

    def upgrade(self, entries: Manifest) -> None:
        """Put `entries` in the manifest, and mark the run as of our format before we add a checkpoint."""
        manifest = self.manifest()
        versions = {"format_version": FORMAT_VERSION}
        if self.first_format() < FORMAT_VERSION:
            versions["first_format"] = self.first_format()
        if (upgraded := manifest | entries | versions) != manifest:
            self._replace(_MANIFEST, _strict_json(upgraded, indent=2))

    def first_format(self) -> int:
        """The format that the run had before this release resumed it. It says how its task was built."""
        with self.reading_manifest() as manifest:
            return operator.index(manifest.get("first_format", manifest.get("format_version", 1)))

    def manifest(self) -> Manifest:
        """The format version, the spaces, and which parts were the user's own objects."""
        return self._read_json(_MANIFEST)

    @contextlib.contextmanager
    def reading_manifest(self) -> Iterator[Manifest]:
        """An entry that proves missing or malformed in here is reported as damage to the manifest."""
        manifest = self.manifest()
        try:
            yield manifest
        except (AttributeError, LookupError, TypeError, ValueError, InputError) as error:
            raise self._damaged_manifest() from error

    def own_parts(self) -> list[str]:
        """Which of `env`, `network`, `optimizer` and `algorithm` the run was given as objects."""
        match self.manifest():
            case {"observation": dict(), "action": dict(), "own": list(own)}:
                return own
        raise self._damaged_manifest()

    def _damaged_manifest(self) -> InputError:
        """It cannot be rebuilt: nothing else says whether the run was trained on the `env` of its config."""
        return InputError(
            f"{self.path / _MANIFEST} is damaged: it lacks entries; copy that of a run on the same env"
        )

    def require_own(self, **parts: object) -> None:
        """Refuse to go on without an `env`, `network` or `optimizer` that has to come from the caller.

        Those are the objects that the run was given, and an `env` that the folder is not trusted to name.
        """
        missing = {name for name, part in parts.items() if part is None}
        for name in self.own_parts():
            if name in missing:
                raise InputError(
                    f"{self.path} was trained with its own {name}; call from Python, with {name}="
                )
        config = self.config()
        if "env" in missing:
            check_trusted(self.path, "env", config.env, config.env_options)
        if "algorithm" in missing:
            check_trusted(self.path, "algo", config.algo)

    def config(self) -> Config:
        return stored_config(read_settings(self.path / _CONFIG))

    def checked_changes(self, changes: Values) -> dict[str, Value]:
        """`changes` as clean values, if a resume may make them."""
        stored, changes = self.config(), checked_settings(changes)
        for name, value in changes.items():
            if name not in RESUMABLE and value != getattr(stored, name):
                raise InputError(
                    f"{name} cannot change on resume; to train on with other settings, use init_from"
                )
        return changes

    def write_config(self, config: Config) -> None:
        own = ", ".join(self.manifest().get("own", ()))
        self._replace(_CONFIG, (f"{_OWN_PARTS}{own}\n" if own else "") + to_toml(config))

    def has_saved(self) -> bool:
        """Whether the run ever had a checkpoint, be it deleted since."""
        return self.has_ended() or (self.path / SAVED_MARK).exists()

    def has_ended(self) -> bool:
        """Whether the run has written a summary, be it damaged since."""
        return (self.path / _SUMMARY).exists()

    def summary(self, checkpoint: str | int = "last") -> Summary | None:
        """None while the run is unfinished, or if the file is damaged: a resume then writes it again.

        For a `checkpoint` at which the run finished before it was extended, it is the summary of that time.
        """
        was_kept = str(checkpoint) in map(str, finished_steps(self.path))
        summary = self._summary_as_found(f"summary-{checkpoint}.json" if was_kept else _SUMMARY)
        members = summary.get("members")
        if not (isinstance(members, list) and members):
            return None
        for number, entry in enumerate(members):
            if not (isinstance(entry, dict) and entry.get("member") == number and "failed" in entry):
                return None
        return summary

    def write_summary(self, summary: Summary) -> None:
        self._replace(_SUMMARY, _strict_json({"format_version": FORMAT_VERSION, **summary}, indent=2))

    def lineage(self) -> list[Copy]:
        """The copies that population-based training has made so far."""
        if not (self.path / _LINEAGE).exists():
            return []
        try:
            return [Copy(**copy) for copy in self._read_json(_LINEAGE)["copies"]]
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / _LINEAGE} is damaged: it lacks entries") from error

    def write_lineage(self, copies: Sequence[Copy]) -> None:
        self._replace(_LINEAGE, _strict_json({"copies": [copy._asdict() for copy in copies]}, indent=2))

    def rows(self) -> list[Row]:
        """The logged rows, less a last line that is still being written. Damaged ones get a warning."""
        return [line.row for line in self._lines() if line.row]

    def rows_up_to(self, steps: Sequence[int], expected: int) -> list[bytes]:
        """The lines that a checkpoint at each member's `steps` covers, with a warning if some are missing."""
        kept = [
            text
            for _, text, row in self._lines()
            if row and row["member"] < len(steps) and row["step"] <= steps[row["member"]]
        ]
        if len(kept) < expected:
            message = "warning: %s has %d of the %d rows up to the checkpoint, so its curves have a gap"
            _log.warning(message, self.path / _METRICS, len(kept), expected)
        return kept

    def replace_rows(self, lines: list[bytes]) -> None:
        """Make `lines` the whole log. Damaged lines are set aside, not lost."""
        path, content = self.path / _METRICS, b"".join(lines)
        with self.writing():
            if damaged := [line.text for line in read_lines(path) if not line.row]:
                with (self.path / _DAMAGED).open("ab") as aside:
                    aside.writelines(damaged)
            if path.exists() and path.read_bytes().startswith(content):
                os.truncate(path, len(content))  # the usual case, which needs no room on the disk
            else:
                replace_file(path, content)

    def append_rows(self, rows: list[Row], durable: bool = False) -> None:
        """With `durable`, wait until every row so far is on the disk."""
        with self.writing(), (self.path / _METRICS).open("a", encoding="utf-8", newline="") as file:
            file.writelines(_strict_json(row) for row in rows)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def rewind(self, row_count: int) -> int:
        """Go back to an unfinished run with `row_count` rows at most, and give their real number.

        A finished run's summary is kept under its step, which also keeps that checkpoint.
        """
        with self.writing(), (self.path / _METRICS).open("a+b") as file:
            if (summary := self.summary()) and summary.get("finished") and type(summary.get("steps")) is int:
                (self.path / _SUMMARY).replace(self.path / f"summary-{summary['steps']}.json")
            (self.path / _SUMMARY).unlink(missing_ok=True)
            self.curve.unlink(missing_ok=True)
            file.seek(0)
            lengths = [len(line) for line in itertools.islice(file, row_count) if line.endswith(b"\n")]
            file.truncate(sum(lengths))
        return len(lengths)

    def _lines(self) -> Iterator[Line]:
        damaged = []
        for line in read_lines(self.path / _METRICS):
            damaged += [] if line.row else [line.number]
            yield line
        if damaged:
            more = f", and {len(damaged) - 1} more" if len(damaged) > 1 else ""
            _log.warning(
                "warning: skipping the damaged line %d of %s%s", damaged[0], self.path / _METRICS, more
            )

    def _summary_as_found(self, name: str = _SUMMARY) -> Summary:
        try:
            return self._read_json(name)
        except InputError:
            return {}

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot read {self.path / name}: {error}") from error

    def _replace(self, name: str, text: str) -> None:
        with self.writing():
            replace_file(self.path / name, text.encode())


def finished_steps(run: Path) -> list[int]:
    """The steps at which the run in that folder had finished, before it was extended."""
    names = (re.fullmatch(r"summary-([0-9]+)\.json", path.name) for path in run.glob("summary-*.json"))
    return [int(name[1]) for name in names if name]


def parts_left_out_of(file: Path) -> list[str]:
    """The objects that a run was given, if `file` is its `config.toml` or a copy of that."""
    run = RunFolder(file.resolve().parent)
    if file.resolve().name == _CONFIG and run.holds_run():
        return list(run.manifest().get("own", ()))
    lines = file.read_text("utf-8-sig").splitlines()
    noted = [line.removeprefix(_OWN_PARTS) for line in lines if line.startswith(_OWN_PARTS)]
    return noted[0].split(", ") if noted else []


def finite_or_none(value: Any) -> Any:
    """`value` with None for each NaN and infinity, which strict JSON lacks."""
    if isinstance(value, dict):
        return {name: finite_or_none(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite_or_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _strict_json(value: object, indent: int | None = None) -> str:
    return json.dumps(finite_or_none(value), indent=indent, allow_nan=False) + "\n"
