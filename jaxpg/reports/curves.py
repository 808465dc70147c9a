"""From a run's logged rows to curves: each member's rows, and their scores on one axis."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxpg.store.folder import RunFolder
from jaxpg.store.logs import Row

MAX_POINTS = 120
"""The most points of a curve over several members, whose band would else be a blur."""


def rows_by_member(rows: Iterable[Row]) -> defaultdict[int, list[Row]]:
    by_member = defaultdict(list)
    for row in rows:
        by_member[row["member"]].append(row)
    return by_member


def logged_numbers(rows: Iterable[Row]) -> list[str]:
    """The names of the entries that are a number in some row."""
    return list({name: None for row in rows for name, value in row.items() if isinstance(value, int | float)})


def scores_of(members: Iterable[list[Row]], metric: str, x: str = "step") -> tuple[np.ndarray, np.ndarray]:
    """Shared positions `[point]`, and the members' scores there, `[member, point]`, NaN where missing.

    Members that collect whole episodes log at different steps, so all are interpolated
    to the rows of the one that logged most often. None is carried past its last score.

    Args:
        members: The logged rows of each, in order.
        metric: The entry of a row that is the score.
        x: The entry that is the position.
    """
    tracks = [track for rows in members if (track := _track(rows, metric, x))]
    if not tracks:
        return np.empty(0), np.empty((1, 0))
    grid = max(tracks, key=lambda track: (len(track.x), -track.x[-1])).x
    if len(tracks) > 1 and len(grid) > MAX_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, MAX_POINTS).round().astype(int)]
    return grid, np.stack([track.at(grid) for track in tracks])


def env_name(folder: RunFolder) -> str:
    """What a figure or a table calls the run's environment. An object has no name in the settings."""
    manifest = folder.manifest()
    if identity := manifest.get("identities", {}).get("env"):
        return str(identity)
    return "your environment" if "env" in manifest.get("own", ()) else folder.config().env


class _Track(NamedTuple):
    """One member's scores. The first describes the whole stretch since `start`, the row before it."""

    start: float
    x: np.ndarray
    y: np.ndarray

    def at(self, grid: np.ndarray) -> np.ndarray:
        return np.where(grid > self.start, np.interp(grid, self.x, self.y, right=np.nan), np.nan)


def _track(rows: Sequence[Row], metric: str, x: str) -> _Track | None:
    xs, ys = (np.array([_number(row.get(name)) for row in rows]) for name in (x, metric))
    known = np.isfinite(xs) & np.isfinite(ys)
    if not known.any():
        return None
    first = known.argmax()
    return _Track(xs[first - 1] if first else -np.inf, xs[known], ys[known])


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) else np.nan
