"""Settings as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from jaxpg.config.settings import Config, checked_settings
from jaxpg.errors import InputError


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a TOML file, each checked on its own."""
    try:
        return checked_settings(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        last_line = f"at line {len(path.read_bytes().splitlines())}, the last"
        raise InputError(f"{path}: {str(error).replace('at end of document', last_line)}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def to_toml(config: Config) -> str:
    """A file that repeats the run."""
    return tomli_w.dumps(config.settings())
