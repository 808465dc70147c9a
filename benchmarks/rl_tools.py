"""Steps a second of `jaxpg train` beside rl-tools, in alternating rounds on one core. Run nothing else.

The work is that of rl-tools' own PPO example on Pendulum, in float32: see `SETTINGS`. It needs Linux, a C++
compiler (`CXX`, or else `c++`) and the extra `rltools`, which brings the headers and OpenBLAS.

What still differs:

- jaxpg's time includes its statistics, its logs and ten evaluations of 32 episodes. rl-tools only trains.
  Neither time includes compiling or the final evaluation.
- At the time limit jaxpg bootstraps from the final observation. rl-tools sets that step's advantage to 0.
- jaxpg standardises the advantages once for each batch, and rl-tools in each minibatch.
- Both update the observations' moments in each iteration, which rl-tools' example does not ask for. rl-tools
  keeps them once for each network, and starts them with one more rollout, which is timed but not counted.
- rl-tools is built with `-ffast-math`, as its package builds it. It charges for the torque before clipping.
- The first weights, the random numbers and Adam's ε are each side's own.
"""

import argparse
import importlib.metadata
import json
import math
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import harness

SETTINGS: dict[str, Any] = {
    "env": "Pendulum-v1",
    "num_envs": 4,
    "rollout_length": 1024,
    "epochs": 2,
    "minibatches": 16,
    "hidden_sizes": [64, 64],
    "activation": "relu",
    "initial_std": 2.0,
    "gamma": 0.9,
    "gae_lambda": 0.95,
    "clip_eps": 0.2,
    "entropy_coef": 0.0,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "max_grad_norm": math.inf,
    "normalize_obs": True,
    "normalize_reward": False,
}
"""jaxpg's settings. The numbers among them are compiled into the peer."""

FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffast-math", "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS")
"""What the `rltools` package compiles with, where it finds OpenBLAS."""

_INSTALL = "install the extra: pip install -e '.[rltools]'"

Run = dict[str, float]


class NoPeer(Exception):
    """rl-tools cannot run here as it is meant to."""


def _installed(package: str, folder: str) -> Path:
    try:
        return Path(str(importlib.metadata.distribution(package).locate_file(folder)))
    except importlib.metadata.PackageNotFoundError:
        raise NoPeer(f"{package} is missing; {_INSTALL}") from None


def build(program: Path, flags: Sequence[str] = FLAGS) -> Path:
    """Compile the peer to `program`, which takes the steps and a seed as its arguments."""
    headers = _installed("rltools", "rltools/external/rl_tools/include")
    blas = _installed("scipy-openblas32", "scipy_openblas32/lib")
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which(compiler):
        raise NoPeer(f"there is no compiler {compiler}; install g++ or clang++, or name one in CXX")
    macros = [f"-DJAXPG_{name.upper()}={v}" for name, v in SETTINGS.items() if type(v) in (int, float)]
    source = Path(__file__).with_suffix(".cpp")
    linking = [f"-L{blas}", f"-Wl,-rpath,{blas}", "-lscipy_openblas"]
    if subprocess.run(
        [compiler, *flags, *macros, f"-I{headers}", source, *linking, "-o", program]
    ).returncode:
        raise NoPeer(f"{compiler} could not build {source}")
    return program


def run_peer(program: Path, steps: int, seed: int) -> Run:
    """Train the peer once, and refuse the result unless its hidden layers' products went through BLAS."""
    command = [program.absolute(), str(steps), str(seed)]
    output = subprocess.check_output(command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    run: Run = json.loads(output.splitlines()[-1])
    # Each of two networks sees a step once in the rollout, then in one forward and two backward products.
    products = 2 * (1 + 3 * SETTINGS["epochs"])
    if run["blas_multiplications"] < run["steps"] * products * math.prod(SETTINGS["hidden_sizes"]):
        raise NoPeer(f"rl-tools did not multiply with BLAS, and is several times slower without; {_INSTALL}")
    return run


def run_jaxpg(steps: int, seed: int, cache: dict[str, str]) -> Run:
    settings = SETTINGS | {"total_steps": steps, "seed": seed}
    summary = harness.run_jaxpg(settings, cache | {"JAX_PLATFORMS": "cpu"})
    return {
        "steps_per_second": summary["steps_per_second"],
        "eval_return": summary["members"][0]["eval_return"],
    }


def measure(steps: int, rounds: int) -> list[tuple[Run, Run]]:
    """Give jaxpg's run and the peer's for each round, which has a seed of its own."""
    with tempfile.TemporaryDirectory() as folder, harness.empty_cache() as cache:
        program = build(Path(folder, "rl_tools"))
        run_peer(program, 1, 0)  # a build without BLAS is refused before anything long starts
        return [(run_jaxpg(steps, seed, cache), run_peer(program, steps, seed)) for seed in range(rounds)]


def report(pairs: Sequence[tuple[Run, Run]]) -> None:
    sides = list(zip(*pairs, strict=True))
    columns = {
        "JAX": importlib.metadata.version("jax"),
        "jaxpg steps/s": f"{statistics.median(run['steps_per_second'] for run in sides[0]):,.0f}",
        "rl-tools steps/s": f"{statistics.median(run['steps_per_second'] for run in sides[1]):,.0f}",
        "ratio (range)": harness.median_and_range(
            [ours["steps_per_second"] / theirs["steps_per_second"] for ours, theirs in pairs]
        ),
        "jaxpg return": harness.median_and_range([run["eval_return"] for run in sides[0]], ".0f"),
        "rl-tools return": harness.median_and_range([run["eval_return"] for run in sides[1]], ".0f"),
    }
    harness.print_table(list(columns), [list(columns.values())])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--steps", type=int, default=2**21, help="of each run, rounded up to whole iterations"
    )
    args = parser.parse_args()
    if min(args.rounds, args.steps) < 1:
        parser.error("--rounds and --steps must be at least 1")
    if not hasattr(os, "sched_setaffinity"):
        parser.error("keeping both sides on one core needs Linux")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # both sides inherit it
    try:
        report(measure(args.steps, args.rounds))
    except NoPeer as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
