"""`Config`: from the settings that a user gives to the checked settings of a run."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable
from typing import ClassVar, Concatenate, ParamSpec, TypeVar

from jaxpg.algorithms.settings import DEFAULTS, USUAL, names_a_run
from jaxpg.config import numbers
from jaxpg.config.checks import check_combination, estimators_like
from jaxpg.config.fields import SETTINGS, Fields, describe_settings
from jaxpg.config.results import with_whole_paths
from jaxpg.errors import InputError, unknown_setting
from jaxpg.kinds import Kind, any_number, finite_number
from jaxpg.types import Value, Values

FEWEST_ITERATIONS = 100
"""A budget that the user left alone grows with the batch, so that it keeps this many."""
_STEPS_PER_EVALUATED_EPISODE = 2000  # or evaluating would cost a short run as much as training

_Keywords = ParamSpec("_Keywords")
_Result = TypeVar("_Result")


def _with_keywords_of(
    _: Callable[_Keywords, object],
) -> Callable[[Callable[..., _Result]], Callable[Concatenate["Config", _Keywords], _Result]]:
    """Tell editors that a method takes the same keywords as a constructor."""
    return lambda method: method


class Config(Fields):
    """The settings of a run, checked when it is built. Bad ones raise `InputError`.

    Each is an attribute, which is None in a run that ignores it. Giving a setting to a run
    that ignores it is an error. Defaults are in brackets, by algorithm where they differ.
    """

    _given: ClassVar[frozenset[str]] = frozenset()
    """The settings that this instance was given. `replace` works the others out again."""
    _inherited: ClassVar[frozenset[str]] = frozenset()
    """Those that it was given by a preset, an algorithm or a stored run, and not by the user."""

    @classmethod
    def checked(cls, given: Values) -> dict[str, Value]:
        tables = {table: numbers.dotted(given.get(table)) for table in ("sweep", "schedules")}
        clean = super().checked({**given, **tables})
        for name, axis in clean.get("sweep", {}).items():
            clean["sweep"][name] = numbers.checked_axis(name, axis, kind_of_number(name, "swept"))
        for name, values in clean.get("schedules", {}).items():
            clean["schedules"][name] = numbers.checked_schedule(
                name, values, kind_of_number(name, "scheduled")
            )
        for name in clean.get("adjustable", ()):
            kind_of_number(name, "adjusted")
        return clean

    @classmethod
    def with_defaults(cls, given: Values) -> dict[str, Value]:
        """Your own algorithm's defaults are not known here. `training/algorithms.py` adds them."""
        values = super().with_defaults(DEFAULTS.get(given.get("algo", USUAL), {}) | dict(given))
        if "total_steps" not in given:
            batch_size = values["num_envs"] * values["rollout_length"]
            values["total_steps"] = max(values["total_steps"], FEWEST_ITERATIONS * batch_size)
        return values

    @classmethod
    def why_idle(cls, name: str, values: Values) -> str | None:
        if values["algo"] in DEFAULTS and name in IF_DECLARED and name not in DEFAULTS[values["algo"]]:
            return f"with algo {values['algo']}"
        return super().why_idle(name, values)

    def given(self) -> dict[str, Value]:
        """Those of `settings` that were not left to their defaults."""
        return {name: value for name, value in self.settings().items() if name in self._given}

    def chosen(self) -> dict[str, Value]:
        """Internal: those of `given` that the user gave."""
        return {name: value for name, value in self.given().items() if name not in self._inherited}

    @_with_keywords_of(Fields)
    def replace(self, **changes: Value) -> "Config":
        """A copy with `changes`, less the settings that they leave without effect.

        What was given is kept. What was left to its default, the budget too, follows the changes.
        A number that is changed is no longer scheduled.
        """
        kept, clean = self.given(), self.checked(changes)
        if kept.get("schedules"):  # a preset's must not override a number that is given here
            kept["schedules"] = giving_way(kept, self._newly_given(clean))["schedules"]
        # Some algorithms share no estimator, and then the usual one gives way to the usual one.
        algo = clean.get("algo", self.algo)
        old, new = (DEFAULTS.get(each, {}).get("estimator") for each in (self.algo, algo))
        if old and new and self.estimator == old and old not in estimators_like(new):
            kept.pop("estimator", None)
        if algo != self.algo and algo in DEFAULTS:
            kept.pop("algo_options", None)
        return over(kept, changes, chosen={*self.chosen(), *changes})

    def _asked_for(self, given: Values, values: Values) -> Iterable[str]:
        return (*given, *values["sweep"], *values["schedules"], *values["adjustable"])

    def _note_given(self, given: Values) -> None:
        vars(self)["_given"] = frozenset(given)
        check_combination(self)

    def _newly_given(self, changes: Values) -> dict[str, Value]:
        """`changes`, less the entries of tables that they only repeat."""
        tables = {
            table: [name for name, value in changes[table].items() if getattr(self, table).get(name) != value]
            for table in changes.keys() & {"algo_options", "env_params"}
        }
        return {**changes, **tables}


Config.__doc__ = f"{inspect.getdoc(Config)}\n\n{describe_settings()}"

TASK, POLICY_SHAPE, RESUMABLE = (
    tuple(name for name, setting in SETTINGS.items() if setting.role == role)
    for role in ("task", "policy", "resumable")
)
IF_DECLARED = frozenset(name for name, setting in SETTINGS.items() if setting.if_declared)

checked_settings = Config.checked


def kind_of_number(name: str, varied: str) -> Kind:
    """The check for the traced number `name`. `varied` is the verb for the error if it is none."""
    if name.startswith(numbers.OPTION_PREFIX):
        return any_number
    if name.startswith(numbers.PARAM_PREFIX):
        return finite_number
    if name not in SETTINGS:
        error = unknown_setting(f"setting to be {varied}:", name, SETTINGS, Config.other_names())
        raise InputError(f"{error}\nA parameter of the environment is named {numbers.PARAM_PREFIX}NAME")
    if name not in (traced := [name for name, setting in SETTINGS.items() if setting.traced]):
        raise InputError(
            f"{name} cannot be {varied}: it sets a shape or a branch of the loop that all members share.\n"
            f"Seeds vary with num_seeds; these can be {varied}: {', '.join(traced)}"
        )
    return SETTINGS[name].kind


def with_absolute_paths(config: Config) -> Config:
    """`config` with each path that it names made absolute, so that it resumes from any directory."""
    for name in ("init_from", "demonstrations", "teacher"):
        if (path := getattr(config, name)) and (name != "teacher" or names_a_run(path)):
            config = config.replace(**{name: os.path.abspath(path)})
    if config.eval_opponents:
        config = config.replace(eval_opponents=with_whole_paths(config.eval_opponents))
    return config


def giving_way(lower: Values, upper: Values) -> dict[str, Value]:
    """`lower`, without its sweeps, schedules and ranges of the numbers that `upper` fixes."""
    entries = {table: upper.get(table) or () for table in ("algo_options", "env_params")}
    fixed = {*upper, *(f"{table}.{name}" for table, names in entries.items() for name in names)}
    settings = dict(lower)
    for table, prefix in {"sweep": "", "schedules": "", "env_ranges": numbers.PARAM_PREFIX}.items():
        if lower.get(table):
            settings[table] = {name: how for name, how in lower[table].items() if prefix + name not in fixed}
    if lower.get("redraw_ranges") and lower.get("env_ranges") and not settings["env_ranges"]:
        settings["redraw_ranges"] = False
    return settings


def over(base: Values, given: Values, chosen: Collection[str] | None = None) -> Config:
    """`given` on top of those settings of `base` that then still apply.

    The user has chosen all that are `given`, unless `chosen` names others.
    """
    given = checked_settings(given)
    values = Config.with_defaults({**base, **given})
    config = Config(**{name: base[name] for name in base if not Config.why_idle(name, values)} | given)
    vars(config)["_inherited"] = frozenset(config.given()).difference(given if chosen is None else chosen)
    return config


def with_intervals(config: Config) -> Config:
    """`config` with numbers in place of the automatic logging and evaluation intervals."""
    log_every = max(config.total_steps // 100, 1) if config.log_every == "auto" else int(config.log_every)
    gap = max(config.total_steps / 10, _STEPS_PER_EVALUATED_EPISODE * config.periodic_episodes)
    eval_every = log_every * max(round(gap / log_every), 1)
    return config.replace(
        log_every=log_every, eval_every=eval_every if config.eval_every == "auto" else config.eval_every
    )
