"""Starting and resuming runs: what `jaxpg train` and `jaxpg resume` do."""

import contextlib
import datetime
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from jaxpg.config.checks import check_budget
from jaxpg.config.layout import with_possible_layout
from jaxpg.config.settings import RESUMABLE, Config, checked_settings
from jaxpg.errors import InputError, RunError
from jaxpg.runs import checkpoints, plots
from jaxpg.runs.arrays import Arrays
from jaxpg.runs.console import Console
from jaxpg.runs.folder import RunFolder
from jaxpg.runs.hosts import is_primary, largest
from jaxpg.runs.loop import Callback, Loop
from jaxpg.runs.manifest import check_spaces, describe_spaces
from jaxpg.runs.pacing import with_intervals
from jaxpg.runs.placement import describe_devices, place
from jaxpg.runs.policies import check_unchanged, starting_arrays
from jaxpg.runs.session import Session
from jaxpg.runs.signals import deferred_signals
from jaxpg.runs.summary import run_summary
from jaxpg.training.keys import Stream
from jaxpg.training.population import Population
from jaxpg.training.trainer import Trainer, make_trainer

_log = logging.getLogger("jaxpg")


def train(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    env: Any = None,
    network: Any = None,
    optimizer: Any = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Train into the run folder `out`, and return its summary with the `folder` added.

    Each callback gets every logged row, and stops the run by returning True. `env`, `network`
    and `optimizer` are as in `make_trainer`. Raises `InputError` before anything compiles,
    `RunError` if the run fails, and `KeyboardInterrupt` once a signalled run is saved.
    """
    check_budget(config)
    if out is None and jax.process_count() > 1:
        raise InputError("several processes need out, a folder that all of them can reach")
    folder = RunFolder(_fresh_path(config) if out is None else out)
    folder.check_free()
    if config.init_from:
        config = config.replace(init_from=os.path.abspath(config.init_from))
    own = {"env": env, "network": network, "optimizer": optimizer}
    trainer = make_trainer(with_intervals(config), **own)
    population, start = _population(trainer), starting_arrays(trainer, network)
    largest(0)  # every process has seen the folder free before one fills it
    with folder.locked() if is_primary() else contextlib.nullcontext():
        if is_primary():
            folder.check_free()
            given = [name for name, part in own.items() if part is not None]
            with _writing(folder):
                folder.create(population.config, describe_spaces(trainer.setup.agent) | {"own": given})
        return _run(population, folder, None, start, callbacks, progress)


def resume(
    path: str | os.PathLike[str],
    *,
    callbacks: Sequence[Callback] = (),
    env: Any = None,
    network: Any = None,
    optimizer: Any = None,
    progress: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Go on from the newest whole checkpoint, as `train` would have.

    `changes` may set `total_steps`, the layout, and how the run logs, evaluates and saves.
    """
    folder = RunFolder.open(path)
    own = {"env": env, "network": network, "optimizer": optimizer}
    folder.require_own(**own)
    config = _resumed_config(folder.config(), changes)
    with folder.locked() if is_primary() else contextlib.nullcontext():
        saved = checkpoints.read_newest(folder.checkpoints)
        if saved:
            check_unchanged(folder, saved, config)
            if saved.step > config.budget and config.total_steps < folder.config().total_steps:
                raise InputError(
                    f"total_steps is {config.total_steps}, but {folder.path} has taken {saved.step} already"
                )
            if (
                saved.step >= config.budget
                and (summary := folder.summary())
                and summary["steps"] == saved.step
            ):
                Console(progress and is_primary()).say(
                    f"{folder.path} is finished; a higher --total-steps extends it"
                )
                return summary | {"folder": str(folder.path)}
        trainer = make_trainer(with_intervals(config), **own)
        check_spaces(folder, trainer.setup.agent.obs_spec, trainer.setup.agent.action_space)
        population, start = _population(trainer), {} if saved else starting_arrays(trainer, network)
        largest(0)  # every process has read the folder before one changes it
        if is_primary():
            with _writing(folder):
                checkpoints.set_aside_after(folder.checkpoints, saved.step if saved else -1)
                folder.write_config(population.config)
        return _run(population, folder, saved, start, callbacks, progress)


def _resumed_config(stored: Config, changes: dict[str, Any]) -> Config:
    if fixed := sorted(checked_settings(changes).keys() - set(RESUMABLE)):
        raise InputError(
            f"{fixed[0]} cannot change on resume; to train on with other settings, use init_from"
        )
    possible = with_possible_layout(stored, jax.device_count(), jax.process_count())
    if possible != stored:
        _log.warning(
            "warning: the run's %s device(s) are not to be had here, so rounding may differ", stored.devices
        )
    config = possible.replace(**changes)
    check_budget(config)
    return config


def _population(trainer: Trainer) -> Population:
    return Population(trainer, place(trainer))


def _run(
    population: Population,
    folder: RunFolder,
    saved: checkpoints.Checkpoint | None,
    start: Arrays,
    callbacks: Sequence[Callback],
    progress: bool,
) -> dict[str, Any]:
    config, console = population.config, Console(progress and is_primary())
    with deferred_signals() as signals, _writing(folder):
        console.say(describe_devices(population.layout))
        members = f" for each of {config.num_members} members" if config.num_members > 1 else ""
        resuming = f", from step {saved.step:,}" if saved else ""
        console.say(
            f"{config.algo} on {config.env}, {config.budget:,} steps{members}{resuming}, in {folder.path}"
        )
        session = Session(population)
        if saved or start:
            session.restore(saved.arrays if saved else session.arrays() | start)
        loop = Loop(session, folder, saved, console)
        loop.run(callbacks, signals)
        summary = run_summary(
            session, loop, session.evaluate(Stream.FINAL_EVALUATION, config.eval_episodes).mean(1)
        )
        if all(member["failed"] for member in summary["members"]):
            raise RunError(summary["members"][0]["failure"])
        if is_primary():
            folder.write_summary(summary)
            console.results(summary)
            plots.plot([folder.path], folder.path / "curve.png")
    return summary | {"folder": str(folder.path)}


@contextlib.contextmanager
def _writing(folder: RunFolder) -> Any:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"cannot write to {folder.path}: {error.strerror or error}") from error


def _fresh_path(config: Config) -> Path:
    stem = re.sub(r"[^\w-]+", "-", f"{config.env}-{config.algo}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
