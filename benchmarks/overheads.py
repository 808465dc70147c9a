"""What checkpoints cost on the wide workload, and whether memory grows with the budget."""

import argparse

from benchmarks import harness
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    wide = WORKLOADS["wide"]
    with harness.empty_cache() as cache:

        def run(iterations: int, checkpoint_every: int | str = "auto") -> dict[str, float]:
            settings = {"total_steps": iterations * wide.batch_size, "checkpoint_every": checkpoint_every}
            return harness.run_jaxpg(wide.settings() | settings, cache)

        run(1)
        # The default's cost is lost in the noise, so save at every iteration and divide.
        saves = 16
        costs = [
            (run(saves, 1)["seconds"] - run(saves, 0)["seconds"]) / (saves - 1) for _ in range(args.rounds)
        ]
        print(f"seconds that a checkpoint adds: {harness.median_and_range(costs, '.3f')}")
        for iterations in (12, 120):
            print(f"peak over {iterations * wide.batch_size:,} steps: {run(iterations)['peak_mb']:,.0f} MB")


if __name__ == "__main__":
    main()
