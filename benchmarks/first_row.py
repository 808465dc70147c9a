"""A robot's start-up from a cold cache, beside another checkout of jaxpg. It needs the task's extra.

Each run takes the steps of the first row, and then plays its final evaluation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness


def start_up(env: str, steps: int, checkout: Path) -> dict[str, float]:
    """In seconds."""
    with tempfile.TemporaryDirectory() as folder, harness.empty_cache() as cache:
        rows = Path(folder, "metrics.jsonl")
        command = [sys.executable, "-m", "jaxpg", "train", "--env", env, "--out", folder, "--eval-every", "0"]
        command += ["--total-steps", str(steps), "--log-every", str(steps)]
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=checkout, env=os.environ | cache, stdout=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and not (rows.exists() and rows.stat().st_size):
                time.sleep(0.05)
            first_row = time.perf_counter() - started
        if run.returncode:
            raise RuntimeError(f"jaxpg train exited {run.returncode} in {checkout}")
        compiling = json.loads(Path(folder, "summary.json").read_bytes())["compile_seconds"]
        return {"to the first row": first_row, "waiting for the compiler": compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", type=Path, metavar="DIR", help="the other checkout")
    parser.add_argument("--env", default="brax/ant")
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not (args.against / "jaxpg" / "__main__.py").is_file():
        parser.error(f"{args.against} is no checkout of jaxpg")
    checkouts = Path(__file__).parents[1], args.against
    pairs = [[start_up(args.env, args.steps, each) for each in checkouts] for _ in range(args.rounds)]
    rows = [
        (
            name,
            *(harness.median_and_range([pair[side][name] for pair in pairs], ".1f") for side in (0, 1)),
            harness.median_and_range([ours[name] / theirs[name] for ours, theirs in pairs]),
        )
        for name in pairs[0][0]
    ]
    harness.print_table(("seconds", "this checkout", "the other", "share"), rows)


if __name__ == "__main__":
    main()
