"""Running a study: check everything, then train each run that nobody has finished or claimed."""

import gc
import logging
import os
import traceback
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from filelock import AcquireReturnProxy

from jaxpg.config.settings import with_intervals
from jaxpg.errors import InputError, RunError, describe
from jaxpg.process.signals import Interrupted
from jaxpg.runs import launch
from jaxpg.runs.console import Console
from jaxpg.runs.placement import check_joined, place
from jaxpg.runs.records import check_trackers
from jaxpg.store import checkpoints
from jaxpg.store.output import check_links
from jaxpg.store.policies import starting_arrays, starting_env
from jaxpg.store.rivals import with_teacher
from jaxpg.store.sources import accept_edits, edited
from jaxpg.studies.file import Pair, Request, expand, located, read_study
from jaxpg.studies.folder import Plan, Run, StudyFolder, default_folder
from jaxpg.studies.planning import make_plan
from jaxpg.studies.sameness import INCIDENTAL
from jaxpg.training.build import make_trainer
from jaxpg.types import Values

_log = logging.getLogger("jaxpg")


def study(
    file: str | os.PathLike[str] | Values,
    out: str | os.PathLike[str] | None = None,
    *,
    retry: bool = False,
    allow_edits: bool = False,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """Train every variant of a study on each of its environments, less what is finished already.

    Raises `InputError` before the first run, and `KeyboardInterrupt` once a signalled run is saved.
    A run that fails is logged as a warning, and the others go on.

    Args:
        file: The study's TOML file, or its content as a dictionary.
        out: The study's folder; `runs/NAME` for the file `NAME.toml` unless given.
        retry: Try the runs that failed in an earlier call again.
        allow_edits: Go on although the code of a run that has begun was edited since.
        progress: Print what the command line prints.

    Returns:
        A dictionary for each seed: its `env` and `variant`, its run's `folder`, whether that has
        `finished`, and its entry among the `members` of that run's summary. Under population-based
        training, that is the entry of the seed's winner.
    """
    if not isinstance(file, Mapping):
        requests, out = read_study(Path(file)), default_folder(Path(file)) if out is None else out
    elif out is None:
        raise InputError("a study that is given as a dictionary needs out, its folder")
    else:
        requests = expand(file)
    return run_study(requests, StudyFolder(out), retry, progress, allow_edits)


def run_study(
    requests: Mapping[Pair, Request],
    folder: StudyFolder,
    retry: bool = False,
    progress: bool = False,
    allow_edits: bool = False,
) -> list[dict[str, Any]]:
    """`study`, from the settings of each pair."""
    plan = make_plan(requests, folder)
    outdated = edited_runs(plan, folder, allow_edits)
    check_runs(plan, folder)
    for run in outdated:
        with folder.folder_of(run).locked():
            accept_edits(folder.folder_of(run))
    with folder.planning():  # anew, since another process may have got on while this one checked
        plan = _stored_plan(requests, folder, retry)
    runs, console = plan.wanted(), Console(progress)
    console.say(f"{folder.path}: {tally(runs, folder)}")
    tried: list[Run] = []
    while claimed := _claim_next([run for run in runs if run not in tried], folder):
        run, claim = claimed
        tried.append(run)
        with claim:
            console.say(f"\nRun {runs.index(run) + 1} of {len(runs)}: {describe_pairs(run)}")
            _train(run, folder, progress)
        _release_programs()
    if tried:
        console.say(f"\n{folder.path}: {tally(runs, folder)}")
    for run in runs:
        if run not in tried and (cause := folder.failure(run)):
            _log.warning("warning: %s failed earlier, and is skipped: %s", describe_pairs(run), cause)
    return _results(plan, folder)


def edited_runs(plan: Plan, folder: StudyFolder, allowed: bool) -> list[Run]:
    """Those whose code was edited after they began. Unless that is `allowed`, they are an error."""
    begun = [run for run in plan.wanted() if folder.folder_of(run).holds_run()]
    outdated = [run for run in begun if edited(folder.folder_of(run))]
    if outdated and not allowed:
        first = folder.folder_of(outdated[0])
        raise InputError(
            f"{', '.join(edited(first))} was edited after {first.path} began, so the study's scores "
            "would not compare.\nUndo the edit, choose another --out, or, if it changes none of the runs "
            "so far, add --allow-edits (in Python, allow_edits=True)"
        )
    return outdated


def check_runs(plan: Plan, folder: StudyFolder) -> None:
    """Build each unfinished run without compiling it, to find mistakes that only its environment shows."""
    check_joined()
    if jax.process_count() > 1:
        raise InputError("a study cannot spread one run over several hosts; start each process on its own")
    for run in plan.wanted():
        config, stored = run.starting_config(), folder.folder_of(run)
        if not folder.summary(run):
            check_links(stored.path, folder.path)
            with located(describe_pairs(run)):
                checkpoints.check_path(stored.checkpoints)
                check_trackers(config)
                trainer = make_trainer(with_intervals(with_teacher(config)), starting_env(config, None))
                place(trainer)
                if not stored.holds_run():
                    starting_arrays(trainer, None)


def describe_pairs(run: Run) -> str:
    return f"{' + '.join(pair.variant for pair in run.pairs)} on {run.pairs[0].env}"


def state_of(run: Run, folder: StudyFolder) -> str:
    if folder.summary(run):
        return "finished"
    if folder.failure(run):
        return "failed"
    return "begun" if folder.folder_of(run).holds_run() else "waiting"


def tally(runs: list[Run], folder: StudyFolder) -> str:
    """Such as `6 runs: 4 finished, 2 waiting`."""
    states = Counter(state_of(run, folder) for run in runs)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"{len(runs)} run{'s' * (len(runs) != 1)}: {counts}"


def _stored_plan(requests: Mapping[Pair, Request], folder: StudyFolder, retry: bool) -> Plan:
    before, plan = folder.plan(), make_plan(requests, folder, folder.is_claimed)
    for run in plan.wanted():
        if retry or not before.has(run):
            folder.forget_failure(run)
    folder.write_plan(plan)
    return plan


def _claim_next(runs: list[Run], folder: StudyFolder) -> tuple[Run, AcquireReturnProxy] | None:
    """The first of `runs` that is still to do and is nobody else's, with the claim on it."""
    with folder.planning():
        plan = folder.plan()  # a process that was started with an edited file may have dropped some
        for run in runs:
            # No other process can claim it meanwhile, so once it is free its state is final.
            free = plan.has(run) and not folder.is_claimed(run)
            if free and state_of(run, folder) in ("waiting", "begun") and (claim := folder.claim(run)):
                return run, claim
    return None


def _train(run: Run, folder: StudyFolder, progress: bool) -> None:
    """Start the run or go on with it. If it fails, note why."""
    config, stored = run.config, folder.folder_of(run)
    try:
        if stored.holds_run():
            layout = {name: value for name in INCIDENTAL if (value := getattr(config, name)) != "auto"}
            # The user's own file names the env and the algorithm, which vouches for them.
            launch.resume(stored.path, env=config.env, algorithm=config.algo, progress=progress, **layout)
        else:
            launch.train(run.starting_config(), stored.path, progress=progress)
    except Interrupted as stop:
        message = f"Stopped, with {stored.path} saved. The same command goes on from here."
        raise Interrupted(stop.number, message) from None
    except Exception as error:  # a bug in one variant's own code must not cost the others their night
        ours = isinstance(error, InputError | RunError)
        cause = " ".join(str(error).splitlines()) if ours else describe(error)
        _log.warning("warning: %s failed, and the study goes on: %s", describe_pairs(run), cause)
        folder.note_failure(run, cause if ours else f"{cause}\n\n{traceback.format_exc()}")


def _release_programs() -> None:
    """JAX keeps what it has compiled, and a long study would run out of memory."""
    jax.clear_caches()
    gc.collect()


def _results(plan: Plan, folder: StudyFolder) -> list[dict[str, Any]]:
    stored = folder.plan()  # another process may have given the folder of a waiting run to an edited one
    outcomes = {
        run.name: (folder.summary(run), folder.failure(run)) if stored.has(run) else (None, None)
        for run in plan.wanted()
    }
    results = []
    for seat in plan.winning_seats({name: summary for name, (summary, _) in outcomes.items()}):
        summary, failure = outcomes[seat.run.name]
        entry = {"member": seat.member, "seed": seat.seed, "failed": bool(failure), "failure": failure}
        results.append(
            seat.pair._asdict()
            | {"folder": str(folder.folder_of(seat.run).path), "finished": bool(summary)}
            | (summary["members"][seat.member] if summary else entry | {"eval_return": None})
        )
    return results
