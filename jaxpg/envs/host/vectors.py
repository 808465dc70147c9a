"""Environments that come as a vector: Gymnasium's, under each way to reset, and EnvPool's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from jaxpg.envs.host.copies import checked_reset, reward_and_ends
from jaxpg.envs.host.pool import Entries, EnvFailure, Stepped, calling, with_rows
from jaxpg.envs.host.values import ActionForm, Reader, info_columns, rows_of
from jaxpg.envs.host.wrappers import OwnFinalObservation
from jaxpg.errors import InputError
from jaxpg.types import Action, PyTree

_FINAL_OBS, _FINAL_INFO = "final_obs", "final_info"


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """The attribute comes first: vector environments of one class share, and overwrite, one `metadata`."""
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            f"{type(env).__name__} does not say when it resets; "
            'set its metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode'
        )
    return AutoresetMode(mode)


class Lockstep:
    """A `Pool` of a Gymnasium vector environment. All step together, and none can be reset before its end."""

    def __init__(self, env: VectorEnv, reader: Reader, info: Sequence[str] | None, owned: bool) -> None:
        self._env, self._reader, self._info, self._owned = env, reader, info, owned
        self._mode, self._size = autoreset_mode(env), env.num_envs
        self._form, self._ended = ActionForm.of(env.single_action_space), np.zeros(self._size, bool)
        self._of_resets: set[str] = set()
        """The names in a reset's info."""
        inner = env.unwrapped
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            inner.envs = [
                one if isinstance(one, OwnFinalObservation) else OwnFinalObservation(one)
                for one in inner.envs
            ]
        self._next_obs: Entries = {}
        """What the next actions are chosen from."""

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        if seeds is not None:
            obs, info = checked_reset(self._env, int(seeds[0]))
            self._next_obs = self._reader.from_batch(obs, self._size)
            self._of_resets.update(info)
            self._ended[:] = False
        elif not self._ended[rows].all():
            raise EnvFailure(
                "an episode went past max_steps_in_episode, and a vector environment cannot be cut; "
                "wrap each in gymnasium.wrappers.TimeLimit"
            )
        return rows_of(self._next_obs, rows)

    def step(self, rows: np.ndarray, actions: Action) -> Stepped:
        with calling("step"):
            obs, reward, terminated, truncated, info = self._env.step(self._form.batch(actions))
        reward, terminated, truncated = reward_and_ends(self._env, self._size, reward, terminated, truncated)
        after_end, self._ended = self._ended, terminated | truncated
        final_obs = self._reader.from_batch(obs, self._size)
        numbers = info_columns(_each_info(info, self._size, self._info, self._of_resets), self._info)
        # An environment that resets in its next step ignores that action. Its last observation would do
        # as a stand-in, but for NaN or an empty mask; the one before is known to be sound.
        stand_in, self._next_obs = self._next_obs, final_obs
        if (ended := np.flatnonzero(self._ended)).size:
            if self._mode == AutoresetMode.SAME_STEP:
                last = self._reader.from_each([info[_FINAL_OBS][row] for row in ended])
                final_obs = with_rows(final_obs, ended, last)
            else:
                starts = self._reset_ended() if self._mode == AutoresetMode.DISABLED else stand_in
                self._next_obs = with_rows(final_obs, ended, rows_of(starts, ended))
        idle = after_end if self._mode == AutoresetMode.NEXT_STEP else None
        return Stepped(final_obs, reward, terminated, truncated, numbers, idle)

    def render(self) -> PyTree:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        if self._owned:
            self._env.close(terminate=True)

    def _reset_ended(self) -> Entries:
        with calling("reset"):
            obs, _ = self._env.reset(options={"reset_mask": self._ended.copy()})
        return self._reader.from_batch(obs, self._size)


class EnvPool:
    """A `Pool` of EnvPool's. An environment that ends is reset by its number, and so takes no dummy step.

    `make` builds the pool from a seed, which EnvPool takes only then.
    """

    def __init__(
        self, make: Callable[[int], VectorEnv], reader: Reader, form: ActionForm, info: Sequence[str] | None
    ) -> None:
        self._make, self._reader, self._form, self._info = make, reader, form, info
        self._env: Any = None

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None, varied: Entries | None = None) -> Entries:
        with calling("reset"):
            if seeds is not None:
                self._env = self._make(int(seeds[0]))
            obs, info = self._env.reset(rows.astype(np.int32))
        return rows_of(self._reader.from_batch(obs, len(rows)), info["env_id"].argsort())

    def step(self, rows: np.ndarray, actions: Action) -> Stepped:
        with calling("step"):
            obs, reward, terminated, truncated, info = self._env.step(self._form.batch(actions), rows)
        numbers = info_columns(_each_info(info, len(rows), self._info, set()), self._info)
        moved = self._reader.from_batch(obs, len(rows)), reward.astype(float), terminated, truncated, numbers
        return Stepped(*rows_of(moved, info["env_id"].argsort()))

    def render(self) -> PyTree:
        return self._env.render()[0]

    def close(self) -> None:
        self._env = None  # its threads end with it


def _each_info(info: PyTree, size: int, names: Sequence[str] | None, of_resets: set[str]) -> list[PyTree]:
    """That of each environment's step, or none if no `names` are wanted.

    After a reset in the same step, the step's own is inside the reset's, beside what vector wrappers add.
    """
    if names is not None and not names:
        return []
    each = [_row_of(info, row) for row in range(size)]
    for row, one in enumerate(each):
        if (final := one.pop(_FINAL_INFO, None)) is not None:
            each[row] = {name: one[name] for name in one.keys() - of_resets - {_FINAL_OBS}} | final
    return each


def _row_of(info: Mapping[str, PyTree], row: int) -> dict[str, PyTree]:
    """One environment's info. In a vector's, `_name` marks the environments that gave `name`."""
    return {
        name: _row_of(values, row) if isinstance(values, Mapping) else values[row]
        for name, values in info.items()
        if not (name.startswith("_") and name[1:] in info)
        and (isinstance(values, Mapping) or np.ndim(values))
        and (f"_{name}" not in info or info[f"_{name}"][row])
    }
