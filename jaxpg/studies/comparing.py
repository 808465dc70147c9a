"""`compare`: from studies and labelled run folders to tables and figures."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from jaxpg.config.results import EVAL_RETURN
from jaxpg.errors import InputError, unknown
from jaxpg.reports import tables
from jaxpg.store.output import check_suffix, local_path, writing
from jaxpg.studies.comparison import Comparison
from jaxpg.studies.gathering import Source, gather

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

PANELS = ("aggregate", "improvement", "profiles", "curves")

_TABLES = (".csv", ".md", ".tex")
_FIGURES = (".png", ".pdf", ".svg")


def compare(
    runs: Paths | Mapping[str, Paths],
    out: Paths = (),
    *,
    metric: str = EVAL_RETURN,
    baseline: str | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    panels: Sequence[str] | None = None,
    curve: str | None = None,
) -> list[dict[str, Any]]:
    """Compare methods over their seeds and environments.

    Args:
        runs: The folder of a study or of a run, or several; or a dictionary from labels to these.
        out: A file to write, or several: tables (.csv, .md, .tex) and figures (.png, .pdf, .svg).
        metric: The final score: the evaluation's return, or an entry of `log_info` such as "info/won".
            With "min:" before it, lower is better.
        baseline: The label that the others may improve on; the first unless given.
        bounds: By environment, the scores that count as 0 and as 1; else its seeds' worst and best.
        panels: The figure's, among "aggregate", "improvement", "profiles" and "curves"; all unless given.
        curve: The entry of the logged rows that the curves show; `metric` during training unless given.

    Returns:
        The rows of the CSV table. Each has a `label`, a `statistic`, its `env` or `baseline` if it has one,
        its `value`, the `low` and `high` end of its 95 % interval, counts of `seeds` and `failed` ones,
        and as text the `settings` in which its method differs from another. The statistics are "iqm",
        "normalized_iqm" and "probability_of_improvement". What too few seeds cannot give is None.
    """
    labelled: Mapping[Any, Paths] = runs if isinstance(runs, Mapping) else {None: runs}
    for label, paths in labelled.items():
        if label is not None and not _listed(paths):
            raise InputError(f"the label {label} has no folder")
    sources = [Source(label, path) for label, paths in labelled.items() for path in _listed(paths)]
    return write_comparison(sources, _listed(out), metric, baseline, bounds or {}, panels, curve).records()


def write_comparison(
    sources: Sequence[Source],
    out: Sequence[Path],
    metric: str,
    baseline: str | None,
    bounds: Mapping[str, Sequence[float]],
    panels: Sequence[str] | None,
    curve: str | None,
) -> Comparison:
    """What `compare` does. Every mistake is refused before the first file is written."""
    pictures = [path for path in out if check_suffix(path, _TABLES + _FIGURES).suffix.lower() in _FIGURES]
    panels = [panels] if isinstance(panels, str) else panels
    _check_figure_options(bool(pictures), panels, curve)
    comparison = Comparison(gather(sources), metric, baseline, bounds)
    if pictures:
        from jaxpg.reports.figures import save  # a table need not wait for matplotlib
        from jaxpg.studies.drawing import draw

        figure = draw(comparison, panels, curve)
        for path in pictures:
            save(figure, path)
    for path in (path for path in out if path not in pictures):
        with writing(path) as file:
            file.write(tables.in_format(path.suffix.lower(), comparison.cells(), comparison.records()))
    return comparison


def _check_figure_options(has_figure: bool, panels: Sequence[str] | None, curve: str | None) -> None:
    for name, value in {"panels": panels, "curve": curve}.items():
        if value is not None and not has_figure:
            raise InputError(f"{name} has no effect without a figure; add one to out, such as figure.png")
    if panels is None:
        return
    if strangers := [panel for panel in panels if panel not in PANELS]:
        raise unknown("panel", strangers[0], PANELS)
    if not panels or len(set(panels)) < len(panels):
        raise InputError("panels needs at least one name, and none twice")
    if curve is not None and "curves" not in panels:
        raise InputError("curve has no effect without the panel curves; leave it out")


def _listed(paths: Paths) -> list[Path]:
    return [local_path(paths)] if isinstance(paths, str | os.PathLike) else list(map(local_path, paths))
