"""Variants of a run's task, as in `eval_tasks`: other parameters or ranges, or another environment."""

import re
from collections.abc import Mapping

from jaxpg.envs.settings import TaskSettings
from jaxpg.errors import InputError, unknown
from jaxpg.kinds import Table
from jaxpg.types import Value, Values

_SETTINGS = ("env", "env_options", "env_params", "env_ranges")


def checked_variant(name: str, value: object) -> dict[str, Value]:
    """A table of the settings that make a variant."""
    given = Table(lambda name, item: item)(name, value)
    for setting in given.keys() - _SETTINGS:
        raise unknown(f"setting of {name}:", setting, _SETTINGS)
    variant = {key: TaskSettings.declared[key].kind(f"{name}.{key}", item) for key, item in given.items()}
    for twice in variant.get("env_params", {}).keys() & variant.get("env_ranges", {}).keys():
        raise InputError(f"{twice} is in both env_params and env_ranges of {name}; leave one out")
    if "max_steps_in_episode" in variant.get("env_ranges", ()):
        raise InputError("env_ranges cannot vary max_steps_in_episode: the time limit sizes buffers")
    return variant


class Variants(Table):
    """Variants by name. A flag spells an entry with dots, as TOML may: `test.env_params.g=12`."""

    def __call__(self, name: str, value: object) -> dict[str, Value]:
        variants = super().__call__(name, _nested(value) if isinstance(value, Mapping) else value)
        for task, variant in variants.items():
            if not re.fullmatch(r"[\w-]+", task):
                raise InputError(f"{name} has {task!r}; name a task by letters, digits, _ and -")
            if not any(variant.values()):
                raise InputError(f"{name}.{task} changes nothing; give it one of {', '.join(_SETTINGS)}")
        return variants


def _nested(table: Values) -> dict[str, Value]:
    nested: dict[str, Value] = {}
    for key, value in table.items():
        path = str(key).split(".", 2)
        if isinstance(value, Mapping) and path[1:] and path[1] not in _SETTINGS:
            path = [str(key)]  # a name with a dot, to be refused as such
        for part in reversed(path):
            value = {part: value}
        nested = _merged(nested, value)
    return nested


def _merged(earlier: Value, later: Value) -> Value:
    if not (isinstance(earlier, Mapping) and isinstance(later, Mapping)):
        return later
    return {**earlier, **{name: _merged(earlier.get(name), value) for name, value in later.items()}}


def is_another_env(run: Values, variant: Values) -> bool:
    """If so, the `run`'s own options, parameters and ranges do not apply to it."""
    return variant.get("env", run.get("env")) != run.get("env")


def source_of(run: Values, variant: Values) -> tuple[str, dict[str, Value]]:
    """The name of the variant's environment, and the options that it is built with."""
    inherited = {} if is_another_env(run, variant) else run.get("env_options", {})
    return variant.get("env", run.get("env", "")), inherited | variant.get("env_options", {})


def overlaid(lower: Values, upper: Values) -> dict[str, Value]:
    """The variant `lower`, with the parameters and the ranges of `upper` in place of its own."""
    named = {*upper.get("env_params", ()), *upper.get("env_ranges", ())}
    return dict(lower) | {
        table: {name: value for name, value in lower.get(table, {}).items() if name not in named}
        | upper.get(table, {})
        for table in ("env_params", "env_ranges")
    }
