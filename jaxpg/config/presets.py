"""Tuned settings. `presets/ENV.toml` has a table for each algorithm: `[ppo]`, `[ppo-accelerator]`."""

import tomllib
from pathlib import Path
from typing import Any

from jaxpg.config.settings import Config
from jaxpg.errors import InputError

_FOLDER = Path(__file__).parent.parent / "presets"


def preset(env: str, algo: str = "ppo", variant: str | None = None) -> Config:
    """The tuned settings for `env` and `algo`, or the defaults where there are none.

    `variant="accelerator"` asks for the preset with thousands of environments.
    """
    return Config(env=env, algo=algo, **preset_settings(env, algo, variant))


def preset_settings(env: str, algo: str, variant: str | None = None) -> dict[str, Any]:
    """Only what the preset changes."""
    tables = presets_of(env)
    if variant is None:
        return tables.get(algo, {})
    if f"{algo}-{variant}" not in tables:
        raise InputError(f"{env} has no '{variant}' preset for {algo}; `jaxpg envs` lists the presets")
    return tables[f"{algo}-{variant}"]


def presets_of(env: str) -> dict[str, dict[str, Any]]:
    """Every preset of `env`, by the name of its table."""
    return tomllib.loads((_FOLDER / f"{env}.toml").read_text("utf-8")) if env in preset_envs() else {}


def preset_envs() -> list[str]:
    """The environments that have a preset."""
    return sorted(path.relative_to(_FOLDER).with_suffix("").as_posix() for path in _FOLDER.rglob("*.toml"))
