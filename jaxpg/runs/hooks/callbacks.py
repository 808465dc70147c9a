"""What a callback can answer: to stop the run, or to change some of its numbers."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxpg.config.numbers import PARAM_PREFIX, dotted
from jaxpg.config.settings import Config, kind_of_number
from jaxpg.errors import InputError
from jaxpg.process.hosts import largest
from jaxpg.runs.session import Session
from jaxpg.store.folder import finite_or_none
from jaxpg.store.logs import Row
from jaxpg.training.policy import Policy
from jaxpg.training.population import Population
from jaxpg.training.rules import takes_two
from jaxpg.types import Value, Values

Callback: TypeAlias = Callable[[Row], object] | Callable[[Row, Policy], object]
"""Gets each row, and its member's current policy if it has a second parameter. What it adds to the row is
logged. Returning True stops the run, and a `Change` changes that row's member."""

_log = logging.getLogger("jaxpg")


class Change:
    """A callback's answer: new values for the member of its row, from the next iteration on.

    Each name must be in the setting `adjustable`. These two are the same:
    `Change(entropy_coef=0, env_params={"wind": 2})` and `Change({"entropy_coef": 0, "env_params.wind": 2})`.
    """

    def __init__(self, numbers: Values | None = None, /, **more: Value) -> None:
        self.numbers: dict[str, Value] = dotted({**(numbers or {}), **more})

    def __repr__(self) -> str:
        return f"Change({self.numbers})"


class Answers(NamedTuple):
    """Those of every process's callbacks."""

    stop: bool
    changes: dict[str, list[float]]
    """For each adjustable number, its new value in each member, or −∞ where it stays."""
    refusal: InputError | None
    """Of a change that cannot be made. It stops the run, and nothing changes."""


def check_callbacks(config: Config, callbacks: Sequence[Callback]) -> None:
    """Refuse a new run whose `adjustable` numbers no process has a callback to change."""
    if config.adjustable and not largest(len(callbacks))[0]:
        raise InputError(
            f"adjustable has no effect without a callback to change {', '.join(config.adjustable)}; "
            "pass one to jaxpg.train, or leave it out"
        )


def ask(callbacks: Sequence[Callback], rows: list[Row], session: Session) -> Answers:
    """Only True and a `Change` count, not whatever else a logger's function happens to return."""
    population, names = session.population, session.population.config.adjustable
    want_policies = [takes_two(callback) for callback in callbacks]
    # Every process takes part in fetching them.
    policy_of = session.policies() if largest(any(want_policies))[0] else None
    stop, refusal, values = False, None, np.full((len(names), population.size), -math.inf)
    for row in rows:
        for callback, wants_policy in zip(callbacks, want_policies, strict=True):
            given = dict(row)
            answer = callback(given, *[policy_of(row["member"])] if policy_of and wants_policy else [])  # type: ignore[arg-type]
            row |= _additions(row, given)
            stop |= answer is True or answer is np.True_
            for name, value in answer.numbers.items() if isinstance(answer, Change) else ():
                try:
                    number = _checked(name, value, population)
                except InputError as error:
                    refusal = refusal or error
                else:
                    values[names.index(name), row["member"]] = number
    stopped, refused, *agreed = largest(stop, refusal is not None, *values.ravel())
    if refused:
        return Answers(True, {}, refusal or InputError("another process's callback asked for a bad change"))
    changes = dict(zip(names, np.reshape(agreed, values.shape).tolist(), strict=True))
    return Answers(bool(stopped), changes, None)


def _additions(row: Row, changed: Row) -> Row:
    """The new entries of `changed` that a log can hold."""
    added = {}
    for name, value in changed.items():
        if name not in row:
            value = value.item() if getattr(value, "size", 0) == 1 and hasattr(value, "item") else value
            if isinstance(name, str) and isinstance(value, int | float | str | None):
                added[name] = value
            else:
                _warn_once(
                    f"warning: a callback's {name!r} is not logged: a row holds numbers and text, by name"
                )
    return finite_or_none(added)


_warn_once = functools.cache(_log.warning)


def _checked(name: str, value: object, population: Population) -> float:
    if name not in population.config.adjustable:
        raise InputError(f"a callback changed {name}, which is not in the setting adjustable")
    number = kind_of_number(name, "changed")(name, value)
    if name.startswith(PARAM_PREFIX):
        is_whole = population.trainer.vector.shared[name.removeprefix(PARAM_PREFIX)].dtype.kind == "i"
        if is_whole and number % 1:
            raise InputError(
                f"a callback set {name} to {value}, but its default is an integer; make that a float"
            )
    return number
