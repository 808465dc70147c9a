"""How many mazes does it take to solve new ones, and does it help to replay the instructive ones?

PPO trains on the first n levels of the example's maze, and is scored on those and on unseen ones.
The score is the share of mazes solved. With the most levels, prioritised level replay stands beside it.
"""

import runpy
from pathlib import Path
from typing import Any

import common
import drawing
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxpg

EXAMPLES = Path(__file__).parents[1] / "examples"
LEVELS, UNSEEN = "env_params.levels", "eval/unseen/return"
SETTINGS: dict[str, Any] = {
    "num_envs": 128,
    "rollout_length": 32,
    "minibatches": 4,
    "epochs": 2,
    "learning_rate": 3e-3,
    "gamma": 0.97,
    "eval_sample": True,
    "eval_every": 0,
    "periodic_episodes": 256,
    "eval_episodes": 1024,
    "eval_tasks": {"unseen": {"env_params": {"first_level": 10**6, "levels": 10**6}}},
}


def scores(summary: dict[str, Any], name: str, seeds: int) -> np.ndarray:
    """`[seed, number of levels]`."""
    return np.reshape([member[name] for member in summary["members"]], (-1, seeds)).T


def row(sampling: str, levels: int, trained: np.ndarray, unseen: np.ndarray) -> dict[str, Any]:
    columns = {"training": trained, "unseen": unseen, "gap": trained - unseen}
    means = {name: each.mean() for name, each in columns.items()}
    errors = {f"{name}'s standard error": stats.sem(each) for name, each in columns.items()}
    return {"sampling": sampling, "levels": levels} | means | errors


def draw(levels: list[int], trained: np.ndarray, unseen: np.ndarray, replayed: np.ndarray) -> Figure:
    figure, (gap, sampling) = drawing.panels(1, 2, (7.6, 3.6))
    drawing.curve(gap, levels, trained, "PPO, on its training levels", colour=4)
    drawing.curve(gap, levels, unseen, "PPO, on unseen levels")
    gap.set(xscale="log", xlabel="training levels", ylabel="share of mazes solved", ylim=(0, 1.02))
    for place, (each, colour) in enumerate([(unseen[:, -1], "C0"), (replayed, "0.2")]):
        sampling.plot(place + np.linspace(-0.15, 0.15, len(each)), each, "o", color=colour)
    sampling.set_xticks([0, 1], ["uniform", "level replay"])
    sampling.set(
        xlim=(-0.6, 1.6),
        ylabel="share of unseen mazes solved",
        title=f"{levels[-1]:,} levels; a dot is a seed",
    )
    drawing.legend(figure, drawing.CAPTION)
    return figure


def main() -> None:
    parser = common.parser(__doc__, "generalization")
    parser.add_argument("--levels", nargs="+", type=common.count(), default=[8, 64, 512, 4096])
    parser.add_argument("--seeds", type=common.count(2), default=8)
    parser.add_argument("--total-steps", type=common.count(), default=1_000_000)
    args = parser.parse_args()
    levels, seeds = sorted(args.levels), args.seeds
    config = jaxpg.Config(**SETTINGS, total_steps=args.total_steps, seed=common.FIRST_SEED, num_seeds=seeds)
    jaxpg.configure(config)
    maze = runpy.run_path(str(EXAMPLES / "maze.py"))["Maze"]
    replay = runpy.run_path(str(EXAMPLES / "level_replay.py"))["LevelReplay"]

    uniform = jaxpg.train(config.replace(sweep={LEVELS: levels}), False, env=maze)
    most = {"levels": levels[-1]}
    prioritised = jaxpg.train(
        config.replace(env_params=most, algo_options=most), False, env=maze, algorithm=replay
    )
    trained, unseen = (scores(uniform, name, seeds) for name in ("eval_return", UNSEEN))
    replayed = [scores(prioritised, name, seeds)[:, 0] for name in ("eval_return", UNSEEN)]
    rows = [row("uniform", count, trained[:, n], unseen[:, n]) for n, count in enumerate(levels)]
    rows.append(row("level replay", levels[-1], *replayed))
    common.report(draw(levels, trained, unseen, replayed[1]), rows, args.out)


if __name__ == "__main__":
    main()
