"""The experiments use only the public API, and each runs at a tiny size."""

import ast
import csv
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import jaxpg

FOLDER = Path(__file__).parents[1] / "experiments"
FILES = sorted(FOLDER.glob("*.py"))

# For each script, its options, and a column of its table with a range that holds even at this size.
TINY = {
    "achievements": ("--seeds 1 --total-steps 4096", "mean", 0, 100),
    "algorithms": ("--seeds 2 --total-steps 4096 --envs CartPole-v1 --algos a2c", "final evaluation", 5, 500),
    "comparison": ("--seeds 2 --total-steps 2048 --envs Catch-bsuite --variants PQN", "value", -1, 1),
    "estimators": ("--num-envs 2", "degrees", 0, 90),
    "generalization": ("--seeds 2 --levels 2 8 --total-steps 40000", "training", 0.05, 1),
    "gradients": ("--episodes 2000", "bias", -1.1, 1.1),
    "importance": ("--batches 1", "max KL", 0, 5),
    "memory": ("--seeds 1 --distances 2 --total-steps 65536 --memories GRU attention", "mean return", 0.9, 1),
    "meta_gradient": ("--seeds 1 --iterations 3", "final λ", 0.05, 0.96),
    "pbt": ("--populations 2 --members 2 --envs CartPole-v1 --total-steps 8192", "mean", 5, 500),
    "presets": ("--seeds 1 --envs CartPole-v1 --total-steps 4096", "final evaluation", 5, 500),
    "robustness": ("--seeds 1 --total-steps 8192 --episodes 4", "trained with randomisation", -50, 180),
    "suites": ("--seeds 1 --suites jumanji --total-steps 16384", "random", 900, 1400),
    "sweep": ("--seeds 2 --steps 1024", "iqm", 5, 500),
    "theorem": ("--mdps 2 --states 2", "median error", 0, 10),
    "trust_region": ("--seeds 1 --total-steps 4096", "mean KL", 1e-9, math.inf),
}
NEEDS_EXTRAS = {"achievements", "suites"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_only_public_names_are_used(path):
    used = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import(names):
                used |= {alias.name for alias in names}
            case ast.ImportFrom(module, names):
                used |= {f"{module}.{alias.name}" for alias in names}
            case ast.Attribute(ast.Name("jaxpg"), name):
                used.add(f"jaxpg.{name}")
    assert {name for name in used if name.startswith("jaxpg.")} <= {f"jaxpg.{name}" for name in jaxpg.__all__}


def test_every_experiment_has_a_tiny_size():
    assert {path.stem for path in FILES if "__main__" in path.read_text("utf-8")} == TINY.keys()


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.extras if n in NEEDS_EXTRAS else pytest.mark.slow) for n in TINY],
)
def test_an_experiment_writes_its_figure_and_its_table(name, tmp_path):
    options, column, low, high = TINY[name]
    # In a process of its own, since some set JAX's options. So tiny a run is nearly all compilation.
    variables = os.environ | {"XLA_FLAGS": re.sub(r"\S*device_count=\d+ ", "", os.environ["XLA_FLAGS"])}
    command = [sys.executable, FOLDER / f"{name}.py", *options.split()]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr

    with Image.open(tmp_path / "results" / f"{name}.png") as figure:
        assert len(figure.convert("L").getcolors()) > 10
    with (tmp_path / "results" / f"{name}.csv").open(encoding="utf-8") as table:
        values = [float(row[column]) for row in csv.DictReader(table)]
    assert values and all(low <= value <= high for value in values)
