"""The process of one trial. It reads its request from the folder that it is given, and writes its result."""

import math
import pickle
import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np

from jaxpg.config.settings import Config, with_intervals
from jaxpg.errors import InputError, RunError
from jaxpg.runs.configure import configure
from jaxpg.runs.launch import train
from jaxpg.store.logs import Row
from jaxpg.store.rivals import with_teacher
from jaxpg.timing import paths
from jaxpg.timing.trials import SOUND, Trial
from jaxpg.training.build import make_trainer

_PROBED_ITERATIONS = 3
_MOST_CHECKED_STEPS = 2**17
# Rounding the inputs of products moves a gradient by up to a few per cent, where it flips a ReLU.
_TOLERANCES = {"highest": 0.002, "float32": 0.05, "bfloat16": 0.15}


def measure(config: Config, path: paths.Path, seconds: float, out: Path | None) -> Trial:
    """Time `config`, which has the settings of `path`, and check its gradient."""
    trial = _timed(config, path, seconds, out)
    try:
        error = gradient_error(config)
    except NotImplementedError:
        reason = "the algorithm has no loss whose gradient could be checked"
        return trial._replace(status=SOUND if config.backend == "plain" else "unchecked", reason=reason)
    trial = trial._replace(gradient_error=error if error < math.inf else None)
    is_exact = config.precision == "float32" and jax.default_backend() == "cpu"
    if error <= _TOLERANCES["highest" if is_exact else config.precision]:
        return trial
    return trial._replace(status="disagrees", reason=f"its gradient is {error:.1%} off the plain path's")


def gradient_error(config: Config) -> float:
    """The largest distance of a layer's gradient from the plain path's in true float32, over its length."""
    config = with_teacher(config.replace(init_from=""))
    if config.batch_size > _MOST_CHECKED_STEPS:  # the gradient takes the whole batch at once
        fewer_envs = max(1, _MOST_CHECKED_STEPS // config.rollout_length)
        config = config.replace(num_envs=fewer_envs, minibatches=config.minibatches and 1)
    trainer, plain = make_trainer(config), make_trainer(config.replace(backend="plain", precision="highest"))
    state, random = trainer.init(jax.random.key(config.seed)), np.random.default_rng(0)

    def shaken(leaf: jax.Array) -> jax.Array:
        """A fresh network's zeros and tiny heads would hide a fault."""
        return leaf + np.float32(0.3 * random.normal(size=leaf.shape) / math.sqrt(max(leaf.shape, default=1)))

    try:
        state, rollout, _ = trainer.collect(state._replace(params=jax.tree.map(shaken, state.params)))
    finally:
        trainer.close()
    state, batch = trainer.estimate(state, rollout)
    ours, theirs = (jax.tree.leaves(jax.device_get(each.gradient(state, batch))) for each in (trainer, plain))
    lengths = np.array([np.linalg.norm(leaf) for leaf in theirs])
    distances = np.array([np.linalg.norm(one - other) for one, other in zip(ours, theirs, strict=True)])
    # A bias's gradient may cancel to nearly nothing, while its rounding does not.
    return float(np.max(distances / np.maximum(lengths, 0.05 * lengths.max() + 1e-30)))


def _timed(config: Config, path: paths.Path, seconds: float, out: Path | None) -> Trial:
    """A few iterations show how many fit in the time. Those then log and evaluate as often as the run."""
    config = with_intervals(config).replace(wandb=False)
    reached: dict[int, float] = {}

    def note_time(row: Row) -> bool:
        reached.setdefault(row["step"], time.perf_counter())
        elapsed = time.perf_counter() - min(reached.values())
        return len(reached) > _PROBED_ITERATIONS and elapsed > seconds / 10

    least = config.pbt_every + 2 * config.batch_size
    probe = config.replace(log_every=1, total_steps=max(config.total_steps, least))
    cold = train(probe, out / "probe" if out else False, callbacks=[note_time])
    rate = np.ptp(list(reached)) / (np.ptp(list(reached.values())) or 1)
    warm = train(config.replace(total_steps=max(int(rate * seconds), least)), out / "run" if out else False)
    speed, compile_seconds = warm["steps_per_second"], cold["compile_seconds"]
    return Trial(path, SOUND, None, speed, compile_seconds, _peak_memory(), devices=warm["devices"])


def _peak_memory() -> int:
    of_devices = [device.memory_stats() for device in jax.local_devices()]
    if peaks := [stats["peak_bytes_in_use"] for stats in of_devices if stats]:
        return max(peaks)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(folder: Path) -> None:
    config, path, seconds, saves = pickle.loads((folder / "request").read_bytes())
    try:
        configure(config := config.replace(**path.settings))
        trial = measure(config, path, seconds, folder if saves else None)
    except (InputError, RunError) as error:
        trial = Trial(path, "refused" if isinstance(error, InputError) else "failed", str(error))
    (folder / "result").write_bytes(pickle.dumps(trial))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
