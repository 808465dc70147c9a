"""The look that the experiments' figures share, in plain matplotlib and SciPy."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike
from scipy import stats

COLOUR_BLIND_SAFE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
METHODS = ("PPO", "REINFORCE", "TRPO", "A2C", "PPO without the clip")
"""A method's place here is its colour, in every figure. `comparison.toml` lists the first four so too."""
CAPTION = "interquartile mean over seeds, shaded over their range"

matplotlib.rcParams.update(
    {
        "axes.prop_cycle": matplotlib.cycler(color=COLOUR_BLIND_SAFE),
        "axes.axisbelow": True,
        "axes.grid": True,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": "medium",
        "grid.color": "0.9",
        "legend.frameon": False,
        "savefig.dpi": 130,
    }
)


def panels(rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A figure of `size` inches, and its panels in reading order."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(rows * columns)]


def panel_for_each(count: int) -> tuple[Figure, list[Axes]]:
    """`count` panels, two to a row."""
    rows = (count + 1) // 2
    figure, grid = panels(rows, min(count, 2), (7.2, 2.9 * rows + 0.4))
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def steps_axis(axes: Axes) -> None:
    """Make x the environment steps, written as 250k and 1.5M."""
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def interquartile_mean(scores: ArrayLike, axis: int = 0) -> np.ndarray:
    return stats.trim_mean(scores, 0.25, axis=axis)


def curve(axes: Axes, x: ArrayLike, scores: ArrayLike, name: str, colour: int = 0) -> None:
    """The interquartile mean of `scores[seed, point]`, shaded over the seeds' range. NaN is no score."""
    points = []
    for position, column in zip(np.asarray(x), np.transpose(scores), strict=True):
        if len(known := column[np.isfinite(column)]):
            points.append((position, interquartile_mean(known), known.min(), known.max()))
    band(axes, *np.reshape(points, (-1, 4)).T, name, colour)


def band(
    axes: Axes,
    x: ArrayLike,
    line: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    name: str = "",
    colour: int = 0,
) -> None:
    """A line, shaded from `low` to `high`. A short one has its points marked."""
    axes.plot(x, line, "o-" if np.size(x) <= 12 else "-", color=f"C{colour}", ms=3.5, label=name)
    axes.fill_between(x, low, high, color=f"C{colour}", alpha=0.18, linewidth=0)


def legend(figure: Figure, title: str | None = None) -> None:
    """One legend under the panels, with each name once. The `title` says what any bands are."""
    handles = {}
    for axes in figure.axes:
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(name, handle)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, title=title)
