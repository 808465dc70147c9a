"""Stepping environments on the host in a Python loop, and keeping what they gave."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxpg.envs.host.episodes import Episodes
from jaxpg.envs.host.pool import EnvFailure
from jaxpg.envs.traces import as_rows
from jaxpg.envs.vector import Outcome
from jaxpg.errors import InputError
from jaxpg.types import Action, Observation, PyTree, Tree


class Record(NamedTuple):
    """What the host saw, `[T, B]`, with observations as rows. `obs` and `time` have one more step."""

    obs: Observation
    time: Array
    chosen: PyTree
    """What the policy wanted kept of each step."""
    outcome: Outcome
    idle: Array | None
    """The steps that only reset an environment, where the environments take such steps."""
    seats: Array | None = None
    """Of a team: who is to act, like `obs`."""
    final_seats: Array | None = None
    """What each step made of them, before any reset."""


def record_play(
    episodes: Episodes, act: Callable[[int], tuple[PyTree, Action]], length: int, blocks: int = 0
) -> Record:
    """Take `length` steps. With room for `blocks` of as many, play out every episode that begins in those.

    Args:
        episodes: They go on from where they are.
        act: From the number of a step to what is kept of it, and the actions that the environments get.
        length: The steps in a block.
        blocks: How many the record has room for, where episodes have to be whole.
    """
    room, steps, playing = length * (blocks or 1), [], None
    starts = [(episodes.obs, episodes.time, episodes.seats)]
    for step in range(room):
        if step >= length:
            unfinished = episodes.time > 0
            playing = unfinished if playing is None else playing & unfinished
            if step % length == 0 and not playing.any():
                break
        if playing is None or playing.any():
            chosen, actions = act(step)
            latest = chosen, episodes.step(actions, playing), episodes.idle, episodes.final_seats
        starts.append((episodes.obs, episodes.time, episodes.seats))
        steps.append(latest)  # past the last end it only fills the block, and is marked as unused
    if blocks and (episodes.time > 0)[slice(None) if playing is None else playing].any():
        raise EnvFailure(
            "an episode outlasted its time limit, and this algorithm has to keep whole ones; wrap the "
            "environment, outermost, in a gymnasium.wrappers.TimeLimit as long as the longest, or set "
            "max_steps_in_episode"
        )
    (obs, time, seats), (chosen, outcome, idle, final_seats) = (
        _stacked(starts, room + 1),
        _stacked(steps, room),
    )
    obs, final_obs = as_rows((obs, outcome.final_obs), 2)
    fields: PyTree = time, chosen, outcome._replace(final_obs=final_obs), idle, seats, final_seats
    record = Record(obs, *fields)
    return record if episodes.task.host.resets_in_next_step else record._replace(idle=None)


def refuse_tracers(label: str, inputs: PyTree) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(inputs)):
        raise InputError(
            f"{label} steps on the host, so what plays it cannot be under jit, vmap or grad; call rollout, "
            "or a trainer's collect, step and train, from Python. The trainer's other parts can be"
        )


def _stacked(steps: list[Tree], room: int) -> Tree:
    def stack(*values: np.ndarray) -> np.ndarray:
        first = np.asarray(values[0])
        array = np.zeros((room, *first.shape), np.float32 if first.dtype == np.float64 else first.dtype)
        array[: len(values)] = values
        return array

    return jax.tree.map(stack, *steps)
