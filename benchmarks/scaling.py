"""Steps a second and peak memory, as the members and the environments grow."""

import argparse

from benchmarks import harness
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, nargs="*", default=[1, 32, 1024])
    parser.add_argument("--envs", type=int, nargs="*", default=[64, 2048, 65536])
    args = parser.parse_args()
    small, wide = WORKLOADS["small"], WORKLOADS["wide"]
    cases = [small._replace(num_seeds=n, steps=max(2**19 // n, 4 * small.batch_size)) for n in args.members]
    cases += [wide._replace(num_envs=n, steps=max(2**20, n * wide.rollout_length)) for n in args.envs]
    rows = []
    for case in cases:
        # Runs this short would otherwise spend as long on evaluation as on training.
        with harness.empty_cache() as cache:
            result = harness.run_jaxpg(case.settings() | {"eval_every": 0, "eval_episodes": 1}, cache)
        rows.append(
            (case.num_seeds, case.num_envs, f"{result['steps_per_second']:,.0f}", f"{result['peak_mb']:,.0f}")
        )
    harness.print_table(("members", "environments each", "steps/s", "peak MB"), rows)


if __name__ == "__main__":
    main()
