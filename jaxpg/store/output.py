"""Writing a file so that a failure spoils no earlier one, and a received folder none of the user's."""

import errno
import io
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from jaxpg.errors import InputError, RunError

_BAD_PATH = (
    *(errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL),
)


def local_path(given: str | os.PathLike[str]) -> Path:
    """`given` as a path. A URL would be taken for a local folder such as `s3:`."""
    if re.match(r"[A-Za-z][\w+.:-]+:/", os.fspath(given)):  # `Path` has already merged the two slashes
        url = re.sub(":/+", "://", os.fspath(given), count=1)
        raise InputError(f"{url} is a URL, but jaxpg uses only paths; give a local or a mounted one")
    return Path(given)


def is_stored(folder: Path) -> bool:
    """Whether `folder` is that of a run or a study, and so may be someone else's."""
    return any(os.path.lexists(folder / index) for index in ("jaxpg.json", "study.json"))


def check_links(path: Path, within: Path | None = None) -> None:
    """Refuse to write to `path` through a link that leads out of a run, a study or the folder `within`."""
    for link in filter(os.path.islink, (path, *path.parents)):
        target, home = Path(os.path.realpath(link)), Path(os.path.realpath(link.parent))
        for folder in (home, *home.parents):
            guarded = is_stored(folder) or (within and folder == Path(os.path.realpath(within)))
            if guarded and not target.is_relative_to(folder):
                raise InputError(
                    f"{link} is a link to {target}, and jaxpg writes through none that leads out of "
                    "a run or a study; remove the link, or put a copy in its place"
                )


def check_suffix(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """`out` as a path, if it names a file of one of these kinds."""
    out = local_path(out)
    if out.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {out}: the name must end in {' or '.join(suffixes)}")
    return out


@contextmanager
def writing(out: Path) -> Iterator[io.BytesIO]:
    """A buffer that replaces `out` once it is complete. A bad path is bad input; a full disk is not."""
    check_links(local_path(out))
    buffer = io.BytesIO()
    yield buffer
    with _naming_failures(out):
        if out.exists() and not (out.is_file() and os.access(out, os.W_OK)):
            out.write_bytes(buffer.getvalue())  # a pipe takes it, and what is not ours to replace refuses it
        else:
            replace_file(Path(os.path.realpath(out)), buffer.getvalue())


@contextmanager
def streaming(out: Path) -> Iterator[IO[bytes]]:
    """`writing`, for more than memory should hold."""
    with _naming_failures(out):
        if out.exists():
            out.open("r+b").close()  # what is not ours to replace refuses it
        with _replacing(Path(os.path.realpath(out))) as file:
            yield file


def replace_file(path: Path, content: bytes) -> None:
    """At every moment `path` holds all of its old content, or all of the new."""
    with _replacing(path) as file:
        file.write(content)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".jaxpg-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _naming_failures(out: Path) -> Iterator[None]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        kind = InputError if error.errno in _BAD_PATH else RunError
        raise kind(f"cannot write {out}: {error.strerror}") from error
