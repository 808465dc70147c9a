"""What compiling a 5 × 5 grid of `jaxpg eval --sweep` costs beside one cell, on the example's drone."""

import argparse
import runpy
import tempfile
from pathlib import Path

import jax

import jaxpg
from benchmarks import harness

GRID = {"env_params.mass": [0.6, 0.8, 1, 1.25, 1.6], "env_params.wind": [0, 1.5, 3, 4.5, 6]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, spent = parser.parse_args().rounds, []
    jax.config.update("jax_enable_compilation_cache", False)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: spent.append(seconds) if "/compile/" in event else None
    )
    drone = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "drone.py"))
    trainer = jaxpg.make_trainer(drone["CONFIG"], drone["Drone"])

    def compile_seconds(folder: str, **question: object) -> float:
        """Tracing, lowering and XLA."""
        jax.clear_caches()
        spent.clear()
        jaxpg.evaluate(folder, env=drone["Drone"], **question)
        return sum(spent)

    with tempfile.TemporaryDirectory() as folder:
        jaxpg.save(trainer, trainer.init(jax.random.key(0)), folder)
        cell = {"env_params": {"mass": 0.6, "wind": 6}}
        ratios = [
            compile_seconds(folder, sweep=GRID) / compile_seconds(folder, **cell) for _ in range(rounds)
        ]
    print(f"The grid takes {harness.median_and_range(ratios)} of one cell's compile time")


if __name__ == "__main__":
    main()
