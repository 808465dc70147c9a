"""The policies that a run takes from run folders: a game's opponents, its stored pool, and a teacher."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp

from jaxpg.algorithms.settings import Teacher, names_a_run
from jaxpg.config.results import PAST, RANDOM, is_run
from jaxpg.config.settings import Config
from jaxpg.envs.vector import VectorEnv
from jaxpg.errors import InputError
from jaxpg.store.arrays import filled
from jaxpg.store.checkpoints import read_newest
from jaxpg.store.folder import RunFolder
from jaxpg.store.members import deployed_checkpoint, preferred_member
from jaxpg.store.policies import check_fit, load_policy, member_arrays
from jaxpg.training.policy import Policy
from jaxpg.training.pool import Pool

_TEACHER = "teacher"


def load_rivals(opponents: Sequence[str], game: VectorEnv, run: RunFolder | None = None) -> dict[str, Policy]:
    """The last policy of each of `opponents` that is a run folder. If they are those of `run`, its copies."""
    rivals = {}
    for index, name in enumerate(opponents):
        if is_run(name):
            try:
                rival = RunFolder.open(_place_of(run, index, name) if run else name)
                check_fit(rival, game.obs_spec, game.env.action_space)
                rivals[name] = load_policy(rival.path, (preferred_member(rival) or (0, ""))[0])
            except InputError as error:
                message = f"an opponent is {RANDOM}, {PAST} or a run of the same game: {error}"
                raise InputError(message) from error
    return rivals


def with_teacher(config: Config, run: RunFolder | None = None) -> Config:
    """`config`, with the policy of a teacher that is a run folder. If it is that of `run`, its copy."""
    if not names_a_run(config.teacher):
        return config
    kept = run and run.path / _TEACHER
    try:
        folder = RunFolder.open(kept if kept and kept.exists() else config.teacher)
        policy = load_policy(folder.path, checkpoint=deployed_checkpoint(folder))
    except InputError as error:
        raise InputError(f"a teacher is a run folder, or module:name of a function: {error}") from error
    return config.replace(teacher=Teacher.of(config.teacher, policy))


def keep_policies(run: RunFolder) -> None:
    """Copy the opponents and the teacher into `run`. Their own folders may move, go, or train on."""
    config = run.config()
    for index, name in enumerate(config.eval_opponents):
        if is_run(name) and (source := _place_of(run, index, name)) != _copy_in(run, index):
            _copy_policy(source, _copy_in(run, index), run)
    if names_a_run(config.teacher) and not (run.path / _TEACHER).exists():
        _copy_policy(Path(config.teacher), run.path / _TEACHER, run)


def _copy_policy(source: Path, kept: Path, run: RunFolder) -> None:
    newest, partial = read_newest(RunFolder.open(source).checkpoints), kept.with_suffix(".partial")
    files = [*source.glob(f"checkpoints/{newest.step}/**/*")] if newest else []
    files += [source / file for file in ("jaxpg.json", "config.toml", "summary.json")]
    with run.writing():
        for stale in (kept, partial):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir(parents=True)
        for file in filter(Path.is_file, files):
            (copy := partial / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        partial.rename(kept)


def _place_of(run: RunFolder, index: int, name: str) -> Path:
    """The run's copy. Format 2 kept none: then it is `name`, or where that has moved along with the run."""
    parts, above = Path(name).parts, run.path.resolve().parents
    moved = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)) for folder in above)
    places = (place for place in (_copy_in(run, index), Path(name), *moved) if RunFolder(place).holds_run())
    return next((place for place in places if place.resolve() != run.path.resolve()), Path(name))


def _copy_in(run: RunFolder, index: int) -> Path:
    return run.path / "opponents" / str(index)


def stored_pool(folder: RunFolder, member: int, checkpoint: str | int, policy: Policy) -> Pool:
    """The past policies of the member whose `policy` it is."""
    size = folder.config().opponent_pool
    shapes = jax.eval_shape(lambda: Pool.empty(size, policy.params, policy.obs_moments))
    stored = filled("state.pool", shapes, member_arrays(folder, member, checkpoint)[0])
    return jax.tree.map(lambda leaf: jnp.asarray(leaf[0]), stored)
