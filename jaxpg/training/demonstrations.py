"""Reading recorded episodes from an .npz file, as the agent would have seen them."""

import contextlib
import math
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxpg.config.settings import Config
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.frames import frames_of
from jaxpg.envs.wrappers.previous import previous_of
from jaxpg.errors import InputError, describe
from jaxpg.math.trees import at
from jaxpg.networks.actor_critic import actor_entries
from jaxpg.networks.agent import Agent
from jaxpg.spaces.observations import Field, entries, flat_names
from jaxpg.training.rules import observed_spec
from jaxpg.types import Action, Observation, PyTree

MOST_BYTES = 2**30
"""They become a constant of the compiled program."""


class Demonstrations(NamedTuple):
    """A row for each step of one agent, an episode after another."""

    obs: Observation
    action: Action
    episode_start: np.ndarray


def read_demonstrations(config: Config, task: VectorEnv, agent: Agent) -> Demonstrations:
    """Raises `InputError`, with the array and the row, for what the task could not have given."""
    try:
        with _reading("it as an .npz file"):
            archive = zipfile.ZipFile(config.demonstrations)
        with archive:
            return _checked(_Arrays(archive, task), config, task, agent)
    except InputError as error:
        raise InputError(f"demonstrations {config.demonstrations}: {error}") from error


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, each decompressor and NumPy's parser have kinds of their own
        raise InputError(f"cannot read {what}: {describe(error)}") from error


class _Arrays:
    """The file's arrays, each checked as it is read. Entries may follow a slash, in place of a dot."""

    def __init__(self, archive: zipfile.ZipFile, task: VectorEnv) -> None:
        self._archive, self._agent_axis, self.rows = archive, task.agent_axis, 0
        self.names = {
            entry.filename.removesuffix(".npy").replace("/", "."): entry for entry in archive.infolist()
        }
        # What is kept has the task's dtypes, its frames and the critic's entries, whatever the file has.
        kept = jax.tree.leaves((task.obs_spec, task.env.action_space.zero()))
        self._row_bytes = sum(
            math.prod((*task.agent_axis, *each.shape)) * np.dtype(each.dtype).itemsize for each in kept
        )

    def read(
        self, name: str, shape: tuple[int, ...], dtype: object, of_each_agent: bool = True
    ) -> np.ndarray:
        if (entry := self.names.get(name.replace("/", "."))) is None:
            raise InputError(f"it lacks the array {name}; it has {', '.join(self.names) or 'none'}")
        if entry.file_size > 2 * MOST_BYTES:  # float64 takes twice the room of what is kept
            raise _too_large(entry.file_size)
        with _reading(name), self._archive.open(entry) as file:
            array = np.lib.format.read_array(file)
        shape = (*self._agent_axis, *shape) if of_each_agent else shape
        if not (array.ndim and len(array)):
            raise InputError(f"{name} has no rows")
        self.rows = self.rows or len(array)
        if len(array) != self.rows or [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            raise InputError(
                f"{name} has shape {array.shape}, and must have {(self.rows, *shape)}: a row for each step"
            )
        if self.rows * self._row_bytes > MOST_BYTES:
            raise _too_large(self.rows * self._row_bytes)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype}, and must hold numbers")
        _refuse(~np.isfinite(array), name, array, "is NaN or infinite")
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)  # type: ignore[call-overload]
        _refuse(
            ~np.isfinite(cast) if cast.dtype.kind == "f" else cast != array,
            name,
            array,
            f"is no {cast.dtype}",
        )
        return cast.reshape(self.rows, *shape)

    def read_tree(self, name: str, like: PyTree) -> PyTree:
        def leaf(path: jax.tree_util.KeyPath, each: Field) -> np.ndarray:
            return self.read(
                jax.tree_util.keystr((name, *path), simple=True, separator="."), each.shape, each.dtype
            )

        return jax.tree.map_with_path(leaf, like)


def _too_large(size: int) -> InputError:
    return InputError(f"it needs {size / 2**30:.2f} GiB, past the limit of 1; cut it")


def _refuse(wrong: PyTree, name: str, array: np.ndarray, fault: str) -> None:
    if len(rows := np.flatnonzero(wrong.reshape(len(wrong), -1).any(1))):
        shown = np.array2string(array[rows[0]], threshold=8, max_line_width=200)
        raise InputError(f"row {rows[0]} of {name} {fault}: {shown}")


def _checked(arrays: _Arrays, config: Config, task: VectorEnv, agent: Agent) -> Demonstrations:
    space, spec = agent.action_space, observed_spec(task)
    seen = {name: entries(spec)[name] for name in actor_entries(entries(spec), config.critic_keys)}
    obs = entries(arrays.read_tree("obs", seen if isinstance(spec, dict) else spec))
    action, batch = arrays.read_tree("action", space.zero()), (arrays.rows, *task.agent_axis)
    alive = (
        arrays.read("alive", (), bool)
        if task.agent_axis and "alive" in arrays.names
        else np.ones(batch, bool)
    )
    if not alive.any():
        raise InputError("alive is false in every row, so there is no step to learn from")
    for (name, given), allowed in zip(
        flat_names({"action": action}).items(), jax.tree.leaves(space.nearest(action)), strict=True
    ):
        _refuse(given != allowed, name, given, f"is outside {space}")
    if (legal := space.legal(obs, batch)) is not None:
        forbidden = ((space.features(action) != 0) & ~legal).any(-1) & alive
        _refuse(forbidden, "action", jax.tree.leaves(action)[0], "is one that its mask forbids")
    has_reward = "reward" in arrays.names or config.previous_reward
    reward: PyTree = arrays.read("reward", (), np.float32) if has_reward else None
    for name, field in seen.items():
        if field.categories:
            labels = obs[name] - field.lowest_labels()
            _refuse(
                (labels < 0) | (labels >= field.categories),
                f"obs.{name}".removesuffix(".obs"),
                obs[name],
                "is an unknown label",
            )
    obs = {name: np.zeros((*batch, *field.shape), field.dtype) for name, field in entries(spec).items()} | obs
    if previous := previous_of(task):
        obs |= previous.of_step(space, action, reward)

    # Each agent's steps in turn, an episode after another.
    episode = _episodes(arrays, bool(agent.recurrent or previous or config.frame_stack > 1))
    row, *seat = np.nonzero(alive)
    order = np.lexsort((row, *seat, episode[row]))
    place = tuple(index[order] for index in (row, *seat))
    owner = np.stack([episode[place[0]], *place[1:]])
    # An agent that left and joins again starts afresh, as it does in a rollout.
    was_away = np.diff(np.argsort(np.argsort(episode, kind="stable"))[place[0]]) != 1
    episode_start = np.append(True, (np.diff(owner) != 0).any(0) | was_away)
    obs, action = at((obs, action), place)
    for name in previous.names if previous else ():
        obs[name] = np.roll(obs[name], 1, 0)
        obs[name][episode_start] = 0
    if frames := frames_of(task):
        steps = np.arange(len(episode_start))
        first = np.maximum.accumulate(np.where(episode_start, steps, 0))
        history = frames.first_history(obs)
        for age in reversed(range(frames.depth)):
            stack, history = frames.push(history, at(obs, np.maximum(steps - age, first)))
        obs = stack
    return Demonstrations(obs if isinstance(task.obs_spec, dict) else obs["obs"], action, episode_start)


def _episodes(arrays: _Arrays, needed: bool) -> np.ndarray:
    """The number of each row's episode. Files that were joined may use a number again after an end."""
    flags = [
        arrays.read(name, (), bool, False) for name in ("terminated", "truncated") if name in arrays.names
    ]
    ends = np.any(flags, 0) if flags else np.zeros(arrays.rows, bool)
    if "episode" not in arrays.names:
        if needed and not flags:
            raise InputError("a policy that remembers needs the array episode, or terminated and truncated")
        return np.cumsum(ends) - ends
    numbers = arrays.read("episode", (), np.int64, False)
    order = np.argsort(numbers, kind="stable")
    begins = np.append(True, (np.diff(numbers[order]) != 0) | ends[order][:-1])
    return np.cumsum(begins)[np.argsort(order)]
