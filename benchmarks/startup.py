"""Seconds from the start of a process to a CartPole policy that has scored 475, beside rejax."""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from os import environ

from benchmarks import harness
from benchmarks.workloads import Workload

# rejax's time is nearly all imports and compilation: these settings train for about half a second.
_REJAX = Workload("CartPole-v1", 32, 32, 4, steps=131072, learning_rate=1e-2)
_REJAX_NETWORK = {"activation": "tanh", "hidden_layer_sizes": (32,)}
_TARGET = 475


def rejax_to_a_policy(seed: int) -> None:
    import jax
    from rejax.evaluate import evaluate

    from benchmarks.peers import rejax_ppo

    ppo = rejax_ppo(_REJAX, normalize_rewards=True, agent_kwargs=_REJAX_NETWORK)

    def train_and_score(key: jax.Array) -> jax.Array:
        state = ppo.train(key)[0]

        def greedy(obs: jax.Array, _: jax.Array) -> jax.Array:
            return ppo.actor.apply(state.actor_ts.params, obs[None], method="_action_dist").mode()[0]

        return evaluate(greedy, key, ppo.env, ppo.env_params, 256, 500)[1].mean()

    print(f"Final evaluation: {jax.jit(train_and_score)(jax.random.PRNGKey(seed))}", flush=True)


def seconds_to_score(arguments: list[str], variables: Mapping[str, str]) -> tuple[float, float]:
    """When the process printed its final evaluation, and the score."""
    started = time.perf_counter()
    command, environment = [sys.executable, "-m", *arguments], {**environ, **variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        found = [
            (time.perf_counter() - started, float(score[1]))
            for line in process.stdout or ()
            if (score := re.match(r"Final evaluation: ([\d.]+)", line))
        ]
    return found[0]


def seconds_to_exit(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "jaxpg", *arguments], capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rejax-seed", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rejax_seed is not None:
        return rejax_to_a_policy(args.rejax_seed)
    rounds = []
    for seed in range(1000, 1000 + 2 * args.rounds, 2):
        with contextlib.ExitStack() as stack:
            cache, out = (
                stack.enter_context(harness.empty_cache()),
                stack.enter_context(tempfile.TemporaryDirectory()),
            )
            train = ["jaxpg", "train", "--env", "CartPole-v1", "--seed"]
            rounds.append(
                {
                    "rejax": seconds_to_score(["benchmarks.startup", "--rejax-seed", str(seed)], {}),
                    "jaxpg, cold cache": seconds_to_score([*train, str(seed), "--out", f"{out}/cold"], cache),
                    "jaxpg, warm cache": seconds_to_score(
                        [*train, str(seed + 1), "--out", f"{out}/warm"], cache
                    ),
                }
            )
    rows = [
        (
            side,
            harness.median_and_range([one[side][0] for one in rounds], ".1f"),
            harness.median_and_range([one[side][0] / one["rejax"][0] for one in rounds]),
            f"{sum(one[side][1] >= _TARGET for one in rounds)} of {len(rounds)}",
        )
        for side in rounds[0]
    ]
    harness.print_table(("", "seconds (range)", "share of rejax's", f"reached {_TARGET}"), rows)
    print(
        f"\n--help: {seconds_to_exit('--help'):.2f} s; "
        f"a bad flag: {seconds_to_exit('train', '--gamma', '2'):.2f} s"
    )
    return None


if __name__ == "__main__":
    main()
