"""Comparing policies that have played the same episodes.

Their scores are an array `[candidate, episode]`, in which higher is better. An episode that diverged, or
that lacks the score, is *void*: its score is NaN. Stopping early may have spared it any amount of cost, so it
counts as the worst episode of all that are compared.
"""

import functools
import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jaxpg.config.results import EVAL_RETURN, Criterion, held_out_returns, prefix_of, task_of
from jaxpg.envs.wrappers.divergence import DIVERGED

Results: TypeAlias = Mapping[str, np.ndarray]
"""What each episode of an evaluation gave, `[member, episode]`, by the names in a row."""

RISK = 0.05
"""How often luck alone may put a candidate clearly ahead of an equal one."""


_PAST_A_LIMIT = -1e60  # below any score that float32 can give


def means_of(results: Results) -> dict[str, np.ndarray]:
    """Each member's means. That of an entry of the info is over the episodes that gave it."""
    returns = EVAL_RETURN, *held_out_returns(results)
    return {
        name: values.mean(1) if name in returns else np.ma.masked_invalid(values).mean(1).filled(np.nan)
        for name, values in results.items()
    }


def scores_of(results: Results, criterion: Criterion) -> np.ndarray:
    scores = criterion.sign * results[criterion.name]
    if criterion.limits:
        excess = excess_of(results, criterion.limits)[:, None]
        scores = np.where(excess > 0, _PAST_A_LIMIT * (1 + excess), scores)
    diverged = results.get(prefix_of(task_of(criterion.name)) + DIVERGED, 0)
    return np.where(np.isfinite(scores) & (diverged == 0), scores, np.nan)


def excess_of(results: Results, limits: Mapping[str, float]) -> np.ndarray:
    """By how large a share, at the worst, each member's means are past their `limits`; 0 if it keeps them."""
    means, limit = np.array([results[name].mean(1) for name in limits]).T, np.array(list(limits.values()))
    scale = np.where(limit == 0, 1, np.abs(limit))
    return np.maximum((means - limit) / scale, 0).max(1)


def ranks(scores: np.ndarray) -> list[int]:
    """Each candidate's rank, from 0 for the worst. Equals share one.

    The mean score decides, except that one with clearly more void episodes than need be comes behind.
    """
    void = np.isnan(scores).astype(float)
    shares, steadiest = void.mean(1), void[void.mean(1).argmin()]
    merits = [
        (-share if _is_positive(each - steadiest, RISK) else 0, mean, -share)
        for each, share, mean in zip(void, shares, _filled(scores).mean(1), strict=True)
    ]
    places = {merit: place for place, merit in enumerate(sorted(set(merits)))}
    return [places[merit] for merit in merits]


def is_ahead(ours: np.ndarray, theirs: np.ndarray, risk: float = RISK) -> bool:
    """Whether `ours` beats `theirs` by more than luck explains: in void episodes, or else in scores.

    Each is `[episode]`, or `[seed, episode]`. With several seeds, the luck is that between seeds.
    """

    def exceeds(first: np.ndarray, second: np.ndarray) -> bool:
        gains = np.atleast_2d(first - second)
        return _is_positive(gains.mean(1) if len(gains) > 1 else gains[0], risk)

    both = np.stack([ours, theirs])
    our_void, their_void = np.isnan(both).astype(float)
    return exceeds(their_void, our_void) or (not exceeds(our_void, their_void) and exceeds(*_filled(both)))


def _filled(scores: np.ndarray) -> np.ndarray:
    void = np.isnan(scores)
    return np.where(void, 0 if void.all() else scores[~void].min(), scores)


def _is_positive(gains: np.ndarray, risk: float) -> bool:
    """Student's one-sided test of the mean, in a form that also holds when all gains are equal."""
    if len(gains) < 2:
        return False
    return bool(gains.mean() > _critical_ratio(len(gains), risk) * math.sqrt(np.square(gains).mean()))


@functools.cache
def _critical_ratio(count: int, risk: float) -> float:
    """The mean of `count` normal draws around 0 exceeds this share of their root mean square with `risk`.

    The ratio is the sine of an angle whose density goes as cosⁿ⁻². Every run needs it, and SciPy's
    distributions are slow to import.
    """
    angles = np.linspace(-np.pi / 2, np.pi / 2, 2**15)
    below = np.cumsum(np.cos(angles) ** (count - 2))
    return math.sin(np.interp(1 - risk, below / below[-1], angles))
