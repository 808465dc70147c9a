"""What does randomisation buy the drone, over a grid of masses and winds?

One drone always weighs 1 kg and flies in still air. The other draws its mass and its wind for each episode.
"""

import runpy
import tempfile
from pathlib import Path

import common
import drawing
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import jaxpg

MASSES, WINDS = [0.6, 0.8, 1.0, 1.25, 1.6], [0.0, 1.5, 3.0, 4.5, 6.0]
FIXED, RANDOMISED = "trained without randomisation", "trained with randomisation"
TRAINED_ON = {FIXED: (2, 0, 1, 1), RANDOMISED: (1, 0, 3, 3)}
"""The first mass and wind that each met, by their places in the grid, and how many of each."""


def draw(grids: dict[str, np.ndarray]) -> Figure:
    """`grids` are `[seed, mass, wind]`."""
    figure, panels = drawing.panels(1, 2, (8.4, 4.0))
    top = max(grid.mean(0).max() for grid in grids.values())
    for axes, (name, grid) in zip(panels, grids.items(), strict=True):
        means, (mass, wind, masses, winds) = grid.mean(0), TRAINED_ON[name]
        image = axes.imshow(means, vmin=0, vmax=top, origin="lower")
        for (row, column), mean in np.ndenumerate(means):
            axes.text(column, row, f"{mean:.0f}", ha="center", va="center", c="k" if mean > top / 2 else "w")
        axes.add_patch(
            Rectangle((wind - 0.5, mass - 0.5), winds, masses, fill=False, color="C1", linewidth=2.5)
        )
        axes.set_xticks(range(len(WINDS)), WINDS)
        axes.set_yticks(range(len(MASSES)), MASSES)
        axes.set(xlabel="strongest wind (N)", ylabel="mass (kg)", title=name)
        axes.grid(False)
    figure.colorbar(image, ax=panels, label="return, mean over seeds", shrink=0.8)
    figure.supxlabel("the frame marks what training met", fontsize="medium")
    return figure


def main() -> None:
    parser = common.parser(__doc__, "robustness")
    parser.add_argument("--seeds", type=common.count(), default=3)
    parser.add_argument("--total-steps", type=common.count(), default=800_000)
    parser.add_argument("--episodes", type=common.count(), default=128)
    args = parser.parse_args()
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "drone.py"))
    shared = example["CONFIG"].replace(
        adjustable=[], total_steps=args.total_steps, seed=common.FIRST_SEED, num_seeds=args.seeds
    )
    configs = {
        FIXED: shared.replace(env_ranges={}, redraw_ranges=False),
        RANDOMISED: shared.replace(env_params={"wind": example["STRONGEST_WIND"]}),
    }
    jaxpg.configure(shared)
    asked = {"sweep": {"env_params.mass": MASSES, "env_params.wind": WINDS}, "episodes": args.episodes}
    grids = {}
    for name, config in configs.items():
        with tempfile.TemporaryDirectory() as folder:
            jaxpg.train(config, folder, env=example["Drone"])
            returns = [
                jaxpg.evaluate(folder, seed, env=example["Drone"], **asked) for seed in range(args.seeds)
            ]
            grids[name] = np.mean(returns, -1)
    rows = [
        {"mass": mass, "wind": wind} | {name: grid[:, row, column].mean() for name, grid in grids.items()}
        for row, mass in enumerate(MASSES)
        for column, wind in enumerate(WINDS)
    ]
    common.report(draw(grids), rows, args.out)


if __name__ == "__main__":
    main()
