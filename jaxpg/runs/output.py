"""The file that a plot, a replay or an export goes to."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxpg.errors import InputError


def check_suffix(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """`out` as a path, if it names a file of one of these kinds."""
    out = Path(out)
    if out.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {out}: the name must end in {' or '.join(suffixes)}")
    return out


@contextmanager
def writing(out: Path) -> Iterator[io.BytesIO]:
    """A buffer that goes to `out` once it is complete, so a failed drawing spoils no earlier file."""
    buffer = io.BytesIO()
    yield buffer
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(buffer.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error
