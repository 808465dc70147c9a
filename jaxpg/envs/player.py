"""Playing one whole episode in each environment, for evaluation, random play, replays and the checker."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.overflow import OVERFLOW, unless_overflowed
from jaxpg.envs.vector import Envs, EpisodeStep, Outcome, VectorEnv
from jaxpg.math.trees import at
from jaxpg.types import Action, PyTree

Choose: TypeAlias = Callable[[PyTree, PyTree, Envs, Array], tuple[PyTree, Action]]
"""From weights, a memory, the environments and a key for each, to the next memory and the actions."""


class Deal(NamedTuple):
    """Which episodes to play. Each depends on `key` and its number alone."""

    key: Array
    numbers: Array
    wanted: Array | None = None
    """Which of them count, if not all. On the host, the others are not played."""
    env_params: Varied | None = None
    """The values of the traced ones."""


class Play(NamedTuple):
    """The episodes after `time` steps. One that is over no longer counts."""

    time: Array
    envs: Envs
    carry: PyTree
    playing: Array
    returns: Array
    """With several agents, each one's."""
    info: Mapping[str, Array]

    @property
    def mean_returns(self) -> Array:
        """Over each episode's agents."""
        return self.returns.mean(tuple(range(1, self.returns.ndim)))


class Move(NamedTuple):
    """One step of every episode."""

    before: Play
    action: Action
    outcome: Outcome
    moved: Transition
    """What the environments gave, before any new reset."""
    after: Play


class Player:
    """Episodes side by side. Each waits for the others: taking whichever end first would favour short ones.

    Args:
        vector: The environments, in JAX or on the host.
        choose: Gives the actions.
        repeat: `repeat(step, play)` may take several steps between two looks at whether all have ended.
        in_python: Whether `choose` cannot be traced. Then neither can `finish`.
    """

    def __init__(
        self,
        vector: VectorEnv,
        choose: Choose,
        repeat: Callable[[Callable[[Play], Play], Play], Play] | None = None,
        in_python: bool = False,
    ) -> None:
        def choose_at(weights: PyTree, carry: PyTree, envs: Envs, keys: Array, time: Array) -> PyTree:
            return choose(weights, carry, envs, _keys_at(keys, time))

        self._choose_at = choose_at if in_python else jax.jit(choose_at, inline=True)
        self._vector, self._repeat, self._in_python = vector, repeat, in_python
        self._begin_alone, self._move_alone = map(vector.loops.jit, (self._begin, self._move))

    def finish(self, deal: Deal, weights: PyTree = (), carry: PyTree = ()) -> Play:
        """The episodes at their ends."""
        if self._in_python:
            return collections.deque(self.moves(deal, weights, carry), maxlen=1)[0].after
        first, keys, episode_step = self._begin(deal, carry)

        def step(play: Play) -> Play:
            chosen = self._choose_at(weights, play.carry, play.envs, keys, play.time)
            return self._move(episode_step, play, *chosen)[0]

        turn = step if self._repeat is None else functools.partial(self._repeat, step)
        return self._vector.loops.while_loop(lambda play: play.playing.any(), turn, first)

    def moves(self, deal: Deal, weights: PyTree = (), carry: PyTree = ()) -> Iterator[Move]:
        """Each step in turn, from a loop in Python."""
        return self._moves_from(weights, *self._begin_alone(deal, carry))

    def watch(
        self, deal: Deal, weights: PyTree = (), carry: PyTree = ()
    ) -> Iterator[tuple[Play, Transition]]:
        """The resets, and then each step, with what the environments gave before any new reset."""
        play, keys, episode_step = self._begin_alone(deal, carry)
        yield play, Transition(play.envs.obs, play.envs.state, play.returns, ~play.playing, ~play.playing)
        for move in self._moves_from(weights, play, keys, episode_step):
            yield move.after, move.moved

    def _moves_from(self, weights: PyTree, play: Play, keys: Array, step: EpisodeStep) -> Iterator[Move]:
        while np.asarray(play.playing).any():
            seen = _only_running(play) if self._in_python else play.envs
            carry, actions = self._choose_at(weights, play.carry, seen, keys, play.time)
            after, outcome, moved = self._move_alone(step, play, carry, actions)
            unless_overflowed(after.info)
            yield Move(play, actions, outcome, moved, after)
            play = after

    def _begin(self, deal: Deal, carry: PyTree) -> tuple[Play, Array, EpisodeStep]:
        envs, playing, keys, step = self._vector.open_episodes(*deal)
        names = (*self._vector.info_names, *[OVERFLOW] * self._vector.on_warp)
        info = dict.fromkeys(names, envs.time.astype(np.float32))
        return Play(envs.time[0], envs, carry, playing, envs.episode_return, info), keys, step

    def _move(
        self, step: EpisodeStep, play: Play, carry: PyTree, actions: Action
    ) -> tuple[Play, Outcome, Transition]:
        envs, outcome, moved = step(play.time, play.envs, actions, play.playing)
        where = play.playing.__array_namespace__().where  # NumPy's is the faster on the host
        returns = where(play.playing, outcome.episode_return.T, play.returns.T).T
        info = {name: where(play.playing, outcome.info[name], before) for name, before in play.info.items()}
        return Play(play.time + 1, envs, carry, play.playing & ~outcome.ended, returns, info), outcome, moved


def _only_running(play: Play) -> Envs:
    """A rule may fail on what a finished episode leaves, so it gets a running one's observation instead."""
    sources = np.where(play.playing, np.arange(len(play.playing)), np.argmax(play.playing))
    return play.envs._replace(obs=at(play.envs.obs, sources))


_keys_at = jax.jit(jax.vmap(jax.random.fold_in, (0, None)), inline=True)


def random_player(env: Environment) -> Player:
    """Plays uniformly random legal actions."""
    vector = VectorEnv(env, {})

    def choose(weights: PyTree, carry: PyTree, envs: Envs, keys: Array) -> tuple[PyTree, Action]:
        act = jax.vmap(env.action_space.random)
        if agents := vector.agent_axis:
            act, keys = jax.vmap(act), jax.vmap(lambda key: jax.random.split(key, agents))(keys)
        return carry, act(keys, envs.obs)

    return Player(vector, choose)
