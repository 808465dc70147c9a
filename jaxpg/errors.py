"""The two exceptions that jaxpg raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, file, environment or folder that cannot be used. The command line exits 2."""


class RunError(RuntimeError):
    """A run that started and then failed, from a NaN or a failed write. The command line exits 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return InputError(f"unknown {kind} '{name}'; did you mean '{by_lower[nearest[0]]}'?")
    choices = f"; choose from {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 12 else ""
    return InputError(f"unknown {kind} '{name}'{choices}")


def describe(error: BaseException) -> str:
    """Someone else's exception in one line, to quote in a message of ours."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"
