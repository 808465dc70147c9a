"""Scores over seeds: the interquartile mean, and how far to trust it.

`strata` are the scores of each environment's seeds, `[..., seed]`. Every environment counts equally, however
many seeds it has, so an interval is as wide as if each had only the fewest.
`tests/reports/test_calibration.py` checks every interval here by simulation.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Strata = Sequence[np.ndarray]

# With the textbook's 0.975 and 1.96, the interval of a few skewed scores holds less than 93 % of the time.
_STUDENT_LEVEL = 0.99
_WILSON_QUANTILE = 2.15
_UNSEEN_RANGE = 6
"""An environment's best and worst may lie past those of its n seeds, by their range times this over n."""
_FEWEST_THAT_TIE = 11
"""If a quarter of all seeds would score otherwise, ten still tie by chance more than 5 % of the time."""


class Estimate(NamedTuple):
    """A statistic, and the ends of its 95 % interval, which are NaN if there is none. All are `[...]`."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """The mean along the last axis without the lowest and the highest ⌊n/4⌋ of the n scores.

    This is `scipy.stats.trim_mean(scores, 0.25)`, which takes seconds to import.
    """
    ordered = np.sort(np.asarray(scores, float))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate(strata: Strata) -> Estimate:
    """The interquartile mean of all the scores, in an interval that spans two others.

    Student's interval suits a few seeds whose scores form one cluster. The other moves a share of each
    environment's seeds from its best end to its worst, or the other way. That suits scores of any shape,
    such as those of seeds that either solve a task or do not, once there are enough seeds to show it.

    There is no interval if an environment has one seed, or if a few seeds all tie.
    """
    strata = [np.sort(np.asarray(stratum, float)) for stratum in strata]
    counts = [stratum.shape[-1] for stratum in strata]
    # Without weights, round scores give a round mean.
    value = _pooled(strata, 0.0) if len(set(counts)) > 1 else interquartile_mean(np.concatenate(strata, -1))
    if min(counts) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    margin, seeds = _student_margin(strata), len(counts) * min(counts)
    moved = 1 / math.sqrt(seeds)  # two standard errors of a share, at the most
    low = np.minimum(value - margin, _pooled(strata, -moved))
    high = np.maximum(value + margin, _pooled(strata, moved))
    tie = np.all([stratum[..., 0] == stratum[..., -1] for stratum in strata], axis=0)
    at_a_tie = value if seeds >= _FEWEST_THAT_TIE else np.nan
    return Estimate(value, np.where(tie, at_a_tie, low), np.where(tie, at_a_tie, high))


def share_estimate(share: np.ndarray, counts: Sequence[int]) -> Estimate:
    """`share`, a mean over environments of the share of `counts` seeds that succeed, in Wilson's interval.

    That interval is too short next to 0 and 1, where the exact one-sided 95 % bound takes over.
    """
    from scipy.special import betaincinv

    if min(counts) < 2:
        return Estimate(share, share * np.nan, share * np.nan)
    count, z = len(counts) * min(counts), _WILSON_QUANTILE

    def lowest(wins: np.ndarray) -> np.ndarray:
        wilson = (wins + z**2 / 2 - z * np.sqrt(wins * (count - wins) / count + z**2 / 4)) / (count + z**2)
        return np.where(wins > 0, np.minimum(wilson, betaincinv(wins, count - wins + 1, 0.05)), 0.0)

    return Estimate(share, lowest(count * share), 1 - lowest(count * (1 - share)))


def mean_estimate(scores: np.ndarray) -> Estimate:
    """The mean of the `scores` of episodes, in an interval that holds for skewed ones too.

    Student's is too short on the side of a tail that the episodes have barely seen. So each end is also taken
    with two more episodes as far out on that side as any, as Agresti and Coull do for a share. Scores that
    all tie have no interval, unless they are 0 or 1, and so may be a share.
    """
    from scipy.special import stdtrit

    mean = scores.mean() if scores.size else np.nan
    if scores.size < 2 or not np.isfinite(mean):
        return Estimate(mean, np.nan, np.nan)
    if np.isin(scores, (0, 1)).all():
        return Estimate(*map(float, share_estimate(np.asarray(mean), [scores.size])))
    if scores.min() == scores.max():
        return Estimate(mean, np.nan, np.nan)

    def ends(sample: np.ndarray) -> np.ndarray:
        margin = stdtrit(scores.size - 1, 0.975) * sample.std(ddof=1) / math.sqrt(sample.size)
        return sample.mean() + np.array([-margin, margin])

    found = [ends(np.append(scores, more)) for more in ([], [scores.min()] * 2, [scores.max()] * 2)]
    return Estimate(mean, np.min(found), np.max(found))


def summarize(scores: Sequence[float]) -> dict[str, float | None]:
    """`mean`, `iqm`, and the 95 % interval of the latter as `low` and `high`, which are None without one."""
    iqm, low, high = (None if np.isnan(end) else float(end) for end in estimate([np.asarray(scores)]))
    return {"mean": float(np.mean(scores)), "iqm": iqm, "low": low, "high": high}


def _pooled(strata: Strata, moved: float) -> np.ndarray:
    """The interquartile mean of sorted `strata`, with the share `moved` of each gone from bottom to top.

    A negative share goes the other way. The n scores get weights that sum to n, and a weight of ⌊n/4⌋ is cut
    from each end.
    """
    every = np.concatenate(strata, axis=-1)
    least, most, count = every.min(-1, keepdims=True), every.max(-1, keepdims=True), every.shape[-1]
    values, shares = [], []
    for stratum in strata:
        worst, best, size = stratum[..., :1], stratum[..., -1:], stratum.shape[-1]
        unseen = (best - worst) * _UNSEEN_RANGE / size
        values += [np.maximum(worst - unseen, least), stratum, np.minimum(best + unseen, most)]
        shares.append(np.diff(np.clip(np.linspace(0, 1, size + 1) - moved, 0, 1), prepend=0, append=1))
    scores = np.concatenate(values, axis=-1)
    order = np.argsort(scores, axis=-1)
    weights = np.concatenate(shares)[order] * count / len(strata)
    ends, cut = np.cumsum(weights, axis=-1), count // 4
    kept = np.clip(ends, cut, count - cut) - np.clip(ends - weights, cut, count - cut)
    return np.average(np.take_along_axis(scores, order, -1), axis=-1, weights=kept)


def _student_margin(strata: Strata) -> np.ndarray:
    """Half the width of Student's interval. As in Yuen's, the extreme tenths are clipped against outliers."""
    from scipy.special import stdtrit

    scores = np.sort(np.concatenate(strata, axis=-1))
    count, seeds = scores.shape[-1], min(stratum.shape[-1] for stratum in strata)
    cut = count // 10
    clipped = [np.clip(stratum, scores[..., [cut]], scores[..., [-1 - cut]]) for stratum in strata]
    variances = np.array([stratum.var(axis=-1, ddof=1) for stratum in clipped])
    total = variances.sum(axis=0)
    parts = np.divide(variances, total, out=np.ones_like(variances), where=total > 0)
    freedom = (seeds - 1) / (parts**2).sum(axis=0)  # Welch's
    return stdtrit(freedom, _STUDENT_LEVEL) * np.sqrt(total / seeds) / len(strata) / (1 - 2 * cut / count)


def probability_of_improvement(ours: Strata, theirs: Strata) -> Estimate:
    """How likely one of our seeds is to beat one of theirs, on a random environment. A tie counts half.

    Whatever the scores, it varies no more than a share of the smaller group's seeds does.
    """
    from scipy import stats

    def on_one(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # Mann and Whitney's U, from ranks, which spares comparing every pair.
        ranks, n, m = stats.rankdata(np.concatenate([x, y], axis=-1), axis=-1), x.shape[-1], y.shape[-1]
        return (ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m)

    pairs = list(zip(ours, theirs, strict=True))
    share = np.mean([on_one(x, y) for x, y in pairs], axis=0)
    return share_estimate(share, [min(x.shape[-1], y.shape[-1]) for x, y in pairs])


def performance_profile(strata: Strata, thresholds: np.ndarray) -> Estimate:
    """The share of seeds that score above each of `thresholds`, as `[threshold, ...]`."""
    share = np.mean([np.less.outer(thresholds, scores).mean(axis=-1) for scores in strata], axis=0)
    return share_estimate(share, [scores.shape[-1] for scores in strata])
