"""Rebuild the score tables of docs/scores.md: `python -m benchmarks.scores [ROW ...]`.

Each table is a study under --out. Stop at any time, and the same command goes on from there.
"""

import argparse
import contextlib
import fnmatch
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxpg
from jaxpg.envs.player import Deal, random_player
from jaxpg.envs.wrappers.seats import seated
from jaxpg.store.folder import RunFolder
from jaxpg.studies.file import Pair, Request
from jaxpg.studies.folder import StudyFolder
from jaxpg.studies.running import run_study

FIRST_SEED = 1000
"""The presets were tuned on seeds below 100."""
RANDOM_EPISODES = 1024


class Row(NamedTuple):
    """A preset, with `changes`, on `seeds` seeds."""

    env: str
    seeds: int
    preset: str = "ppo"
    changes: Mapping[str, Any] = {}
    published: str = ""

    @property
    def name(self) -> str:
        return ".".join([self.env, self.preset, *(f"{name}={value}" for name, value in self.changes.items())])

    @property
    def pair(self) -> Pair:
        return Pair(self.env, self.name.removeprefix(f"{self.env}."))

    def config(self) -> jaxpg.Config:
        algo, _, variant = self.preset.partition("-")
        preset = jaxpg.preset(self.env, algo, variant or None)
        return preset.replace(seed=FIRST_SEED, num_seeds=self.seeds, devices=1, eval_every=0, **self.changes)


_OTHERS = (
    *("Catch-bsuite", "DeepSea-bsuite", "DiscountingChain-bsuite", "MemoryChain-bsuite"),
    *("SimpleBandit-bsuite", "UmbrellaChain-bsuite", "BernoulliBandit-misc", "FourRooms-misc"),
    *("FrozenLake-misc", "GaussianBandit-misc", "MetaMaze-misc", "PointRobot-misc", "Pong-misc"),
    *("Reacher-misc", "Snake-misc", "Swimmer-misc", "Seaquest-MinAtar"),
)

TABLES = {
    "classic": [
        Row("CartPole-v1", 16, published="500 (RL Zoo, PPO)"),
        Row("Acrobot-v1", 5, published="-73.5 (RL Zoo, PPO)"),
        Row("MountainCar-v0", 5, published="-107.3 (RL Zoo, TRPO)"),
        Row("MountainCarContinuous-v0", 5, published="92.5 (RL Zoo, TRPO)"),
        Row("Pendulum-v1", 5, published="-163.0 (RL Zoo, A2C)"),
    ],
    "algorithms": [
        Row("CartPole-v1", 8, "reinforce"),
        Row("CartPole-v1", 8, "a2c", published="500 (RL Zoo)"),
        Row("CartPole-v1", 8, "trpo", published="500 (RL Zoo)"),
        Row("Pendulum-v1", 3, "reinforce"),
        Row("Pendulum-v1", 3, "a2c", published="-163.0 (RL Zoo)"),
        Row("Pendulum-v1", 3, "trpo", published="-174.6 (RL Zoo)"),
    ],
    "minatar": [
        Row("Breakout-MinAtar", 8, published="28 (gymnax), 40 (PureJaxRL), 70.7 (PQN)"),
        Row("Asterix-MinAtar", 3, published="15 (gymnax), 71 (PQN)"),
        Row("Freeway-MinAtar", 3, published="58 (gymnax), 65.1 (PQN)"),
        Row("SpaceInvaders-MinAtar", 3, published="131 (gymnax), 170 (PureJaxRL), 154.7 (PQN)"),
    ],
    "accelerator": [
        Row("CartPole-v1", 1, "ppo-accelerator"),
        Row("Pendulum-v1", 5, "ppo-accelerator"),
        Row("Breakout-MinAtar", 1, "ppo-accelerator"),
    ],
    "others": [Row(env, 1) for env in _OTHERS],
    "ablations": [
        Row("MountainCar-v0", 5, changes={"noise_correlation": 0.0}),
        Row("MountainCarContinuous-v0", 5, changes={"noise_correlation": 0.0}),
        Row("MountainCar-v0", 5, changes={"stagger_starts": False}),
        Row("Pendulum-v1", 5, "ppo-accelerator", changes={"stagger_starts": False}),
        Row("Pendulum-v1", 3, "a2c", changes={"activation": "tanh", "layer_norm": False}),
    ],
}  # fmt: skip


def mean_and_error(samples: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The mean, and its standard error."""
    values = np.asarray(samples, float)
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def score_text(seeds: Sequence[float]) -> str:
    """The mean, with its standard error over the seeds. One seed says nothing of how training varies."""
    mean = float(np.mean(seeds))
    numbers = mean_and_error(seeds) if len(seeds) > 1 else (mean,)
    return " ± ".join(f"{number:.{2 if abs(mean) < 10 else 1}f}" for number in numbers)


def measure(rows: Sequence[Row], out: Path, against_random: bool) -> list[dict[str, str]]:
    """The cells of `rows`, whose study in `out` is started, continued or just read."""
    requests = {row.pair: Request(row.config()) for row in rows}
    with contextlib.redirect_stdout(sys.stderr):  # the standard output is for the tables
        results = run_study(requests, StudyFolder(out), progress=True)
    return [
        _cells(row, [seed for seed in results if (seed["env"], seed["variant"]) == row.pair], against_random)
        for row in rows
    ]


def _cells(row: Row, seeds: Sequence[dict[str, Any]], against_random: bool) -> dict[str, str]:
    for seed in seeds:
        if seed["eval_return"] is None:
            raise jaxpg.RunError(f"{row.name} has no score: {seed['failure'] or 'another process has it'}")
    config, scores, first = row.config(), [seed["eval_return"] for seed in seeds], seeds[0]
    summary = RunFolder(first["folder"]).summary()
    cells = {
        "Environment": row.env,
        "Preset": ", ".join([row.preset, *(f"{name} = {value}" for name, value in row.changes.items())]),
        "Seeds": str(row.seeds),
        "Score": score_text(scores),
        "Worst seed": f"{min(scores):.1f}" if row.seeds > 1 else "",
        "Actions": "sampled" if config.eval_sample else "greedy",
        "Steps": f"{summary['steps'] / 1e6:.2f}M",
        "Seconds": f"{summary['seconds'] / len(summary['members']):.1f}",
        "Published": row.published,
    }
    if against_random:  # with one seed, this judges that policy by its episodes
        samples = scores if row.seeds > 1 else jaxpg.evaluate(first["folder"], first["member"])
        mean, error = mean_and_error(samples)
        chance, chance_error = mean_and_error(
            np.asarray(random_returns(jaxpg.make_env(row.env), jax.random.key(FIRST_SEED), RANDOM_EPISODES))
        )
        cells["Random"] = score_text([chance])
        cells["Beats it"] = "yes" if mean - chance > 2 * (error + chance_error) else "no"
    return cells


def random_returns(env: jaxpg.Environment, key: jax.Array, episodes: int) -> jax.Array:
    """The returns of that many episodes of uniformly random legal actions."""
    return jax.jit(random_player(seated(env)).finish)(Deal(key, jax.numpy.arange(episodes))).mean_returns


def markdown(rows: Sequence[dict[str, str]]) -> str:
    """A table of the columns that have anything in them."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def select(patterns: Sequence[str]) -> dict[str, list[Row]]:
    """By table, the rows whose table, environment or name matches one of `patterns`."""

    def matches(table: str, row: Row, pattern: str) -> bool:
        return bool(fnmatch.filter([table, row.env, row.name], pattern))

    for pattern in patterns:
        if not any(matches(table, row, pattern) for table, rows in TABLES.items() for row in rows):
            raise jaxpg.InputError(f"no row matches '{pattern}'; --list names them")
    chosen = {
        table: [row for row in rows if any(matches(table, row, pattern) for pattern in patterns)]
        for table, rows in TABLES.items()
    }
    return {table: rows for table, rows in chosen.items() if rows}


def report(chosen: Mapping[str, Sequence[Row]], out: Path, again: bool = False) -> str:
    """Train whatever `chosen` still lacks, and give its tables."""
    sections = []
    for table, rows in chosen.items():
        if again:
            _delete_runs(rows, StudyFolder(out / table))
        measured = measure(rows, out / table, against_random=table == "others")
        sections.append(f"## {table}\n\n{markdown(measured)}\n")
    return "\n".join(sections)


def _delete_runs(rows: Sequence[Row], study: StudyFolder) -> None:
    for run in study.plan().runs:
        if any(row.pair in run.pairs for row in rows) and study.folder_of(run).path.exists():
            shutil.rmtree(study.folder_of(run).path)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", default=["*"], metavar="ROW",
        help=f"a table ({', '.join(TABLES)}), an environment or a row's name; * is a wildcard [all]",
    )  # fmt: skip
    parser.add_argument("--out", type=Path, default="results/scores", help="holds the runs [%(default)s]")
    parser.add_argument("--seeds", type=int, metavar="N", help="for every row, in place of its own number")
    parser.add_argument("--again", action="store_true", help="delete these rows' runs and train them anew")
    parser.add_argument("--list", action="store_true", help="name the rows and train nothing")
    args = parser.parse_args(arguments)
    try:
        chosen = select(args.rows)
        if args.seeds is not None:
            chosen = {name: [row._replace(seeds=args.seeds) for row in rows] for name, rows in chosen.items()}
        if args.list:
            print("\n".join(f"{table:12} {row.name}" for table, rows in chosen.items() for row in rows))
            return 0
        jaxpg.configure(jaxpg.Config(devices=1))
        print(report(chosen, args.out, args.again))
    except (jaxpg.InputError, jaxpg.RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, jaxpg.InputError) else 1
    except KeyboardInterrupt:
        print("Stopped. The same command, without --again, goes on from here.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
