"""A run of ten tiny iterations, and ways to stop it and to compare it with another."""

import copy
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxpg
from jaxpg.config.files import to_toml
from jaxpg.runs import execution, launch
from jaxpg.store import checkpoints
from jaxpg.store.checkpoints import read_newest
from jaxpg.store.folder import RunFolder
from jaxpg.training.population import Population

ROOT = Path(__file__).parents[2]
BATCH = 32
TINY = jaxpg.Config(
    env="tests.data.walk:Walk",
    num_envs=4,
    rollout_length=8,
    epochs=2,
    minibatches=2,
    hidden_sizes=(8,),
    learning_rate=0.02,
    normalize_obs=True,
    total_steps=10 * BATCH,
    log_every=BATCH,
    eval_every=3 * BATCH,
    checkpoint_every=4 * BATCH,
    periodic_episodes=8,
    eval_episodes=16,
)
SHARDED = TINY.replace(devices=2, shard="envs", schedule="constant")

_NOT_COMPILED = TINY.settings().keys() & {
    *("seed", "total_steps", "log_every", "eval_every", "eval_episodes", "checkpoint_every"),
    *("keep_checkpoints", "init_from", "tensorboard", "wandb", "devices", "shard", "group_size"),
}
_populations = {}


@pytest.fixture(scope="module")
def quick():
    """Trace each program once for all tests, and draw no curve. Together those are most of a tiny run."""

    def shared_population(trainer, layout, *rest):
        fresh = Population(trainer, layout, *rest)
        key = (
            layout,
            *sorted(fresh.widths[0]),
            to_toml(trainer.config.replace(**{name: getattr(TINY, name) for name in _NOT_COMPILED})),
        )
        shared = copy.copy(_populations.setdefault(key, fresh))
        shared.config, shared.trainer = fresh.config, fresh.trainer
        return shared

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "Population", shared_population)
        patch.setattr(execution, "draw_curve", lambda folder: None)
        yield


def stop_at(step):
    return lambda row: row["step"] >= step


def rows(path):
    """Timings aside."""
    return [{name: row[name] for name in row if name != "seconds"} for row in RunFolder(path).rows()]


def newest(path):
    return read_newest(Path(path, "checkpoints"))


def bits(path, prefix=""):
    return {name: a.tobytes() for name, a in newest(path).arrays.items() if name.startswith(prefix)}


def assert_same_run(path, reference):
    assert rows(path) == rows(reference)
    assert bits(path) == bits(reference)
    assert RunFolder(path).summary()["members"] == RunFolder(reference).summary()["members"]


def copy_with(source, path, **changes):
    """A copy of a stored run, as if it had been trained with `changes`."""
    run = RunFolder(shutil.copytree(source, path))
    run.write_config(config := run.config().replace(**changes))
    for step in checkpoints.saved_steps(run.checkpoints):  # each repeats the config
        notes, store = checkpoints._open(run.checkpoints, step)
        del notes["checksum"]
        notes["config"] = to_toml(config)
        notes["checksum"] = checkpoints._checksum(checkpoints._chunks(store), notes)
        (run.checkpoints / str(step) / "notes" / "metadata").write_text(json.dumps(notes))
    return run.path


def config_file(folder, config):
    (path := folder / "settings.toml").write_text(to_toml(config), encoding="utf-8")
    return path


def start(*args, devices=2, env=None, **options):
    """Python in a new process."""
    flags = re.sub(r"device_count=\d+", f"device_count={devices}", os.environ["XLA_FLAGS"])
    variables = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options
    return subprocess.Popen([sys.executable, *map(str, args)], cwd=ROOT, env=variables, **options)


def wait_until(condition, *processes):
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()
        time.sleep(0.02)
