"""A sweep's means as curves over one parameter, or as heat maps over two."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from jaxpg.reports import figures
from jaxpg.reports.statistics import Estimate

_MOST_NUMBERED = 8  # cells on a side; more leave no room for their numbers


def draw(
    axes: Mapping[str, Sequence[float]], estimates: Mapping[str, Mapping[str, Estimate]], difference: str
) -> Figure:
    """`estimates` is by result and by policy, of which the one named `difference` is between the others."""
    if len(axes) == 1:
        return _curves(*next(iter(axes.items())), estimates)
    maps = [(name, label) for name, by_label in estimates.items() for label in by_label]
    figure, panels = figures.panels(len(maps), (4.6, 3.8))
    for panel, (name, label) in zip(panels, maps, strict=True):
        means = np.array([found.value for other, found in estimates[name].items() if other != difference])
        scale = CenteredNorm() if label == difference else Normalize(0, 0)
        if label != difference and np.isfinite(means).any():
            scale.autoscale(means[np.isfinite(means)])
        _heat_map(panel, axes, estimates[name][label], scale, f"mean {name}", label)
    figures.legend(figure, {}, "a cell has its mean over the episodes ± half the width of its 95 % interval")
    return figure


def _curves(axis: str, values: Sequence[float], estimates: Mapping[str, Mapping[str, Estimate]]) -> Figure:
    figure, panels = figures.panels(len(estimates))
    order, labels = np.argsort(values), list(estimates["return"])[:2]
    for panel, (name, by_label) in zip(panels, estimates.items(), strict=True):
        for index, label in enumerate(labels):
            if label in by_label:
                found = Estimate(*(end[order] for end in by_label[label]))
                figures.band(panel, np.asarray(values)[order], found, label, index)
        figures.label(panel, axis, name)
    looks = {label: figures.style(index) for index, label in enumerate(labels)}
    figures.legend(figure, looks, "mean over the episodes, with its 95 % interval")
    return figure


def _heat_map(
    panel: Axes, axes: Mapping[str, Sequence[float]], found: Estimate, scale: Normalize, name: str, title: str
) -> None:
    colours = "RdBu" if isinstance(scale, CenteredNorm) else "viridis"
    image = panel.imshow(found.value, colours, scale, aspect="auto", origin="lower")
    panel.figure.colorbar(image, ax=panel).set_label(name, parse_math=False)
    for ticks, values in zip((panel.yaxis, panel.xaxis), axes.values(), strict=True):
        places = range(0, len(values), 1 + (len(values) - 1) // _MOST_NUMBERED)
        ticks.set_ticks(
            places, [format(value, "g" if value % 1 else ".12g") for value in values[:: places.step]]
        )
    panel.grid(False)
    rows, columns = axes
    figures.label(panel, columns, rows, title)
    for cell in np.ndindex(found.value.shape) if max(found.value.shape) <= _MOST_NUMBERED else ():
        margin = (found.high[cell] - found.low[cell]) / 2
        *colour, opacity = image.to_rgba(found.value[cell])
        is_dark = opacity and np.dot(colour, (0.3, 0.6, 0.1)) < 0.5  # NaN leaves its cell blank
        words = f"{found.value[cell]:.3g}" + (f"\n±{margin:.2g}" if margin > 0 else "")
        panel.text(cell[1], cell[0], words, ha="center", va="center", size="small", c="w" if is_dark else "k")
