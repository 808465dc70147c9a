"""Copies of an environment on several cores.

Gymnasium's `AsyncVectorEnv` starts a process for each of its environments, and exchanges a message with
each in every step. So each of its environments is here a share of ours, and this process steps one more.
"""

import atexit
import contextlib
import functools
import signal
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np

from jaxpg.envs.host.copies import Copies
from jaxpg.envs.host.parcels import Parcel
from jaxpg.envs.host.pool import Entries, EnvFailure, Stepped, calling
from jaxpg.envs.host.spawning import open_in_a_worker, starting_workers
from jaxpg.envs.host.values import rows_of
from jaxpg.types import Action, PyTree

_CLOSING_SECONDS = 5


class Workers:
    """A `Pool` in `shares` parts. Environment i is in share i mod `shares`, and share 0 stays here."""

    def __init__(self, copies: Callable[[], Copies], parcel: Parcel, shares: int) -> None:
        """`parcel` holds `copies`."""
        self._own, self._shares = copies(), shares
        others = [functools.partial(_Share, parcel, number) for number in range(1, shares)]
        with starting_workers():
            self._others = gymnasium.vector.AsyncVectorEnv(
                others, shared_memory=False, context="spawn", daemon=False
            )
        atexit.register(self.close)

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        return self._in_every_share("reset", rows, seeds, varied)

    def step(self, rows: np.ndarray, actions: Action) -> Stepped:
        return self._in_every_share("step", rows, actions)

    def render(self) -> PyTree:
        return self._own.render()

    def forget(self) -> None:
        """Close the environments, but keep the processes. The next reset builds new ones."""
        self._own.close()
        self._others.call("forget")

    def close(self) -> None:
        atexit.unregister(self.close)
        others = self._others
        for pipe in filter(None, others.parent_pipes):
            with contextlib.suppress(OSError):  # its process is gone
                pipe.send(("close", None))
        for process in others.processes:  # `AsyncVectorEnv.close` would wait for ever on one that hangs
            process.join(_CLOSING_SECONDS)
            process.kill()
            process.join()
        others.closed = True
        self._own.close()

    def _in_every_share(self, method: str, rows: np.ndarray, *inputs: PyTree) -> PyTree:
        places = [np.flatnonzero(rows % self._shares == share) for share in range(self._shares)]
        calls = [rows_of((rows, *inputs), at) if at.size else None for at in places]
        if not any(calls[1:]):
            return getattr(self._own, method)(rows, *inputs)
        try:
            self._others.call_async("answer", method, calls)
            answers = [calls[0] and getattr(self._own, method)(*calls[0]), *self._others.call_wait()]
        except (EOFError, OSError) as error:
            raise self._death() from error
        for answer in answers:
            if isinstance(answer, EnvFailure):
                raise answer
        return _joined([answer for answer in answers if answer is not None], np.concatenate(places).argsort())

    def _death(self) -> EnvFailure:
        for process in self._others.processes:
            process.join(0.5)
            if code := process.exitcode:
                how = f"of {signal.Signals(-code).name}" if code < 0 else f"with exit status {code}"
                return EnvFailure(f"a worker process of the environment died {how}")
        return EnvFailure("a worker process of the environment stopped")


class _Share(gymnasium.Env):
    """What `AsyncVectorEnv` takes for one environment. Only `answer` and `forget` are ever called."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, parcel: Parcel[Callable[[], Copies]], number: int) -> None:
        self._parcel, self._number = parcel, number
        self._copies: Copies | None = None

    def answer(self, method: str, calls: list[tuple[PyTree, ...] | None]) -> PyTree:
        """A failure is returned: Gymnasium would log its traceback, and lose its message."""
        if (call := calls[self._number]) is None:
            return None
        try:
            with calling("worker"):
                if self._copies is None:  # the first call is a reset, which has seeds after its rows
                    self._copies = open_in_a_worker(self._parcel, int(call[1][0]))()
                return getattr(self._copies, method)(*call)
        except EnvFailure as error:
            return error

    def forget(self) -> None:
        copies, self._copies = self._copies, None
        if copies is not None:
            copies.close()

    close = forget


def _joined(parts: Sequence[PyTree], order: np.ndarray) -> PyTree:
    """The shares' results as one, with the environments in `order`."""
    first = parts[0]
    if isinstance(first, Stepped):
        names = {name for part in parts for name in part.info}  # a share may lack some
        infos = [dict.fromkeys(names, np.full(len(part.reward), np.nan)) | part.info for part in parts]
        fields = zip(*(part[:4] for part in parts), strict=True)
        return Stepped(*(_joined(field, order) for field in (*fields, infos)))
    if isinstance(first, dict):
        return {name: _joined([part[name] for part in parts], order) for name in first}
    return np.concatenate(parts)[order]
