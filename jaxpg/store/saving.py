"""A state from the user's own loop, as a run folder."""

import contextlib
import os
from pathlib import Path

import jax
import numpy as np

from jaxpg.config.files import to_toml
from jaxpg.config.numbers import PARAM_PREFIX, as_written
from jaxpg.config.settings import Config, with_absolute_paths, with_intervals
from jaxpg.errors import InputError
from jaxpg.learning.hyper import TRACED
from jaxpg.process.hosts import is_primary
from jaxpg.store import layouts
from jaxpg.store.arrays import named, without_key_types
from jaxpg.store.checkpoints import Checkpoint, CheckpointWriter, check_path
from jaxpg.store.folder import RunFolder
from jaxpg.store.manifest import describe_run
from jaxpg.store.rivals import keep_policies
from jaxpg.store.trust import remember
from jaxpg.training.state import TrainState
from jaxpg.training.trainer import Trainer
from jaxpg.types import Value, Values


def save(trainer: Trainer, state: TrainState, out: str | os.PathLike[str]) -> Path:
    """Write one agent as a run folder, which loads, evaluates, exports and resumes like any other.

    Args:
        trainer: The one that `state` came from.
        state: Of one agent; under `vmap`, take one out first. Its `hyper` become the run's settings.
        out: A folder that holds no run yet.

    Returns:
        The folder's path.
    """
    if not is_primary():
        raise InputError("only process 0 can save a run; call save where jax.process_index() is 0")
    if np.ndim(state.iteration):
        raise InputError(
            "state holds several agents; save each, as jax.tree.map(lambda leaf: leaf[i], state)"
        )
    config, folder = with_intervals(_config_of(trainer, state)), RunFolder(out)
    folder.check_free()
    check_path(folder.checkpoints)
    arrays = named("state", jax.tree.map(lambda leaf: np.asarray(leaf)[None], without_key_types(state)))
    notes = {"rows": 0, "window_logged": True, "seconds": 0.0, "config": to_toml(config)}
    with folder.locked():
        folder.check_free()
        folder.create(config, describe_run(trainer) | {layouts.ENTRY: {}})
        keep_policies(folder)
        with contextlib.closing(CheckpointWriter(folder.checkpoints, config.keep_checkpoints)) as writer:
            writer.save(Checkpoint(int(state.steps.total()), arrays, notes))
    remember(config, trainer.given.env)
    return folder.path


def _config_of(trainer: Trainer, state: TrainState) -> Config:
    """That of one member, with the numbers that the state really has."""

    def changed(ours: Values, usual: Values) -> dict[str, float]:
        values = {name: np.float32(value) for name, value in ours.items() if value is not None}
        return {name: as_written(value) for name, value in values.items() if value != usual[name]}

    hyper, usual = state.hyper._asdict(), trainer.hyper._asdict()
    options = changed(hyper.pop("algo_options") or {}, usual["algo_options"])
    env_params = changed(hyper.pop("env_params") or {}, usual["env_params"])
    changes: dict[str, Value] = changed(hyper, usual) | {
        name: TRACED[name].off for name in TRACED if hyper[name] is None and usual[name] is not None
    }
    changes |= {
        "algo_options": trainer.config.algo_options | options,
        "schedules": trainer.config.schedules,
        "num_seeds": 1,
        "pbt_every": 0,
        # A sweep of one value: not every environment takes `env_params`, and the state has them traced.
        "sweep": {
            PARAM_PREFIX + name: [env_params.get(name, as_written(default))]
            for name, default in (usual["env_params"] or {}).items()
            if PARAM_PREFIX + name not in trainer.config.moving_numbers
        },
        "init_from": "",
    }
    return with_absolute_paths(trainer.config.replace(**changes))
