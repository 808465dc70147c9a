"""Gymnasium's tasks: speed beside Stable-Baselines3 and SBX, and the scores of the presets.

`speed` times PPO, and `sac` SAC. Both want an idle machine.
Every side's first iteration, in which it compiles, is left out.
`scores` keeps its runs in `--out`, and goes on from what is there.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from benchmarks.workloads import HOST_WORKLOADS, Workload
from jaxpg.store.folder import RunFolder

PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "bare": "the environments alone"}
SAC_PEERS = {"sbx-sac": "SBX", "sbx-sac-without-bins": "SBX, with nothing in place of the bins"}
SCORED = ("LunarLander-v3", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
SAC = Workload("gym/HalfCheetah-v5", num_envs=4, rollout_length=32, minibatches=1, steps=8192)
FIRST_SEED = 1000
"""The presets were tuned on seeds below 100."""

Sides = dict[str, Callable[[], float]]


def jaxpg_rate(workload: Workload, cache: dict[str, str], **settings: object) -> float:
    """With its rows and checkpoints. The peers evaluate nothing, so it does not either."""
    quiet = {"eval_every": 0, "eval_episodes": 1, "log_every": workload.batch_size}
    return _logged_rate(harness.run_jaxpg(workload.settings() | quiet | settings, cache)["rows"])


def speed(workload: Workload, rounds: int) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(harness.empty_cache())
        sides = {
            "jaxpg": lambda: jaxpg_rate(workload, cache),
            "jaxpg on one core": lambda: jaxpg_rate(workload, cache, env_workers=1),
        }
        return _in_turn(workload, sides | _peers(workload, PEERS, stack), rounds)


def sac_speed(rounds: int) -> dict[str, list[float]]:
    """jaxpg's defaults, and SBX at the same work. jaxpg's rate has its rows and checkpoints."""
    settings = {"env": SAC.env, "algo": "sac", "total_steps": SAC.steps, "log_every": 2 * SAC.batch_size}
    settings |= {"eval_every": 0, "eval_episodes": 1, "env_workers": 1}
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(harness.empty_cache())
        ours = {"jaxpg": lambda: _logged_rate(harness.run_jaxpg(settings, cache)["rows"])}
        return _in_turn(SAC, ours | _peers(SAC, SAC_PEERS, stack), rounds)


def _peers(workload: Workload, labels: dict[str, str], stack: contextlib.ExitStack) -> Sides:
    sides: Sides = {}
    for name, label in labels.items():
        run = stack.enter_context(harness.peer(name, workload, module="benchmarks.host_peers"))
        sides[label] = lambda run=run: run()["steps_per_second"]
    return sides


def _in_turn(workload: Workload, sides: Sides, rounds: int) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, rate in sides.items():
            rates[name].append(rate())
            print(f"{workload.env}, {name}: {rates[name][-1]:,.0f} steps/s", file=sys.stderr)
    return rates


def _logged_rate(rows: list[dict[str, float]]) -> float:
    return (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def speed_rows(env: str, rates: dict[str, list[float]]) -> list[tuple[str, ...]]:
    def ratio(side: str) -> str:
        return harness.median_and_range([a / b for a, b in zip(rates["jaxpg"], rates[side], strict=True)])

    return [
        (env, side, f"{statistics.median(each):,.0f}", "" if side == "jaxpg" else ratio(side))
        for side, each in rates.items()
    ]


def score(task: str, seed: int, out: Path) -> float:
    folder = RunFolder(out / f"{task}-{seed}")
    new = ["train", "--env", f"gym/{task}", "--seed", str(seed), "--out"]
    if not folder.has_ended():
        words = ["resume"] if folder.holds_run() else new
        subprocess.run(
            [sys.executable, "-m", "jaxpg", *words, folder.path], check=True, stdout=subprocess.DEVNULL
        )
    return folder.summary()["members"][0]["eval_return"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("what", choices=("speed", "sac", "scores"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="+", choices=SCORED, default=SCORED, help="to score")
    parser.add_argument("--out", type=Path, default=Path("results/host"))
    args = parser.parse_args()
    if args.what != "scores":
        if args.what == "sac":
            rows = speed_rows(SAC.env, sac_speed(args.rounds))
        else:
            rows = [row for one in HOST_WORKLOADS for row in speed_rows(one.env, speed(one, args.rounds))]
        harness.print_table(("task", "side", "steps/s", "jaxpg's ratio to it (range)"), rows)
        return
    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    scores = {task: [score(task, seed, args.out) for seed in seeds] for task in args.tasks}
    harness.print_table(
        ("task", "mean", "each seed"),
        [
            (task, f"{statistics.fmean(x):,.0f}", "; ".join(f"{v:,.0f}" for v in x))
            for task, x in scores.items()
        ],
    )


if __name__ == "__main__":
    main()
