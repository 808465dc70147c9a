"""The numbers of a comparison: final scores, their common scale, and the statistics of each method."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxpg.config.results import EVAL_RETURN, criterion_of, evaluated, prefix_of, task_of
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.errors import InputError, unknown
from jaxpg.kinds import ListOf, finite_number
from jaxpg.reports.statistics import Estimate, Strata, estimate, probability_of_improvement
from jaxpg.studies.gathering import Seed
from jaxpg.studies.origins import in_words

_log = logging.getLogger("jaxpg")

_TOLERATED_DIVERGENCE = 0.05
"""By how large a share of its episodes a seed may diverge more than the steadiest on its environment."""


class Scale(NamedTuple):
    """How one environment's scores are normalised.

    Attributes:
        zero: The score that counts as 0.
        one: The score that counts as 1.
        worst: The worst that was reached, which may lie past `zero` if the user chose that.
    """

    zero: float
    one: float
    worst: float

    @classmethod
    def of(cls, scores: np.ndarray, sign: int, bounds: Sequence[float] | None) -> Self:
        """Between `bounds`, or else the worst and the best of `scores`. Lower is better if `sign` is −1."""
        known = scores[~np.isnan(scores)].tolist()
        worst, best = (min(known, default=0.0), max(known, default=0.0))[::sign]
        zero, one = bounds or (worst, best)
        return cls(zero, one, worst)

    def normalized(self, scores: ArrayLike) -> np.ndarray:
        """Where all scores tie, each is the best one, 1."""
        above_zero = np.asarray(scores, float) - self.zero
        return above_zero / (self.one - self.zero) if self.one != self.zero else above_zero + 1

    @property
    def of_failure(self) -> float:
        """The normalised score of a seed that failed. Leaving it out would reward a method for failing."""
        return min(0.0, float(self.normalized(self.worst)))


class Comparison:
    """Methods side by side. The arguments are those of `compare`.

    Attributes:
        labels: The methods, in the order in which they came. Their place here sets their colour.
        envs: The environments, likewise.
        shared_envs: Those that every method has, which are the ones that the aggregates cover.
        seeds: By label and environment.
        scores: Likewise, `[seed]`. That of a seed that failed is NaN.
        counted: Those scores as the aggregates take them, in which a seed that diverges clearly more than
            another has failed too: an episode that ends early may have been spared any amount of cost.
        bounds: By environment, the scores that the user chose as 0 and 1.
    """

    def __init__(
        self, seeds: Sequence[Seed], metric: str, baseline: str | None, bounds: Mapping[str, Sequence[float]]
    ) -> None:
        sound = [one for one in seeds if not one.result["failed"]]
        if not sound:
            first = seeds[0]
            raise InputError(f"every seed failed; the first, in {first.folder}: {first.result['failure']}")
        self.metric, self.sign, _ = criterion_of(metric, evaluated(sound[0].result), "metric")
        self._diverged_share = prefix_of(task_of(self.metric)) + DIVERGED
        self.labels = list(dict.fromkeys(one.label for one in seeds))
        self.baseline = self.labels[0] if baseline is None else baseline
        if self.baseline not in self.labels:
            raise unknown("baseline", self.baseline, self.labels)

        self.seeds: dict[tuple[str, str], list[Seed]] = {}
        for one in seeds:
            self.seeds.setdefault((one.label, one.env), []).append(one)
        self.envs = list(dict.fromkeys(one.env for one in seeds))
        if task := task_of(self.metric):
            self._check_same_task(task)
        self.scores = {key: np.array(list(map(self._score, group))) for key, group in self.seeds.items()}
        self.counted = {key: np.where(self._unsteady(*key), np.nan, self.scores[key]) for key in self.seeds}
        self.bounds = {env: self._checked_bounds(env, ends) for env, ends in bounds.items()}
        self._scales = {
            env: Scale.of(_all_on(env, self.counted), self.sign, self.bounds.get(env)) for env in self.envs
        }
        self.shared_envs = [env for env in self.envs if all((one, env) in self.seeds for one in self.labels)]
        self._warn(seeds)

    def strata(self, label: str, failed: float | None = None) -> Strata:
        """The normalised scores of `label` on each shared environment; of failed seeds, `failed` if given."""
        return [
            np.where(
                np.isnan(self.counted[label, env]),
                self._scales[env].of_failure if failed is None else failed,
                self._scales[env].normalized(self.counted[label, env]),
            )
            for env in self.shared_envs
        ]

    @functools.cached_property
    def by_env(self) -> dict[tuple[str, str], Estimate]:
        """The interquartile mean of the sound seeds' raw scores, by label and environment."""
        sound = {key: scores[~np.isnan(scores)] for key, scores in self.scores.items()}
        return {
            key: estimate([scores]) if scores.size else Estimate(np.nan, np.nan, np.nan)
            for key, scores in sound.items()
        }

    @functools.cached_property
    def held_out(self) -> dict[tuple[str, str], dict[str, Estimate]]:
        """The returns on the `eval_tasks` that a label's seeds share, by environment and task.

        Tasks of one name that differ are told apart by their settings.
        """
        found: dict[tuple[str, str, str], dict[str, Estimate]] = {}
        for (label, env), group in self.seeds.items() if self.metric == EVAL_RETURN else ():
            for task, variant in group[0].origin.eval_tasks.items():
                scores = [
                    one.result.get(prefix_of(task) + "return") for one in group if not one.result["failed"]
                ]
                if (
                    scores
                    and None not in scores
                    and all(one.origin.eval_tasks.get(task) == variant for one in group)
                ):
                    found.setdefault((env, task, in_words(variant)), {})[label] = estimate([np.array(scores)])
        names = [key[:2] for key in found]
        return {
            (env, task if names.count((env, task)) == 1 else f"{task} ({variant})"): by_label
            for (env, task, variant), by_label in found.items()
        }

    @functools.cached_property
    def aggregate(self) -> dict[str, Estimate]:
        """That of the normalised scores, by label. Empty without a shared environment."""
        return {label: estimate(self.strata(label)) for label in self.labels if self.shared_envs}

    @functools.cached_property
    def improvement(self) -> dict[str, Estimate]:
        """The probability of improvement over the baseline, for each other label. Likewise empty."""
        theirs = self.strata(self.baseline, failed=-np.inf)  # a failed seed loses to any other
        return {
            label: probability_of_improvement(self.strata(label, failed=-np.inf), theirs)
            for label in self.labels
            if self.shared_envs and label != self.baseline
        }

    @functools.cached_property
    def differences(self) -> dict[str, dict[str, str]]:
        """By setting and label, the values of each setting in which two methods differ on an environment.

        A method whose value depends on the environment has one for each, in their order. One whose algorithm
        does so is not one method, so that is shown as well.
        """
        methods = {key: group[0].origin.method for key, group in self.seeds.items()}
        found = {}
        for name in dict.fromkeys(["algo", "total_steps", *(name for m in methods.values() for name in m)]):
            values = {key: in_words(method[name]) for key, method in methods.items() if name in method}
            on_each = [{value for (_, other), value in values.items() if other == env} for env in self.envs]
            if max(map(len, on_each)) > 1 or (name == "algo" and len(set(values.values())) > 1):
                found[name] = {label: self._over_envs(label, values) for label in self.labels}
        return found

    def seed_count(self, label: str) -> str:
        counts = [len(group) for (name, _), group in self.seeds.items() if name == label]
        return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else str(counts[0])

    def records(self) -> list[dict[str, Any]]:
        """Every statistic as a flat dictionary: the rows of the CSV file, and what `compare` returns."""

        def record(label: str, statistic: str, found: Estimate, env: str | None = None) -> dict[str, Any]:
            seeds = [one for name in ([env] if env else self.shared_envs) for one in self.seeds[label, name]]
            baseline = self.baseline if statistic == "probability_of_improvement" else None
            method = self.seeds[label, env][0].origin.method if env else {}
            settings = [
                f"{name}={in_words(method[name]) if env else by_label[label]}"
                for name, by_label in self.differences.items()
                if (name in method if env else by_label[label])
            ]
            return (
                {"label": label, "statistic": statistic, "env": env, "baseline": baseline}
                | {name: None if np.isnan(end) else float(end) for name, end in found._asdict().items()}
                | {"seeds": len(seeds), "failed": sum(one.result["failed"] for one in seeds)}
                | {"settings": ", ".join(settings)}
            )

        return [
            *(record(label, "iqm", found, env) for (label, env), found in self.by_env.items()),
            *(
                record(label, f"iqm on {task}", found, env)
                for (env, task), by_label in self.held_out.items()
                for label, found in by_label.items()
            ),
            *(record(label, "normalized_iqm", found) for label, found in self.aggregate.items()),
            *(record(label, "probability_of_improvement", p) for label, p in self.improvement.items()),
        ]

    def cells(self) -> list[list[str]]:
        """The table to read: a column for each method, a row for each environment, then the aggregates."""

        def row(name: str, by_label: Mapping[str, Estimate]) -> list[str]:
            texts = {label: _with_interval(found, 2) for label, found in by_label.items()}
            return [name, *(texts.get(label, "") for label in self.labels)]

        rows = [["Environment", *self.labels]]
        rows += [[env, *(self._cell(label, env) for label in self.labels)] for env in self.envs]
        rows += [row(f"{env}, on {task}", by_label) for (env, task), by_label in self.held_out.items()]
        if self.aggregate:
            some = f", {len(self.shared_envs)} of {len(self.envs)}" * (self.shared_envs != self.envs)
            rows.append(row(f"Normalised IQM{some}", self.aggregate))
        if self.improvement:
            rows.append(row(f"P(beats {self.baseline})", self.improvement))
        rows.append(["Seeds", *map(self.seed_count, self.labels)])
        return rows + [[name, *by_label.values()] for name, by_label in self.differences.items()]

    def _cell(self, label: str, env: str) -> str:
        if (label, env) not in self.scores:
            return ""
        scores = self.scores[label, env]
        if (failed := np.isnan(scores).sum()) == len(scores):
            return "failed"
        largest = np.nanmax(np.abs(_all_on(env, self.scores)))
        decimals = max(0, 2 - math.floor(math.log10(largest))) if largest else 2  # three digits of that one
        text = _with_interval(self.by_env[label, env], decimals)
        if diverged := np.nanmean(self._diverged(label, env)):
            text += f", {100 * diverged:.2g} % diverged" if diverged < 0.995 else ", all diverged"
        return f"{text}, {failed} failed" if failed else text

    def _over_envs(self, label: str, values: Mapping[tuple[str, str], str]) -> str:
        ours = [values.get((label, env), "") for env in self.envs if (label, env) in self.seeds]
        return ours[0] if len(set(ours)) == 1 else "; ".join(value or "none" for value in ours)

    def _diverged(self, label: str, env: str) -> np.ndarray:
        """The share of each seed's final episodes that diverged; NaN for one that failed."""
        results = [one.result for one in self.seeds[label, env]]
        return np.array(
            [np.nan if result["failed"] else result.get(self._diverged_share) or 0.0 for result in results]
        )

    def _unsteady(self, label: str, env: str) -> np.ndarray:
        shares = np.concatenate([self._diverged(*key) for key in self.seeds if key[1] == env])
        return self._diverged(label, env) > np.fmin.reduce(shares) + _TOLERATED_DIVERGENCE

    def _score(self, one: Seed) -> float:
        if one.result["failed"]:
            return math.nan
        if not isinstance(score := one.result.get(self.metric), int | float) or not math.isfinite(score):
            raise InputError(f"{one.folder} has no final {self.metric} for its member {one.member}")
        return float(score)

    def _check_same_task(self, task: str) -> None:
        first: dict[str, Seed] = {}
        for one in (one for group in self.seeds.values() for one in group):
            other = first.setdefault(one.env, one)
            if one.origin.eval_tasks.get(task) != other.origin.eval_tasks.get(task):
                raise InputError(f"{other.folder} and {one.folder} do not have the same eval_tasks.{task}")

    def _checked_bounds(self, env: str, ends: Sequence[float]) -> tuple[float, ...]:
        if env not in self.envs:
            raise unknown("environment in bounds:", env, self.envs)
        ends = ListOf(finite_number)(f"the bounds of {env}", ends)
        if len(ends) != 2 or (ends[1] - ends[0]) * self.sign <= 0:
            raise InputError(f"the bounds of {env} must be a worse score and then a better one, not {ends}")
        return ends

    def _warn(self, seeds: Sequence[Seed]) -> None:
        if failed := [one for one in seeds if one.result["failed"]]:
            _log.warning(
                "warning: %d failed seed(s) count as the worst in the aggregates; the first, in %s: %s",
                *(len(failed), failed[0].folder, failed[0].result.get("failure")),
            )
        if partial := dict.fromkeys(one.env for one in seeds if one.env not in self.shared_envs):
            message = "warning: the aggregates leave out what not every label has scores on: %s"
            _log.warning(message, "; ".join(partial))


def _all_on(env: str, scores: Mapping[tuple[str, str], np.ndarray]) -> np.ndarray:
    return np.concatenate([of_label for (_, name), of_label in scores.items() if name == env])


def _with_interval(found: Estimate, decimals: int) -> str:
    value, low, high = (f"{float(number):z.{decimals}f}".replace("-", "−") for number in found)
    return value if np.isnan(found.low) else f"{value} ({low}, {high})"
