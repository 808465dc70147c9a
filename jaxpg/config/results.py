"""The names of an evaluation's results, a game's opponents, and the score that picks the best."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxpg.envs.settings import INFO_PREFIX
from jaxpg.errors import InputError

EVAL_PREFIX = "eval_"
EVAL_RETURN = "eval_return"
TASK_PREFIX = "eval/"
"""Before the name of one of `eval_tasks`."""
RANDOM, PAST = "random", "past"
RATES = ("win_rate", "draw_rate", "loss_rate")


class Criterion(NamedTuple):
    """An entry of an evaluation, and whether higher is better (1) or lower (−1)."""

    name: str
    sign: int
    limits: Mapping[str, float] = {}
    """The most that the means of other entries may be. A policy that keeps them beats any that does not."""


def prefix_of(task: str) -> str:
    """What the results of one of `eval_tasks` begin with. The run's own task is the empty name."""
    return f"{TASK_PREFIX}{task}/" if task else EVAL_PREFIX


def task_of(result: str) -> str:
    """The task that the entry `result` of an evaluation was played on."""
    return result.split("/")[1] if result.startswith(TASK_PREFIX) else ""


def evaluated(names: Iterable[str]) -> list[str]:
    """Those of a row's or a summary's entries that come from an evaluation."""
    return [name for name in names if name.startswith((EVAL_PREFIX, TASK_PREFIX))]


def held_out_returns(names: Iterable[str]) -> list[str]:
    """Those that are the return on one of `eval_tasks`."""
    return [name for name in names if task_of(name) and name == prefix_of(task_of(name)) + "return"]


def evaluated_name(setting: str, name: str, known: Sequence[str]) -> str:
    """The one of the `known` entries that `won`, `info/won`, `eval_info/won` or `test/return` means."""
    for spelt in (name, EVAL_PREFIX + INFO_PREFIX + name, EVAL_PREFIX + name, TASK_PREFIX + name):
        if spelt in known:
            return spelt
    raise InputError(
        f"{setting} is {name}, but evaluations have only {', '.join(known)}; log_info adds to them"
    )


def criterion_of(best_by: str, known: Sequence[str], setting: str = "best_by") -> Criterion:
    name = best_by.removeprefix("min:")
    return Criterion(evaluated_name(setting, name, known), 1 if name == best_by else -1)


def limited_results(cost_limits: Mapping[str, float]) -> dict[str, float]:
    """The limits by the names of the entries of an evaluation that they are on."""
    return {EVAL_PREFIX + INFO_PREFIX + name: limit for name, limit in cost_limits.items()}


def is_run(opponent: str) -> bool:
    return opponent not in (RANDOM, PAST)


def with_whole_paths(opponents: Sequence[str]) -> tuple[str, ...]:
    """`opponents`, with each run folder's path made absolute."""
    return tuple(os.path.abspath(name) if is_run(name) else name for name in opponents)


def prefixes(opponents: Sequence[str]) -> list[str]:
    """The prefix of each opponent's result names. The first is empty, so its return is `eval_return`."""
    return [f"{_label(name)}/" if index else "" for index, name in enumerate(opponents)]


def result_names(opponents: Sequence[str]) -> tuple[str, ...]:
    """What an evaluation has beside the first return, less the `eval_` before each."""
    return tuple(prefix + name for prefix in prefixes(opponents) for name in ("return", *RATES))[1:]


def check_opponents(opponents: Sequence[str], pool_size: int) -> None:
    if PAST in opponents and not pool_size:
        raise InputError(
            f"the opponent {PAST} needs opponent_pool, which keeps earlier policies; "
            "with opponent_share 0 they are only evaluated against"
        )
    if "" in opponents:
        raise InputError(f"an opponent is {RANDOM}, {PAST} or a run folder, and not empty text")
    labels = [_label(name) for name in opponents[1:]]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(
            f"two opponents are both called {twice[0]}, which names their results; rename a folder"
        )


def _label(opponent: str) -> str:
    return os.path.basename(os.path.abspath(opponent))
