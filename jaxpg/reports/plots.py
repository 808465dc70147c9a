"""Learning curves and the diagnostics sheet, drawn from run folders."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxpg.config.numbers import span_of
from jaxpg.config.results import EVAL_RETURN, criterion_of, evaluated, held_out_returns
from jaxpg.errors import InputError, unknown
from jaxpg.reports import figures
from jaxpg.reports.curves import env_name, logged_numbers, rows_by_member, scores_of
from jaxpg.store.folder import RunFolder
from jaxpg.store.logs import Row, lineages, rows_along
from jaxpg.store.output import check_suffix

PathLike: TypeAlias = str | os.PathLike[str]

AXES = {"steps": ("step", "environment steps"), "seconds": ("seconds", "seconds")}
"""For each choice of x axis, its entry in a row and its label."""

METRICS = {
    "episode_return": "episode return",
    "eval_return": "evaluation return",
    "episode_length": "episode length",
    "policy_loss": "policy loss",
    "value_loss": "value loss",
    "entropy": "entropy (nats)",
    "action_std": "spread of the actions",
    "clipped_actions": "share of actions clipped",
    "approx_kl": "approximate KL (nats)",
    "clip_fraction": "clip fraction",
    "explained_variance": "explained variance",
    "learning_rate": "learning rate",
    "grad_norm": "gradient norm",
    "episodes": "episodes ended",
}

MAX_NAMED = 2 * len(figures.PALETTE)
"""More curves than this cannot be told apart: then only the highest few get a colour and a name."""
Lineage = Sequence[Mapping[str, Any]]

_WINNER = {"color": "0.1", "linewidth": 4, "alpha": 0.3}


class Series(NamedTuple):
    """One curve: its `name` in the legend, its `env`, and the logged rows of each of its `seeds`."""

    name: str
    env: str
    seeds: list[list[Row]]


def plot(
    folders: PathLike | Sequence[PathLike],
    out: PathLike,
    x: str = "steps",
    metric: str = "episode_return",
    diagnostics: bool = False,
    lineage: bool = False,
) -> Path:
    """Draw the learning curves of runs, finished or not.

    Each run, or each setting of a sweep, is one curve: the interquartile mean of its seeds,
    in a band that is its 95 % interval.

    Args:
        folders: A run folder, or several.
        out: The PNG, SVG or PDF file to write.
        x: "steps" or "seconds".
        metric: The entry of the logged rows to draw.
        diagnostics: Give every logged metric a panel.
        lineage: Draw one run's population-based training instead: its scores and its swept numbers.

    Returns:
        The path of the file.
    """
    out = check_suffix(out, figures.FORMATS)
    folders = [folders] if isinstance(folders, str | os.PathLike) else folders
    if not lineage:
        return figures.save(draw(folders, x, metric, diagnostics), out)
    if len(folders) != 1 or (x, metric, diagnostics) != ("steps", "episode_return", False):
        raise InputError("lineage takes one run folder, and none of x, metric and diagnostics")
    return figures.save(draw_lineage(folders[0]), out)


def draw(folders: Sequence[PathLike], x: str, metric: str, diagnostics: bool) -> Figure:
    """The figure that `plot` saves, from the same arguments."""
    if x not in AXES:
        raise unknown("x axis", x, AXES)
    series = _read(folders)
    numbers = logged_numbers(row for one in series for rows in one.seeds for row in rows)
    logged = [name for name in numbers if name not in ("step", "member", "seconds")]
    if metric not in (known := [*METRICS, *logged]):
        raise unknown("metric", metric, dict.fromkeys(known))

    envs = list(dict.fromkeys(one.env for one in series))
    if diagnostics:
        shown = dict.fromkeys([metric, *(name for name in known if name in logged)])
        layout = [(name, envs) for name in shown]
    else:
        layout = [  # returns of different tasks share no scale
            (name, [env]) for env in envs for name in (metric, *_held_out(series, env, metric))
        ]
    figure, grid = figures.panels(len(layout))
    styles = _styles(series, metric)
    for axes, (name, panel_envs) in zip(grid, layout, strict=True):
        chosen = [(one, index) for one, index in zip(series, styles, strict=True) if one.env in panel_envs]
        _draw_panel(axes, chosen, name, x)
        figures.label(axes, AXES[x][1], METRICS.get(name, name), "" if diagnostics else panel_envs[0])
    if diagnostics:
        figure.suptitle(", ".join(envs), parse_math=False, fontsize="medium")
    looks = {one.name: figures.style(i) for one, i in zip(series, styles, strict=True) if i is not None}
    figures.legend(figure, looks, _caption(series))
    return figure


def _held_out(series: Sequence[Series], env: str, metric: str) -> list[str]:
    """The returns on `eval_tasks`, which go with any picture of the return."""
    rows = (row for one in series if one.env == env for rows in one.seeds for row in rows)
    return held_out_returns(logged_numbers(rows)) if metric in ("episode_return", EVAL_RETURN) else []


def _read(folders: Sequence[PathLike]) -> list[Series]:
    if not folders:
        raise InputError("name at least one run folder to plot")
    names = [Path(os.path.abspath(folder)).name for folder in folders]
    if len(set(names)) < len(names):
        names = [os.fspath(folder) for folder in folders]
    series = []
    for folder, name in zip(folders, names, strict=True):
        run = RunFolder.open(folder)
        config, env, rows = run.config(), env_name(run), rows_by_member(run.rows())
        failed = {entry["member"] for entry in (run.summary() or {}).get("members", ()) if entry["failed"]}
        for first, member in list(enumerate(config.members()))[:: config.num_seeds]:
            parts = [f"{setting}={value:g}" for setting, value in member.settings.items()]
            if config.pbt_every:
                parts[0] = f"started with {parts[0]}"
            seeds = range(first, first + config.num_seeds)
            label = ", ".join(parts if parts and len(folders) == 1 else [name, *parts])
            label += _seeds(len(seeds), len(failed.intersection(seeds)))
            series.append(Series(label, env, [rows[number] for number in seeds]))
    return series


def _seeds(count: int, failed: int) -> str:
    if count == 1:
        return " (failed)" if failed else ""
    return f" ({count} seeds, {failed} failed)" if failed else f" ({count} seeds)"


def _styles(series: Sequence[Series], metric: str) -> list[int | None]:
    """Each series' index in the palette, or None for one that stays in the background."""
    if len(series) <= MAX_NAMED:
        return list(range(len(series)))

    def final_score(index: int) -> float:
        _, scores = scores_of(series[index].seeds, metric)
        return float(np.nanmean(scores[:, -1])) if scores.size else -math.inf

    highest = sorted(range(len(series)), key=final_score, reverse=True)[: len(figures.PALETTE)]
    return [highest.index(index) if index in highest else None for index in range(len(series))]


def _draw_panel(axes: Axes, series: Sequence[tuple[Series, int | None]], metric: str, x: str) -> None:
    empty = True
    for one, index in series:
        positions, scores = scores_of(one.seeds, metric, AXES[x][0])
        empty &= scores.size == 0
        figures.curve(axes, positions, scores, one.name, index)
    if empty:
        note = "no episode has ended" if metric.startswith("episode_") else "nothing logged"
        axes.text(0.5, 0.5, note, transform=axes.transAxes, ha="center", color="0.4")
        axes.set(xticks=[], yticks=[])
    else:
        axes.set_xlim(left=0)
        figures.count_ticks(axes)


def _caption(series: Sequence[Series]) -> str | None:
    lines = []
    if any(len(one.seeds) > 1 for one in series):
        lines.append("interquartile mean over seeds, with its 95 % interval")
    if len(series) > MAX_NAMED:
        lines.append(f"the {len(figures.PALETTE)} of {len(series)} that end highest; the others are grey")
    return "\n".join(lines) or None


def draw_lineage(path: str | os.PathLike[str]) -> Figure:
    """A panel for the score that ranks the members, and one for each swept number."""
    folder = RunFolder.open(path)
    config, copies, logged = folder.config(), folder.lineage(), folder.rows()
    if not config.pbt_every:
        raise InputError(f"{folder.path} has no lineage: it was trained without pbt_every")
    known = evaluated({name: None for row in logged for name in row})
    score = criterion_of(config.best_by, known).name if known else EVAL_RETURN
    rows = rows_by_member(logged)

    # Each line of descent, up to where it was replaced or to the last row.
    last = max((row["step"] for row in logged), default=0)
    lines = [(lineages(config, copies[:index])[copy.member], copy.step) for index, copy in enumerate(copies)]
    living = lineages(config, copies)
    lines += [(lineage, last) for lineage in living]
    winners = [living[member] for member in (folder.summary() or {}).get("winners", ())]

    figure, grid = figures.panels(1 + len(config.sweep))
    for axes, name in zip(grid, (score, *config.sweep), strict=True):
        for lineage, end in lines:
            colour = figures.style(lineage[0]["member"] // config.num_seeds)["color"]
            _draw_line(axes, name, lineage, end, rows, {"color": colour, "linewidth": 0.9})
        for lineage in winners:
            _draw_line(axes, name, lineage, last, rows, _WINNER)
        span = span_of(config.sweep[name]) if name in config.sweep else None
        if span and span.logarithmic and span.high >= 10 * span.low:
            axes.set_yscale("log")
        axes.set_xlim(left=0)
        figures.count_ticks(axes)
        figures.label(axes, "environment steps", name)
    named = {"a winner's line": _WINNER} if winners else {}
    figures.legend(figure, named, "a colour for each starting point, which its descendants keep")
    return figure


def _draw_line(
    axes: Axes, name: str, lineage: Lineage, end: int, rows: Mapping[int, Sequence[Row]], look: figures.Look
) -> None:
    if name in lineage[0]["settings"]:
        steps, values = zip(*((each["step"], each["settings"][name]) for each in lineage), strict=True)
        axes.step([*steps, end], [*values, values[-1]], where="post", **look)
    else:
        carried = [row for row in rows_along(lineage, rows) if row["step"] <= end]
        scored = [row for row in carried if row.get(name) is not None]
        axes.plot([row["step"] for row in scored], [row[name] for row in scored], **look)
