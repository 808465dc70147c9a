"""From what a study file asks for, and what its folder has already, to the runs of the study."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jaxpg.config.checks import check_budget
from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import MAX_MEMBERS, OPTION_PREFIX
from jaxpg.config.settings import Config
from jaxpg.errors import InputError
from jaxpg.store.folder import RunFolder
from jaxpg.studies.file import Pair, Request, located
from jaxpg.studies.folder import Plan, Run, StudyFolder
from jaxpg.studies.sameness import INCIDENTAL, differences, flat_settings, stored_settings

_LONGEST_NAME = 48  # letters, of up to four bytes each, where a file system allows 255 bytes
_ONLY_FROM_THE_FILE = (
    "env",
    "algo",
    "init_from",
    "eval_opponents",
    "eval_tasks",
    "teacher",
    "demonstrations",
)
"""The index may be someone else's, so it never decides what is imported or read."""
Point = tuple[float, ...]
Axes = list[list[float]]


def make_plan(
    requests: Mapping[Pair, Request],
    study: StudyFolder,
    is_claimed: Callable[[Run], bool] = lambda run: False,
) -> Plan:
    """The stored plan, brought up to date with `requests`. It writes nothing.

    A run that has begun always stays, and is an error if the file now asks for other settings. A preset,
    a default or a shared budget that has changed since does not count: the study keeps its own.
    One that has not begun stays only while all of it is wanted as it was planned.
    """
    if RunFolder(study.path).holds_run():
        raise InputError(f"{study.path} holds a single run; choose another folder for the study")
    seeds = {pair: range(r.config.seed, r.config.seed + r.config.num_seeds) for pair, r in requests.items()}
    stored = study.plan().runs
    begun = {run.name for run in stored if study.folder_of(run).holds_run() or is_claimed(run)}

    def still_wanted(run: Run) -> bool:
        # The defaults of the user's own algorithm may have been edited.
        return bool(begun and ":" not in run.config.algo) and all(
            pair in requests and not _edits(run, pair, requests[pair]) and set(run.seeds) <= set(seeds[pair])
            for pair in run.pairs
        )

    runs = _follow_renames([run for run in stored if run.name in begun or still_wanted(run)], requests)
    _check_unedited(runs, requests, study)
    runs = [_following_the_file(run, requests) for run in runs]
    # The folder of a run that was dropped holds no results, so its name is free again.
    dropped = {run.name for run in stored} - {run.name for run in runs}
    for config, pairs in populations(list(_missing(runs, _as_planned(runs, requests), seeds))):
        taken = {run.name.casefold() for run in runs}  # some file systems do not tell A from a
        name = next(
            name
            for name in _folder_names(pairs)
            if name.casefold() not in taken and (name in dropped or not (study.path / name).exists())
        )
        runs.append(Run(name, config, pairs, tuple(requests[pair].choices for pair in pairs)))
    return Plan(seeds, runs)


def _edits(run: Run, pair: Pair, request: Request) -> list[str]:
    """How `request` differs from what `run` trains for `pair`, in what the file names or once named."""
    before = run.choices[run.pairs.index(pair)]
    named = {*before.named, *request.choices.named, *_ONLY_FROM_THE_FILE}
    if ":" in request.config.env:
        named.add("env_options")
    if before.preset not in (None, request.choices.preset):
        named.update(SETTINGS)
    old, new = (
        {name: value for name, value in stored_settings(config).items() if name.partition(".")[0] in named}
        for config in (run.config_of(pair), request.config)
    )
    return differences(old, new)


def _follow_renames(runs: list[Run], requests: Mapping[Pair, Request]) -> list[Run]:
    """Give a new name the runs of one that has left the file, if it has the same settings."""
    holder = {pair: run for run in runs for pair in run.pairs}
    gone = [pair for pair in holder if pair not in requests]
    renamed = {}
    for new in (pair for pair in requests if pair not in holder):
        if old := next((pair for pair in gone if not _edits(holder[pair], pair, requests[new])), None):
            gone.remove(old)
            renamed[old] = new
    return [run._replace(pairs=tuple(renamed.get(pair, pair) for pair in run.pairs)) for run in runs]


def _check_unedited(runs: list[Run], requests: Mapping[Pair, Request], study: StudyFolder) -> None:
    for run in runs:
        folder = study.folder_of(run)
        for pair in (pair for pair in run.pairs if pair in requests):
            if edits := _edits(run, pair, requests[pair]):
                raise InputError(
                    f"{pair} began with other settings than it has now: {', '.join(edits[:3])}.\n"
                    f"Give it those again, rename the variant, choose another --out, or delete {folder.path}"
                )
        if folder.holds_run() and requests.keys() & run.pairs:
            study.check_unchanged(run)


def _following_the_file(run: Run, requests: Mapping[Pair, Request]) -> Run:
    """The incidental settings follow the file, so that a study can go on on another machine."""
    current = next((requests[pair].config for pair in run.pairs if pair in requests), run.config)
    choices = [
        requests[pair].choices if pair in requests else before
        for pair, before in zip(run.pairs, run.choices, strict=True)
    ]
    config = run.config.replace(**{name: getattr(current, name) for name in INCIDENTAL})
    return run._replace(config=config, choices=tuple(choices))


def _as_planned(runs: list[Run], requests: Mapping[Pair, Request]) -> dict[Pair, Config]:
    """The settings for further seeds of each pair, and for the pairs that are new.

    Where the others on its environment all keep an earlier default or budget, a new pair gets that too.
    """
    planned = {pair: run.config_of(pair) for run in runs for pair in run.pairs if pair in requests}
    new = {}
    for pair, request in requests.items():
        if pair in planned:
            continue
        kept = {}
        for name in request.config.settings().keys() - {*request.choices.named, "seed", "num_seeds"}:
            then_and_now = [
                (getattr(config, name), getattr(requests[other].config, name))
                for other, config in planned.items()
                if other.env == pair.env and name not in requests[other].choices.named
            ]
            for then, now in then_and_now[:1]:
                if then != now == getattr(request.config, name) and len(set(map(repr, then_and_now))) == 1:
                    kept[name] = then
        new[pair] = request.config.replace(**kept)
        with located(str(pair)):
            check_budget(new[pair])
    return {pair: (planned | new)[pair] for pair in requests}


def _missing(
    runs: list[Run], configs: Mapping[Pair, Config], seeds: Mapping[Pair, range]
) -> Iterator[tuple[Pair, Config]]:
    """For each stretch of a pair's seeds that no run has, the settings that train it."""
    for pair, config in configs.items():
        planned = {seed for run in runs if pair in run.pairs for seed in run.seeds}
        for is_planned, stretch in itertools.groupby(seeds[pair], planned.__contains__):
            if not is_planned:
                first, *rest = stretch
                yield pair, config.replace(seed=first, num_seeds=1 + len(rest))


def _folder_names(pairs: tuple[Pair, ...]) -> Iterator[str]:
    """ENV/VARIANT, then ENV/VARIANT-2 and so on. No name can lead out of the study, or hide its folder."""

    def plain(name: str) -> str:
        return re.sub(r"[^\w-]+", "-", name).strip("-") or "unnamed"

    variants = "+".join(plain(pair.variant) for pair in pairs)
    stem = f"{plain(pairs[0].env)[:_LONGEST_NAME]}/{variants[:_LONGEST_NAME]}"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def populations(wanted: Sequence[tuple[Pair, Config]]) -> Iterator[tuple[Config, tuple[Pair, ...]]]:
    """The settings of runs that train all of `wanted` and nothing else, each with its pairs in order."""
    alike = defaultdict(list)
    for pair, config in wanted:
        traced = _traced_numbers(config)
        program = sorted((n, None if n in traced else value) for n, value in flat_settings(config).items())
        alike[repr((pair.env, config.seed, config.num_seeds, program))].append((pair, config))
    for group in alike.values():
        names = list(_traced_numbers(group[0][1]))
        left = [(tuple(_traced_numbers(config)[n] for n in names), pair, config) for pair, config in group]
        while left:
            first = left[0][2]
            axes = grid_among([point for point, _, _ in left], MAX_MEMBERS // first.num_seeds)
            pairs = []
            for point in itertools.product(*axes):
                pairs.append(left.pop([entry[0] for entry in left].index(point))[1])
            sweep: dict[str, Any] = {n: axis for n, axis in zip(names, axes, strict=True) if len(axis) > 1}
            yield (first.replace(sweep=sweep) if sweep else first), tuple(pairs)


def grid_among(points: Sequence[Point], most: int) -> Axes:
    """The axes of a grid of at `most` so many `points`, grown from the first until no other value fits."""
    available, axes = set(points), [[value] for value in points[0]]
    for point in points:
        for index, value in enumerate(point):
            if value not in axes[index]:
                wider = [*axes[:index], [*axes[index], value], *axes[index + 1 :]]
                grid = list(itertools.product(*wider))
                if len(grid) <= most and available.issuperset(grid):
                    axes = wider
    return axes


def _traced_numbers(config: Config) -> dict[str, float]:
    """Those in which it may differ from others of its population. One with its own sweep stays by itself."""
    return {
        name: value
        for name, value in flat_settings(config).items()
        if (name in SETTINGS and SETTINGS[name].traced)
        or (name.startswith(OPTION_PREFIX) and isinstance(value, float))
        if not config.sweep and name not in config.moving_numbers
    }
