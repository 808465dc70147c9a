"""Starting and resuming runs: what `jaxpg train` and `jaxpg resume` do."""

import contextlib
import datetime
import itertools
import logging
import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import jax

from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.settings import GIVEN_AS_A_CLASS
from jaxpg.config.checks import check_budget, check_without_folder
from jaxpg.config.results import is_run
from jaxpg.config.settings import RESUMABLE, Config, with_absolute_paths, with_intervals
from jaxpg.envs.registry import Built, EnvSource
from jaxpg.errors import InputError, RunError, describe
from jaxpg.learning.optimizer import Optimizer
from jaxpg.math.counter import StepCount
from jaxpg.networks.custom import NetworkSource
from jaxpg.process.hosts import barrier, failing_together, has_peers, is_primary
from jaxpg.process.signals import stopping_together
from jaxpg.runs.console import Console
from jaxpg.runs.execution import draw_curve, execute
from jaxpg.runs.hooks.callbacks import Callback, check_callbacks
from jaxpg.runs.placement import check_joined, place
from jaxpg.runs.records import check_trackers
from jaxpg.store import checkpoints, layouts
from jaxpg.store.earlier import fitting_episodes, is_of_first_release
from jaxpg.store.folder import RunFolder, Summary
from jaxpg.store.manifest import DEMONSTRATIONS, code_of, demonstrations_digest, describe_run
from jaxpg.store.output import local_path
from jaxpg.store.policies import (
    as_trained,
    check_fit,
    check_unchanged,
    starting_arrays,
    starting_env,
    with_source,
)
from jaxpg.store.rivals import keep_policies, load_rivals, with_teacher
from jaxpg.store.sources import check_unedited, describe_sources
from jaxpg.store.trust import check_others_trusted, remember
from jaxpg.training.algorithms import resolve
from jaxpg.training.build import make_trainer
from jaxpg.training.population import Population
from jaxpg.training.trainer import Trainer
from jaxpg.types import Value, Values

_log = logging.getLogger("jaxpg")
_RUNS = Path("runs")


@contextlib.contextmanager
def _on_the_devices() -> Iterator[None]:
    """Memory that ran out after all, or a process that died, fails the run like any other cause."""
    check_joined()
    try:
        with stopping_together(), failing_together():
            yield
    except jax.errors.JaxRuntimeError as error:
        what = "a device or another process" if has_peers() else "a device"
        raise RunError(f"{what} failed: {describe(error)[:300]}") from error


@_on_the_devices()
def train(
    config: Config,
    out: str | os.PathLike[str] | Literal[False] | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    env: EnvSource = None,
    network: NetworkSource | None = None,
    optimizer: Optimizer | None = None,
    algorithm: type[Learner] | str | None = None,
    progress: bool = False,
    heading: str = "",
) -> Summary:
    """Train into the run folder `out`, and return its summary with the `folder` added.

    Raises `InputError` before anything compiles, `RunError` if the run fails, and `KeyboardInterrupt`
    once a signalled run is saved.

    Args:
        config: The run's settings.
        out: Its folder; a new one under `runs/` unless given. With False nothing is written,
            and the summary's `folder` is None.
        callbacks: Each gets every row as a dictionary, and as a second argument, if it takes one, that
            member's current `Policy`. What it adds to the row is logged. It stops the run by returning True,
            and changes its `adjustable` numbers by returning a `Change`.
        env: Your own, as in `make_trainer`; so are the next three.
        network: Your own.
        optimizer: Your own.
        algorithm: Your own.
        progress: Print what the command line prints.
        heading: Internal: a further line for the start of that.

    Returns:
        The content of `summary.json`: `steps`, `seconds`, `steps_per_second`, `compile_seconds`, `versions`,
            `devices`, and `finished`, which is false if a callback stopped the run. Each of its `members` has
            a `seed`, swept `settings`, `failed`, `failure`, `eval_return` and any other `eval_` entries;
            `best_step`, `best_eval_return` and `best_score` for its best policy; `random_return`,
            `beats_random` and `suggestions`; and any adjusted `env_params`. `settings` has a line for each
            combination of a sweep, with its `members`, `failed`, `mean`, `iqm`, `low`, `high` and `best`.
            `chosen` names the `member` that stands for a sweep, and the `reason`. Population-based training
            adds the `winners`, and each member's `lineage`.
    """
    config = resolve(config, algorithm)[0]
    check_budget(config)
    _check_destination(config, out)
    check_callbacks(config, callbacks)
    for opponent in filter(is_run, config.eval_opponents):
        local_path(opponent)
    config = with_teacher(with_absolute_paths(with_source(config)))
    trainer = make_trainer(
        with_intervals(config), starting_env(config, env, algorithm), network, optimizer, algorithm=algorithm
    )
    check_budget(trainer.config)  # a vector environment may have set num_envs
    population, start = _population(trainer), starting_arrays(trainer, network)
    remember(config, env)
    if out is False:
        return execute(population, None, None, start, callbacks, progress, heading)
    folder = _fresh_folder(config) if out is None else RunFolder(out)
    barrier()  # every process has seen the folder free before one fills it
    with folder.locked() if is_primary() else contextlib.nullcontext():
        if is_primary():
            folder.check_free()
            folder.create(trainer.config, describe_run(trainer) | _layout_entry(population))
            keep_policies(folder)
        return execute(population, folder, None, start, callbacks, progress, heading)


@_on_the_devices()
def resume(
    path: str | os.PathLike[str],
    *,
    callbacks: Sequence[Callback] = (),
    env: EnvSource = None,
    network: NetworkSource | None = None,
    optimizer: Optimizer | None = None,
    algorithm: type[Learner] | str | None = None,
    progress: bool = False,
    allow_edits: bool = False,
    **changes: Value,
) -> Summary:
    """Go on from the newest whole checkpoint, as `train` would have.

    Args:
        path: The run's folder.
        callbacks: As in `train`; so is `progress`.
        env: The run's own, if it was given one as an object; so are the next three.
        network: The run's own.
        optimizer: The run's own.
        algorithm: The run's own.
        allow_edits: Go on although the code of one of those four was edited since.
        **changes: Of `total_steps`, the layout, and how the run logs, evaluates and saves.
    """
    folder = RunFolder.open(path)
    own = {"env": env, "network": network, "optimizer": optimizer, "algorithm": algorithm}
    folder.require_own(**own)
    stored = folder.config()  # a caller who repeats one of its names only vouches for that
    check_others_trusted(folder.path, stored.settings(), changes)
    if algorithm is not None and resolve(stored, algorithm)[0].algo == stored.algo != GIVEN_AS_A_CLASS:
        own["algorithm"] = None
    if isinstance(env, str) and env == stored.env and "env" not in folder.own_parts():
        own["env"] = env = None
    for name, part in own.items():
        if part is not None and name not in folder.own_parts():
            raise InputError(f"{name} cannot change on resume: {folder.path} was trained without {name}=")
    checkpoints.check_path(folder.checkpoints)
    with folder.locked() if is_primary() else contextlib.nullcontext():
        asked, config = _resumed_configs(folder, dict(changes))
        saved, rows = _starting_point(folder, config)
        if saved and (summary := _summary_if_finished(folder, saved, config)):
            if is_primary() and not folder.curve.exists():
                draw_curve(folder)
            _check_still_matter(folder, asked, changes)
            message = f"{folder.path} is finished; a higher --total-steps extends it"
            Console(progress and is_primary()).say(message)
            return summary | {"folder": str(folder.path)}
        check_trackers(config)
        if saved and not allow_edits:  # without a checkpoint, nothing is left of the earlier code
            check_unedited(folder, **code_of(config, own))
        if saved and folder.manifest().get(DEMONSTRATIONS) != demonstrations_digest(config):
            raise InputError(
                f"{config.demonstrations} is gone, or is not the file that {folder.path} began with"
            )
        if "teacher" in changes:  # it may be an object
            config = config.replace(teacher=changes["teacher"])
        config = with_teacher(config, folder)
        built = Built(as_trained(folder, env, {}, resuming=True), env)
        trainer = make_trainer(with_intervals(config), built, network, optimizer, algorithm=algorithm)
        check_fit(folder, trainer.setup.agent.obs_spec, trainer.setup.agent.action_space)
        if saved and is_of_first_release(folder):
            saved.arrays.update(fitting_episodes(trainer, saved.arrays))
        population, start = _population(trainer, folder), {} if saved else starting_arrays(trainer, network)
        remember(config, env)
        barrier()  # every process has read the folder before one changes it
        if is_primary():
            with folder.writing():
                checkpoints.clear_after(folder.checkpoints, saved.step if saved else -1)
            if not changes.keys() & layouts.AUTOMATIC.keys():
                _warn_of_a_new_layout(folder, population)
            folder.upgrade(_layout_entry(population) | describe_sources(**code_of(config, own)))
            folder.write_config(trainer.config.replace(**layouts.layout_of(asked)))
            folder.replace_rows(rows)
            keep_policies(folder)
        del rows
        return execute(population, folder, saved, start, callbacks, progress)


def _check_destination(config: Config, out: str | os.PathLike[str] | Literal[False] | None) -> None:
    check_trackers(config)
    if out is False:
        check_without_folder(config)
        return
    if out is None and jax.process_count() > 1:
        raise InputError("several processes need out, a folder that all of them can reach")
    if out is not None:
        RunFolder(out).check_free()
    checkpoints.check_path(RunFolder(_RUNS if out is None else out).checkpoints)


def _resumed_configs(folder: RunFolder, changes: Values) -> tuple[Config, Config]:
    changes = {name: value for name, value in folder.checked_changes(changes).items() if name in RESUMABLE}
    machine = _platform(), jax.device_count(), jax.process_count()
    asked, config = layouts.resumed_configs(folder, changes, *machine)
    check_budget(config)
    return asked, config


def _platform() -> str:
    return jax.local_devices()[0].platform


def _layout_entry(population: Population) -> dict[str, Values]:
    return {layouts.ENTRY: {"platform": _platform(), **population.layout._asdict()}}


def _warn_of_a_new_layout(folder: RunFolder, population: Population) -> None:
    old, new = layouts.recorded_layout(folder), population.layout._asdict()
    if any(old[name] not in ("auto", value) for name, value in new.items()):
        message = "warning: this run had %s, and here has %s, so rounding differs"
        _log.warning(message, layouts.in_words(old), layouts.in_words(new))


def _check_still_matter(folder: RunFolder, config: Config, changes: Collection[str]) -> None:
    """A finished run refuses what would change its records. A script may still name its machine."""
    stored, moot = folder.config(), ("total_steps", "backend", "env_workers", *layouts.AUTOMATIC)
    if idle := [n for n in changes if n not in moot and getattr(config, n) != getattr(stored, n)]:
        raise InputError(
            f"{folder.path} is finished, so {', '.join(idle)} would change nothing; "
            "a higher --total-steps extends it"
        )


def _starting_point(folder: RunFolder, config: Config) -> tuple[checkpoints.Checkpoint | None, list[bytes]]:
    """The checkpoint to go on from, and the log's lines up to it. None if the run never saved."""
    saved = checkpoints.read_newest(folder.checkpoints)
    if saved is None:
        if folder.has_saved():
            settings = shlex.quote(str(folder.path / "config.toml"))
            raise InputError(
                f"the checkpoints of {folder.path} are gone, and starting again would erase its results.\n"
                f"To repeat it in a new folder: jaxpg train --config {settings}"
            )
        return None, []
    check_unchanged(folder, saved, config)
    steps = StepCount(saved.arrays["state.steps.high"], saved.arrays["state.steps.low"]).total()
    return saved, folder.rows_up_to(steps.tolist(), saved.notes["rows"]) if is_primary() else []


def _summary_if_finished(folder: RunFolder, saved: checkpoints.Checkpoint, config: Config) -> Summary | None:
    if saved.step > config.budget and config.total_steps < folder.config().total_steps:
        raise InputError(
            f"total_steps is {config.total_steps}, but {folder.path} has taken {saved.step} already"
        )
    summary = folder.summary()
    if summary is None and folder.has_ended() and is_primary():
        _log.warning("warning: %s is damaged, and will be written again", folder.path / "summary.json")
    return summary if summary and summary.get("steps") == saved.step >= config.budget else None


def _population(trainer: Trainer, folder: RunFolder | None = None) -> Population:
    barrier()  # one process may have taken far longer to build the environment
    rivals = load_rivals(trainer.config.eval_opponents, trainer.vector, folder)
    return Population(trainer, *place(trainer), rivals)


def _fresh_folder(config: Config) -> RunFolder:
    """Made at once, so that runs started in the same second each get their own."""
    stem = re.sub(r"[^\w-]+", "-", f"{config.env}-{config.algo}-{datetime.datetime.now():%Y%m%d-%H%M%S}")
    path, numbers = _RUNS / stem, itertools.count(2)
    while True:
        try:
            path.mkdir(parents=True)
        except OSError:
            if os.path.isdir(path):
                path = _RUNS / f"{stem}-{next(numbers)}"
                continue
        return RunFolder(path)  # its lock reports a folder that could not be made
