"""Each member's best policy: the first in its periodic evaluations, if that then clearly beats its last."""

import numpy as np

from jaxpg.config.results import EVAL_RETURN, PAST
from jaxpg.runs.ranking import Results, is_ahead, means_of, ranks, scores_of
from jaxpg.runs.session import Session
from jaxpg.store.arrays import Arrays
from jaxpg.training.evaluation import FINAL, PERIODIC, PLAYOFF

_FEWEST_IN_A_PLAYOFF = 8  # episodes; in fewer, hardly any lead is clear


class Best:
    """Keeps each member's *leader* in the `arrays` that a checkpoint holds, beginning with those of `saved`.

    The playoff only sets the flag `best.is_last`, so that a run which goes on still has its leaders.
    """

    def __init__(self, session: Session, saved: Arrays) -> None:
        self._session, self._config = session, session.population.config
        self.arrays: Arrays = {name: array for name, array in saved.items() if name.startswith("best.")}
        for unused in ("best.eval_return", "best.outdated"):  # from format 2
            self.arrays.pop(unused, None)
        self._scores: np.ndarray = np.empty(0)
        """The leaders' on the periodic episodes of `_tasks`."""
        self._tasks: list[dict[str, float]] | None = None

    def reopen(self) -> None:
        """Training goes on, so the last policy will be another."""
        self.arrays.pop("best.is_last", None)

    def consider(self, results: Results, steps: np.ndarray) -> None:
        """Each current policy that did as well as its leader on the periodic episodes takes its place."""
        criterion, has_leader = self._session.criterion, self._has_leader()
        scores, means = scores_of(results, criterion), criterion.sign * means_of(results)[criterion.name]
        tasks = self._session.tasks()
        if not has_leader.any():
            self._scores = scores
        elif tasks != self._tasks or PAST in self._config.eval_opponents:  # their scores no longer hold
            replayed = self._session.play(PERIODIC, scores.shape[1], has_leader, self.arrays)
            self._scores = scores_of(replayed, criterion)
        self._tasks = tasks
        holds = has_leader & [_outranks(*pair) for pair in zip(self._scores, scores, strict=True)]
        if (leads := np.isfinite(means) & ~holds).any():
            current = {"best.score": np.where(leads, means, -np.inf), "best.step": steps}
            self._scores = _where_each(leads, scores, self._scores)
            self.arrays = {
                name: _where_each(leads, new, self.arrays.get(name, new))
                for name, new in (self._session.policy_arrays("best") | current).items()
            }

    def settle(self, sound: np.ndarray, steps: np.ndarray) -> None:
        """The playoff. Luck helped to pick the leader, so it meets the last policy on other episodes."""
        if not (has_leader := self._has_leader()).any():
            return
        is_last = sound & has_leader
        if (contested := is_last & (self.arrays["best.step"] != steps)).any():
            episodes = max(self._config.periodic_episodes, _FEWEST_IN_A_PLAYOFF)
            if self._config.cost_limits:  # a policy that uses its limit up lies close to it
                episodes = max(episodes, self._config.eval_episodes)
            leaders, lasts = (
                scores_of(self._session.play(PLAYOFF, episodes, contested, whose), self._session.criterion)
                for whose in (self.arrays, None)
            )
            for member in np.flatnonzero(contested):
                is_last[member] = not _wins_playoff(leaders[member], lasts[member])
        self.arrays = self.arrays | {"best.is_last": is_last}

    def summaries(self, final: Results, steps: np.ndarray) -> list[dict[str, float]]:
        """Each member's entries in `summary.json`. `final` is the last policies' final evaluation."""
        has_leader, criterion = self._has_leader(), self._session.criterion
        earlier, means = has_leader & ~self.arrays.get("best.is_last", np.False_), means_of(final)
        if earlier.any():
            theirs = means_of(self._session.play(FINAL, self._config.eval_episodes, earlier, self.arrays))
            means = {name: np.where(earlier, theirs[name], means[name]) for name in means}
            steps = np.where(earlier, self.arrays["best.step"], steps)
        columns = {f"best_{name}": values for name, values in means.items()} | {"best_step": steps}
        if criterion[:2] != (EVAL_RETURN, 1):
            columns["best_score"] = means[criterion.name]
        return [
            {name: values[member].item() for name, values in columns.items() if has_one}
            for member, has_one in enumerate(has_leader)
        ]

    def _has_leader(self) -> np.ndarray:
        return np.isfinite(self.arrays.get("best.score", np.full(self._config.num_members, -np.inf)))


def _outranks(ours: np.ndarray, theirs: np.ndarray) -> bool:
    our_rank, their_rank = ranks(np.stack([ours, theirs]))
    return our_rank > their_rank


def _wins_playoff(leader: np.ndarray, last: np.ndarray) -> bool:
    """The last policy has the benefit of the doubt, unless more of its episodes are void."""
    if np.isnan(last).sum() > np.isnan(leader).sum():
        return _outranks(leader, last)
    return is_ahead(leader, last)


def _where_each(members: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(members.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)
