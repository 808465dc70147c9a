"""From a chunk's report to the rows of `metrics.jsonl`."""

import numpy as np

from jaxpg.runs.folder import Row, finite_or_none
from jaxpg.runs.session import Report
from jaxpg.training.faults import KINDS, NONE
from jaxpg.training.state import Metrics


def metric_rows(report: Report, seconds: float, scores: np.ndarray | None) -> list[Row]:
    """A row for each sound member that has trained since its last one."""
    rows, steps = [], report.steps.total()
    for member in np.flatnonzero((report.window.iterations > 0) & (report.fault.kind == NONE)).tolist():
        sums = dict(zip(Metrics._fields, report.window.sums[member].tolist(), strict=True))
        episodes, iterations = sums.pop("episodes"), int(report.window.iterations[member])
        row: Row = {
            "step": int(steps[member]),
            "member": member,
            "seconds": round(seconds, 3),
            "episodes": int(episodes),
        }
        for name, total in (
            ("episode_return", sums.pop("return_sum")),
            ("episode_length", sums.pop("length_sum")),
        ):
            row[name] = total / episodes if episodes else None
        row |= {name: total / iterations for name, total in sums.items()}
        rows.append(finite_or_none(row if scores is None else row | {"eval_return": float(scores[member])}))
    return rows


def failures(report: Report) -> dict[int, str]:
    """What stopped each failed member."""
    steps = report.fault.step.total()
    return {
        member: f"NaN or infinity in the {KINDS[report.fault.kind[member]]} at step {steps[member]}"
        for member in np.flatnonzero(report.fault.kind != NONE).tolist()
    }
