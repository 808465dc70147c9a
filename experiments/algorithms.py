"""How fast does each algorithm learn CartPole and Pendulum with its preset, by steps and by seconds?

The seeds of one algorithm train together as a population. The seconds are the whole population's,
without compiling. The run folders are kept, under --runs.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import common
import drawing

import jaxpg

ENVS = ("CartPole-v1", "Pendulum-v1")
ALGORITHMS = {"ppo": "PPO", "reinforce": "REINFORCE", "trpo": "TRPO", "a2c": "A2C"}


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, "algorithms")
    parser.add_argument("--seeds", type=common.count(), default=4, help="seeds of each algorithm")
    parser.add_argument(
        "--total-steps", type=common.count(), help="steps of each seed, in place of the preset's"
    )
    parser.add_argument("--envs", nargs="+", default=ENVS, help="the environments")
    parser.add_argument(
        "--algos", nargs="+", default=list(ALGORITHMS), choices=ALGORITHMS, help="the algorithms"
    )
    parser.add_argument("--runs", type=Path, default="results", help="where a new folder of runs goes")
    args = parser.parse_args(argv)

    def own_budgets(algo: str) -> dict[str, dict[str, int]]:
        """A study would give them all the same."""
        return {
            env: {"total_steps": args.total_steps or jaxpg.preset(env, algo).total_steps} for env in args.envs
        }

    study = {
        "envs": args.envs,
        "variants": {ALGORITHMS[algo]: {"algo": algo, "envs": own_budgets(algo)} for algo in args.algos},
        "num_seeds": args.seeds,
        "eval_every": 0,
    }
    jaxpg.configure(jaxpg.preset(args.envs[0], args.algos[0]).replace(num_seeds=args.seeds))
    args.runs.mkdir(parents=True, exist_ok=True)
    runs = Path(tempfile.mkdtemp(prefix="algorithms-", dir=args.runs))

    figure, grid = drawing.panels(len(args.envs), 2, (8.4, 2.9 * len(args.envs) + 0.45))
    rows = []
    for (env, name), summary in common.trained(study, runs).items():
        first = 2 * args.envs.index(env)
        for axes, x, x_name in (
            (grid[first], "step", "environment steps"),
            (grid[first + 1], "seconds", f"seconds for {args.seeds} seeds"),
        ):
            drawing.curve(axes, *common.training_returns(summary, x), name, drawing.METHODS.index(name))
            axes.set(xlabel=x_name, ylabel="episode return", title=env)
            axes.set_xscale("log")  # the budgets differ by orders of magnitude
        scores = summary["settings"][0]
        rows.append(
            {"env": env, "algorithm": name, "steps": summary["steps"], "seconds": summary["seconds"]}
            | {
                "final evaluation": scores["iqm"],
                "low": scores["low"],
                "high": scores["high"],
                "failed": scores["failed"],
            }
        )
    drawing.legend(figure, drawing.CAPTION)
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    try:
        main()
    except jaxpg.InputError as error:
        common.parser(__doc__, "algorithms").exit(2, f"error: {error}\n")
