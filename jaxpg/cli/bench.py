"""Time a run on each path that this machine has, and name the fastest sound one.

It takes the flags of train. Each path trains for a few seconds in a process of its
own, and its gradient is checked against the plain path's. No run is kept.

A path is sound if each layer's gradient is within 0.2 % of that, or 5 % in an accelerator's rounded float32,
or 15 % in bfloat16. An algorithm without a loss is timed, but unchecked. The exit code is 1 if no path is
sound.
"""

import argparse
import json
import math
from pathlib import Path

from jaxpg.cli import train
from jaxpg.cli.options import given_hosts, given_settings
from jaxpg.config.checks import check_budget
from jaxpg.errors import InputError, RunError
from jaxpg.kinds import Real
from jaxpg.process.machine import likely_backend
from jaxpg.timing.paths import paths_for
from jaxpg.timing.trials import Trial, fastest, try_path

_HEADER = "path", "steps/s", "compile", "memory", "result"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--seconds", default=5, metavar="N", help="how long each path trains [5]")
    parser.add_argument(
        "--time-limit", default=600, metavar="N", help="seconds after which a path counts as hung [600]"
    )
    train.add_arguments(parser)
    parser.usage = "jaxpg bench --env ENV [--json] [the flags of train]"


def run(args: argparse.Namespace) -> int:
    seconds, limit = (Real(0, 10**6, "(]")(name, getattr(args, name)) for name in ("seconds", "time_limit"))
    if any(given_hosts(args)):
        raise InputError("bench times this machine alone; leave out the flags for several hosts")
    config = train.resolve(args)
    check_budget(config)
    # The trials write to the disk that the run would.
    place = next(filter(Path.is_dir, args.out.absolute().parents)) if args.out else None
    paths, trials = paths_for(config, likely_backend(), given_settings(args)), []
    width = max(len(path.name) for path in paths)
    for path in paths:
        trials.append(trial := try_path(config, path, seconds, limit, place, saves=args.out is not False))
        if trial.status == "refused" and path is paths[0]:  # what the plain path refuses, all do
            raise InputError(trial.reason)
        if not args.json:
            if path is paths[0]:
                _print_row(_HEADER, width)
            _print_row(_cells(trial), width)
    best = fastest(trials)
    if args.json:
        results = {"paths": [trial.as_json() for trial in trials], "fastest": best and best.as_json()}
        print(json.dumps(results))
    elif best:
        print(f"\nFastest sound path, on {', '.join(best.devices or ())}:\n{best.path.command()}")
    if not best:
        raise RunError("no path is sound")
    return 0


def _print_row(cells: tuple[str, ...], width: int) -> None:
    print(f"{cells[0]:<{width}}  {cells[1]:>13}  {cells[2]:>8}  {cells[3]:>9}  {cells[4]}", flush=True)


def _cells(trial: Trial) -> tuple[str, ...]:
    result = f"{trial.status}: {' '.join(trial.reason.split())}" if trial.reason else trial.status
    if trial.steps_per_second is None:
        return trial.path.name, "", "", "", result
    memory = f"{math.ceil((trial.memory_bytes or 0) / 1e6):,} MB"
    return trial.path.name, f"{trial.steps_per_second:,.0f}", f"{trial.compile_seconds:.1f} s", memory, result
