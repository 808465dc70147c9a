"""What a run shows a person: a progress bar on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import io
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN, evaluated
from jaxpg.config.settings import Config
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.store.folder import Summary
from jaxpg.store.logs import Row

ShowProgress: TypeAlias = Callable[[int, list[Row]], None]
"""Takes the step that a chunk reached, and the rows that it logged, if any."""

_SECONDS_BETWEEN_LINES = 1.0
_DIVERGED_SHARE = EVAL_PREFIX + DIVERGED


class Console:
    """Says nothing unless `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def say(self, line: str) -> None:
        try:
            if self._enabled:
                print(line, flush=True)
        except OSError:  # Ctrl-C ends the `tee` of a pipeline first, and the run has yet to save
            self._enabled = False

    @contextlib.contextmanager
    def progress(self, config: Config, first_step: int, game: bool = False) -> Iterator[ShowProgress]:
        """A `game` shows its last evaluation, since its return against itself says nothing."""
        label, shown = ("win rate", "eval_win_rate") if game else ("return", "episode_return")
        started, latest = time.perf_counter(), "-"

        def status(step: int, rows: list[Row]) -> str:
            nonlocal latest
            if scores := [row[shown] for row in rows if row.get(shown) is not None]:
                latest = f"{statistics.fmean(scores):.5g}"
                if diverged := sum(row.get(DIVERGED, 0) for row in rows):
                    latest += f" ({diverged:,} diverged)"
            rate = max(step - first_step, 1) / (time.perf_counter() - started)
            left = datetime.timedelta(seconds=round(min(max(config.budget - step, 0) / rate, 1e12)))
            return f"{label} {latest:>7}  {rate * config.num_members:,.0f} steps/s  {left} left"

        printed = started

        def print_line(step: int, rows: list[Row]) -> None:
            nonlocal printed
            line = f"step {step:>{len(f'{config.budget:,}')},}  {status(step, rows)}"
            if rows and (step >= config.budget or time.perf_counter() - printed >= _SECONDS_BETWEEN_LINES):
                printed = time.perf_counter()
                self.say(line)

        if not (self._enabled and sys.stdout.isatty()):
            yield print_line
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn

        bar = Progress(BarColumn(20), TaskProgressColumn(), "{task.description}", refresh_per_second=4)
        task = bar.add_task("", total=config.budget, completed=first_step)
        try:
            with contextlib.suppress(OSError):  # the terminal may close at any time, and the run has to save
                bar.start()
            yield lambda step, rows: bar.update(task, completed=step, description=status(step, rows))
        finally:
            with contextlib.suppress(OSError):
                bar.stop()

    def results(self, summary: Summary) -> None:
        """The score of one member, or the table of a population."""
        if not self._enabled:
            return
        if summary["steps_per_second"] is not None:  # a state from `jaxpg.save` was not timed
            self.say(
                f"{summary['steps']:,} steps at {summary['steps_per_second']:,.0f} a second, "
                f"after {summary['compile_seconds']:.1f} s of compiling"
            )
        members = summary["members"]
        if "winners" in summary:
            self._winners(summary)
        elif len(members) > 1:
            self.say(_table(summary["settings"]))
            self._standing(summary)
        else:
            self.say(f"Final evaluation: {_score(members[0])} over {summary['eval_episodes']} episodes")
            for name in evaluated(members[0]):
                if name not in (EVAL_RETURN, _DIVERGED_SHARE):
                    self.say(f"  {name.removeprefix(EVAL_PREFIX)}: {_number(members[0][name])}")
        judged = [members[n] for n in summary.get("winners", range(len(members)))]
        self._against_random_play(judged)
        for entry in (entry for entry in judged if "keeps_limits" in entry):
            self.say((f"Member {entry['member']}: " if len(members) > 1 else "") + entry["verdict"])

    def _standing(self, summary: Summary) -> None:
        """What the table leaves open."""
        if len({str(entry.get("env_params")) for entry in summary["members"]}) > 1:
            self.say("Callbacks left the members on different tasks, and each one's score is for its own.")
        if chosen := summary.get("chosen"):
            self.say(f"The run's policy is member {chosen['member']}: {chosen['reason']}.")

    def _against_random_play(self, members: list[dict[str, Any]]) -> None:
        if not (behind := [entry for entry in members if entry.get("beats_random") is False]):
            return
        first = behind[0]
        subject = f"Member {first['member']}" if len(members) > 1 else "The final policy"
        self.say(
            f"{subject} is no better than random play, as far as its episodes show: "
            f"{_number(first[EVAL_RETURN])} against {_number(first['random_return'])}."
        )
        for suggestion in first["suggestions"]:
            self.say(f"  {suggestion}")
        if len(behind) > 1:
            self.say(
                f"That holds for {len(behind)} of {len(members)} members; see beats_random in the summary."
            )

    def _winners(self, summary: Summary) -> None:
        for entry in (summary["members"][winner] for winner in summary["winners"]):
            numbers = ", ".join(f"{name}={v:.4g}" for name, v in entry["lineage"][-1]["settings"].items())
            self.say(
                f"Seed {entry['seed']}: member {entry['member']} wins, with {numbers}; "
                f"{_score(entry)} over {summary['eval_episodes']} fresh episodes"
            )
        if (over_seeds := summary["settings"][0])["low"] is not None:
            iqm, low, high = (_number(over_seeds[name]) for name in ("iqm", "low", "high"))
            self.say(f"Interquartile mean of the winners: {iqm}, with a 95 % interval of {low} to {high}")


def _table(entries: list[dict[str, Any]]) -> str:
    import rich.box
    import rich.console
    import rich.table

    swept, diverged = list(entries[0]["settings"]), [DIVERGED] if DIVERGED in entries[0] else []
    held_out = evaluated(entries[0])
    columns = [*swept, "members", "failed", *diverged, "mean", "IQM", "95 % interval"]
    columns += [*(f"IQM of {name}" for name in held_out), ""]
    table = rich.table.Table(*columns, box=rich.box.SIMPLE_HEAD, show_edge=False)
    for entry in entries:
        first, last = entry["members"][0], entry["members"][-1]
        table.add_row(
            *(f"{float(value):.4g}" for value in entry["settings"].values()),
            f"{first}-{last}" if last > first else str(first),
            str(entry["failed"]),
            *(_share(entry[name]) for name in diverged),
            _number(entry["mean"]),
            _number(entry["iqm"]),
            "-" if entry["low"] is None else f"{_number(entry['low'])} to {_number(entry['high'])}",
            *(_number(entry[name] and entry[name]["iqm"]) for name in held_out),
            "best" if entry["best"] and swept else "",
        )
    text = io.StringIO()
    rich.console.Console(file=text, width=400, force_jupyter=False).print(table)  # never cut a number short
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _score(member: dict[str, Any]) -> str:
    """An episode that diverged has only the return of its steps until then, so the share goes with it."""
    share = f" ({_share(member[_DIVERGED_SHARE])} diverged)" if _DIVERGED_SHARE in member else ""
    return _number(member[EVAL_RETURN]) + share


def _share(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.3g} %"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"
