"""What a run shows a person: a progress bar on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from jaxpg.config.settings import Config
from jaxpg.runs.folder import Row


class Console:
    """Says nothing unless `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def say(self, line: str) -> None:
        if self._enabled:
            print(line, flush=True)

    @contextlib.contextmanager
    def progress(self, config: Config, first_step: int) -> Iterator[Callable[[list[Row]], None]]:
        """Gives the function to call with each logging point's rows."""
        started, latest = time.perf_counter(), "-"

        def status(rows: list[Row]) -> tuple[int, str]:
            nonlocal latest
            step = min(row["step"] for row in rows)
            if returns := [row["episode_return"] for row in rows if row["episode_return"] is not None]:
                latest = f"{statistics.fmean(returns):.5g}"
            rate = max(step - first_step, 1) / (time.perf_counter() - started)
            left = datetime.timedelta(seconds=round(min(max(config.budget - step, 0) / rate, 1e12)))
            return step, f"return {latest:>7}  {rate * config.num_members:,.0f} steps/s  {left} left"

        if not (self._enabled and sys.stdout.isatty()):
            yield lambda rows: self.say("step {:>13,}  {}".format(*status(rows)))
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn

        with Progress(BarColumn(20), TaskProgressColumn(), "{task.description}", refresh_per_second=4) as bar:
            task = bar.add_task("", total=config.budget, completed=first_step)

            def show(rows: list[Row]) -> None:
                step, text = status(rows)
                bar.update(task, completed=step, description=text)

            yield show

    def results(self, summary: dict[str, Any]) -> None:
        """The score of one member, or the table of a population."""
        if not self._enabled:
            return
        self.say(
            f"{summary['steps']:,} steps at {summary['steps_per_second']:,.0f} a second, after {summary['compile_seconds']:.1f} s of compiling"
        )
        if len(summary["members"]) == 1:
            self.say(
                f"Final evaluation: {_number(summary['members'][0]['eval_return'])} over {summary['eval_episodes']} episodes"
            )
            return
        import rich.box
        import rich.console
        import rich.table

        swept = list(summary["settings"][0]["settings"])
        table = rich.table.Table(
            *swept, "seeds", "failed", "mean", "IQM", "95 % interval", "", box=rich.box.SIMPLE_HEAD
        )
        for entry in summary["settings"]:
            interval = "-" if entry["low"] is None else f"{_number(entry['low'])} to {_number(entry['high'])}"
            table.add_row(
                *(f"{float(value):.4g}" for value in entry["settings"].values()),
                *(
                    str(len(entry["members"])),
                    str(entry["failed"]),
                    _number(entry["mean"]),
                    _number(entry["iqm"]),
                ),
                *(interval, "best" if entry["best"] and swept else ""),
            )
        rich.console.Console(width=None if sys.stdout.isatty() else 200).print(table)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"
