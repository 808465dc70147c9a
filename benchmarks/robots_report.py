"""From the curves and timings of `benchmarks.robots` to its tables and its figure."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from benchmarks import harness

Curve: TypeAlias = dict[int, float]
"""The mean return by steps, in order."""


class Timing(NamedTuple):
    warm_up_seconds: float
    """From the start of the process to the end of `warm_up_steps`."""
    warm_up_steps: int
    rates: list[float]
    """Steps a second in each round."""

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def start_up_seconds(self) -> float:
        """Importing, building the environment and compiling."""
        return self.warm_up_seconds - self.warm_up_steps / self.rate

    def seconds(self, steps: float, with_start_up: bool) -> float:
        return steps / self.rate + (self.start_up_seconds if with_start_up else 0)


class Side(NamedTuple):
    curves: list[Curve]
    """One for each seed."""

    @property
    def steps(self) -> int:
        return max(self.curves[0])

    @property
    def finals(self) -> list[float]:
        return [curve[self.steps] for curve in self.curves]

    @property
    def mean_curve(self) -> Curve:
        return {steps: statistics.fmean(curve[steps] for curve in self.curves) for steps in self.curves[0]}

    def steps_to(self, target: float) -> float:
        """The first evaluation at which the mean over seeds is `target` or more; infinite if none is."""
        return next((steps for steps, mean in self.mean_curve.items() if mean >= target), math.inf)


Sides: TypeAlias = Mapping[str, Side]
Timings: TypeAlias = Mapping[str, Timing]
"""Both are by `brax` and `jaxpg`."""


def time_share(sides: Sides, timings: Timings, with_start_up: bool) -> float:
    """jaxpg's time to Brax's final return, over the time of Brax's run."""
    ours = timings["jaxpg"].seconds(_steps_to_braxs_final(sides), with_start_up)
    return ours / timings["brax"].seconds(sides["brax"].steps, with_start_up)


def print_tables(results: Mapping[str, Sides], timings: Mapping[str, Timings]) -> None:
    """Both are by environment. A task may be without timings."""
    _print_table(
        ("Steps", "Brax's return", "jaxpg's return", "jaxpg's steps to Brax's return"),
        {env: _returns_row(sides) for env, sides in results.items()},
    )
    if timings:
        _print_table(
            ("Brax's start-up, s", "jaxpg's", "Brax's steps a second", "jaxpg's", "Ratio"),
            {env: _speed_row(timed) for env, timed in timings.items()},
        )
        _print_table(
            ("Brax's run, s", "jaxpg to Brax's return, s", "Share", "Share without start-up"),
            {env: _time_row(results[env], timed) for env, timed in timings.items()},
        )
    for label, with_start_up in (("with", True), ("without", False)) if timings else ():
        shares = [time_share(results[env], timed, with_start_up) for env, timed in timings.items()]
        mean = statistics.geometric_mean(shares)
        print(f"Geometric mean share, {label} start-up: {_finite(mean, '.3f')}")
    if untimed := [env for env in results if env not in timings]:
        print(f"Not timed: {', '.join(untimed)}")


def _print_table(header: tuple[str, ...], rows: Mapping[str, tuple[str, ...]]) -> None:
    harness.print_table(("Task", *header), [(f"`{env}`", *cells) for env, cells in rows.items()])
    print()


def _steps_to_braxs_final(sides: Sides) -> float:
    return sides["jaxpg"].steps_to(statistics.fmean(sides["brax"].finals))


def _returns_row(sides: Sides) -> tuple[str, ...]:
    ours, peer = sides["jaxpg"].finals, sides["brax"].finals
    return (
        f"{sides['brax'].steps:,}",
        *(f"{statistics.fmean(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in (peer, ours)),
        _finite(_steps_to_braxs_final(sides), ","),
    )


def _speed_row(timings: Timings) -> tuple[str, ...]:
    ours, peer = timings["jaxpg"], timings["brax"]
    return (
        *(f"{each.start_up_seconds:.0f}" for each in (peer, ours)),
        *(f"{each.rate:,.0f}" for each in (peer, ours)),
        harness.median_and_range([a / b for a, b in zip(ours.rates, peer.rates, strict=True)]),
    )


def _time_row(sides: Sides, timings: Timings) -> tuple[str, ...]:
    return (
        f"{timings['brax'].seconds(sides['brax'].steps, with_start_up=True):.0f}",
        _finite(timings["jaxpg"].seconds(_steps_to_braxs_final(sides), with_start_up=True), ".0f"),
        *(_finite(time_share(sides, timings, with_start_up), ".2f") for with_start_up in (True, False)),
    )


def _finite(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "never"


def draw(results: Mapping[str, Sides], path: Path) -> None:
    """A panel for each task, with the mean and the range of the seeds, and Brax's final return dotted."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(2.7 * len(results) + 0.4, 3.1), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for (env, sides), axes in zip(results.items(), panels, strict=True):
        for name, label, colour in (("jaxpg", "jaxpg", "#0072B2"), ("brax", "Brax's PPO", "#D55E00")):
            steps, means = zip(*sides[name].mean_curve.items(), strict=True)
            curves = sides[name].curves
            low, high = ([end(curve[at] for curve in curves) for at in steps] for end in (min, max))
            axes.plot(steps, means, "o-", markersize=3, color=colour, label=label)
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
        final = statistics.fmean(sides["brax"].finals)
        axes.axhline(final, color="0.4", linestyle=":", linewidth=1, label="Brax's final return")
        axes.set(xlabel="environment steps", xlim=(0, None))
        axes.set_title(env, fontsize="medium")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("return")
    lines, caption = panels[0].get_legend_handles_labels(), "mean over seeds, shaded over their range"
    figure.legend(*lines, title=caption, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
