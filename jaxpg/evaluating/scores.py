"""What an evaluation gave, as a table of means with their intervals, and as a figure."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN
from jaxpg.errors import InputError
from jaxpg.reports import tables
from jaxpg.reports.statistics import Estimate, mean_estimate
from jaxpg.store.output import check_links, check_suffix, writing

DIFFERENCE = "paired difference"
_TABLES, _FIGURES = (".csv", ".md", ".tex"), (".png", ".pdf", ".svg")


class Scores(NamedTuple):
    """Each episode's results on a grid of parameters."""

    axes: Mapping[str, Sequence[float]]
    by_policy: Mapping[str, Mapping[str, np.ndarray]]
    """By the policy's label and the result's name, `[*grid, episode]`."""

    def differences(self) -> dict[str, np.ndarray]:
        """How much more the first of two policies scored than the second."""
        ours, theirs = self.by_policy.values()
        return {name: ours[name] - theirs[name] for name in ours if name in theirs}

    def estimates(self) -> dict[str, dict[str, Estimate]]:
        """The means `[*grid]`, by result and then by policy. An episode that lacks an entry is left out."""
        columns = dict(self.by_policy) | ({DIFFERENCE: self.differences()} if len(self.by_policy) > 1 else {})
        names = sorted(next(iter(columns.values())), key=lambda name: name != EVAL_RETURN)
        return {
            name.removeprefix(EVAL_PREFIX): {
                label: _estimates(results[name], name, label == DIFFERENCE)
                for label, results in columns.items()
                if name in results
            }
            for name in names
        }

    def records(self) -> list[dict[str, Any]]:
        """A flat dictionary for each cell, result and policy: the rows of the CSV file."""
        estimates = self.estimates()
        return [
            {f"env_params.{axis}": value for axis, value in zip(self.axes, point, strict=True)}
            | {"score": name, "policy": label}
            | {
                key: None if np.isnan(end[cell]) else float(end[cell])
                for key, end in zip(("mean", "low", "high"), found, strict=True)
            }
            for cell, point in self._cells()
            for name, by_label in estimates.items()
            for label, found in by_label.items()
        ]

    def cells(self) -> list[list[str]]:
        """The table to read: a row for each cell and result, and a column for each policy."""
        estimates = self.estimates()
        labels = list(estimates["return"])
        return [
            [*self.axes, "mean (95 % interval)", *labels],
            *(
                [
                    *(format(value, "g" if value % 1 else ".12g") for value in point),
                    name,
                    *(_in_words(by_label.get(label), cell) for label in labels),
                ]
                for name, by_label in estimates.items()
                for cell, point in self._cells()
            ),
        ]

    def write(self, out: Path) -> None:
        if (suffix := out.suffix.lower()) in _FIGURES:
            from jaxpg.evaluating.drawing import draw  # a table need not wait for matplotlib
            from jaxpg.reports.figures import save

            save(draw(self.axes, self.estimates(), DIFFERENCE), out)
            return
        with writing(out) as file:
            file.write(tables.in_format(suffix, self.cells(), self.records()))

    def _cells(self) -> list[tuple[tuple[int, ...], tuple[float, ...]]]:
        places = np.ndindex(*map(len, self.axes.values()))
        return list(zip(places, itertools.product(*self.axes.values()), strict=True))


def check_outputs(out: Sequence[str | os.PathLike[str]], axes: int) -> list[Path]:
    """`out` as paths, if a sweep with so many `axes` can be written to each."""
    paths = [check_suffix(file, _TABLES + _FIGURES) for file in out]
    for path in paths:
        check_links(path)
        nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
        if os.path.isdir(nearest) == (nearest == path) or not os.access(nearest, os.W_OK):
            kind = "file" if nearest == path else "folder"  # found now, or the episodes would be lost
            raise InputError(f"cannot write {path}: {nearest} is not a {kind} that can be written to")
        if path.suffix.lower() in _FIGURES and axes not in (1, 2):
            raise InputError(f"cannot draw {path}: a figure needs a sweep of one parameter or of two")
    return paths


def _estimates(grid: np.ndarray, name: str, are_differences: bool) -> Estimate:
    def of_cell(scores: np.ndarray) -> np.ndarray:
        scores = scores if name == EVAL_RETURN else scores[~np.isnan(scores)]
        # Differences that are all 0 or 1 are no share, since the next may be −1.
        shift = 2 if are_differences and np.isin(scores, (0, 1)).all() else 0
        return np.subtract(mean_estimate(scores + shift), shift)

    return Estimate(*np.moveaxis(np.apply_along_axis(of_cell, -1, grid), -1, 0))


def _in_words(found: Estimate | None, cell: tuple[int, ...]) -> str:
    """With two digits of the interval's width."""
    if found is None:
        return ""
    mean, low, high = (float(end[cell]) for end in found)
    if not high > low:
        return f"{mean:.5g}"
    decimals = max(0, 1 - math.floor(math.log10(high - low)))
    return f"{mean:z.{decimals}f} ({low:z.{decimals}f}, {high:z.{decimals}f})"
