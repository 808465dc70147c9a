"""Rebuild a table of docs/scores.md: the presets of teams and games, each judged after training.

Each seed is a run under --out. Stop at any time, and the same command goes on from there.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import pgx

import jaxpg
from benchmarks import judges
from benchmarks.scores import FIRST_SEED, markdown
from jaxpg.store.folder import RunFolder

GAMES = 4096

Judge = Callable[[Path], dict[str, float]]


def tic_tac_toe(run: Path) -> dict[str, float]:
    return {"lines lost": judges.lost_lines(judges.greedy_moves(jaxpg.load_policy(run)))}


def kuhn_poker(run: Path) -> dict[str, float]:
    return {"exploitability": judges.exploitability(judges.kuhn_strategy(jaxpg.load_policy(run)))}


def connect_four(run: Path) -> dict[str, float]:
    game, ours = pgx.make("connect_four"), judges.greedy(jaxpg.load_policy(run))
    opponents = {"random play": judges.at_random, "a search of two plies": judges.two_plies(game)}
    return {
        f"wins against {name}": judges.win_rate(game, ours, theirs, jax.random.key(FIRST_SEED), GAMES)
        for name, theirs in opponents.items()
    }


def final(label: str, name: str) -> Judge:
    return lambda run: {label: RunFolder(run).summary()["members"][0][name]}


JUDGES: dict[str, Judge] = {
    "pgx/tic_tac_toe": tic_tac_toe,
    "pgx/kuhn_poker": kuhn_poker,
    "pgx/connect_four": connect_four,
    "jaxmarl/MPE_simple_spread_v3": final("return", "eval_return"),
    "jaxmarl/overcooked": final("return", "eval_return"),
    "jaxmarl/HeuristicEnemySMAX": final("win rate", "eval_info/won"),
}


def trained(env: str, seed: int, out: Path) -> Path:
    run = out / f"{env.replace('/', '-')}-{seed}"
    if not run.exists():
        jaxpg.train(jaxpg.preset(env).replace(seed=seed, devices=1), run)
    elif not (run / "summary.json").exists():
        jaxpg.resume(run)
    return run


def rows_of(env: str, runs: Sequence[Path]) -> list[dict[str, str]]:
    judged, summaries = [JUDGES[env](run) for run in runs], [RunFolder(run).summary() for run in runs]
    return [
        {
            "Task": f"`{env}`",
            "Measure": measure,
            "Each seed": ", ".join(f"{scores[measure]:.4g}" for scores in judged),
            "Steps": f"{summaries[0]['steps'] / 1e6:.1f}M",
            "Seconds": f"{max(summary['seconds'] for summary in summaries):.0f}",
        }
        for measure in judged[0]
    ]


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agents", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=list(JUDGES), default=list(JUDGES))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(FIRST_SEED, FIRST_SEED + 3))
    parser.add_argument("--out", type=Path, default="results/agents", help="holds the runs [%(default)s]")
    args = parser.parse_args(words)
    jaxpg.configure(jaxpg.Config(devices=1))
    runs = {env: [trained(env, seed, args.out) for seed in args.seeds] for env in args.tasks}
    print(markdown([row for env in runs for row in rows_of(env, runs[env])]))


if __name__ == "__main__":
    main()
