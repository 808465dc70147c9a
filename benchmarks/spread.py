"""Does simple spread learn in PettingZoo, on the host, as it does in JaxMARL? Needs both extras.

Both get the same settings, seeds and number of steps. Each is a run under --out, which the same command
resumes. A return is the mean over the three agents, and the final one is that of greedy episodes.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import jaxpg
from benchmarks.scores import FIRST_SEED, markdown

TASKS = {"PettingZoo": "mpe2.simple_spread_v4:parallel_env", "JaxMARL": "jaxmarl/MPE_simple_spread_v3"}
SETTINGS = {
    "env_options": {
        "local_ratio": 0.5
    },  # the weight of an agent's own collisions, against the team's distances
    "env_params": {"max_steps_in_episode": 25},  # JaxMARL's episodes would take a step more
    "critic_keys": ["world_state"],
    "num_envs": 32,
    "rollout_length": 25,
    "epochs": 4,
    "learning_rate": 3e-3,
    "gamma": 0.95,
    "gae_lambda": 0.8,
    "normalize_obs": True,
    "activation": "relu",
    "eval_every": 0,
    "eval_episodes": 256,
    "devices": 1,
}


def row_of(name: str, config: jaxpg.Config, run: Path) -> dict[str, str]:
    if not run.exists():
        jaxpg.train(config, run)
    elif not (run / "summary.json").exists():
        jaxpg.resume(run)
    members = json.loads((run / "summary.json").read_bytes())["members"]
    returns = [member["eval_return"] for member in members]
    return {
        "Suite": name,
        "Steps": f"{members[0]['steps']:,}",
        "Mean return": f"{sum(returns) / len(returns):.1f}",
        "Each seed": ", ".join(f"{each:.1f}" for each in returns),
        "Random play": ", ".join(f"{member['random_return']:.1f}" for member in members),
    }


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spread", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--total-steps", type=int, default=160_000)
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="the first [%(default)s]")
    parser.add_argument("--num-seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default="results/spread", help="holds the runs [%(default)s]")
    args = parser.parse_args(words)
    config = jaxpg.Config(**SETTINGS, total_steps=args.total_steps, seed=args.seed, num_seeds=args.num_seeds)
    jaxpg.configure(config)
    folder = args.out / f"{args.num_seeds}-from-{args.seed}-for-{args.total_steps}"
    print(markdown([row_of(name, config.replace(env=TASKS[name]), folder / name) for name in args.suites]))


if __name__ == "__main__":
    main()
