"""Playing one whole episode in each environment, for evaluation, random play, replays and the checker."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.overflow import OVERFLOW, unless_overflowed
from jaxpg.envs.vector import Envs, EpisodeStep, VectorEnv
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


class Player:
    """Episodes side by side. Each waits for the others: taking whichever end first would favour short ones.

    Args:
        vector: The environments, in JAX or on the host.
        choose: Gives the actions.
        repeat: `repeat(step, play)` may take several steps between two looks at whether all have ended.
    """

    def __init__(
        self,
        vector: VectorEnv,
        choose: Choose,
        repeat: Callable[[Callable[[Play], Play], Play], Play] | None = None,
    ) -> None:
        def choose_at(weights: PyTree, carry: PyTree, envs: Envs, keys: Array, time: Array) -> PyTree:
            return choose(weights, carry, envs, jax.vmap(jax.random.fold_in, (0, None))(keys, time))

        self._vector, self._choose_at, self._repeat = vector, jax.jit(choose_at, inline=True), repeat

    def finish(self, deal: Deal, weights: PyTree = (), carry: PyTree = ()) -> Play:
        """The episodes at their ends."""
        first, keys, episode_step = self._begin(deal, carry)

        def step(play: Play) -> Play:
            return self._step(weights, keys, episode_step, play)[0]

        turn = step if self._repeat is None else functools.partial(self._repeat, step)
        return self._vector.loops.while_loop(lambda play: play.playing.any(), turn, first)

    def watch(
        self, deal: Deal, weights: PyTree = (), carry: PyTree = ()
    ) -> Iterator[tuple[Play, Transition]]:
        """The resets, and then each step, with what the environments gave before any new reset."""
        play, *constants = self._vector.loops.jit(self._begin)(deal, carry)
        yield play, Transition(play.envs.obs, play.envs.state, play.returns, ~play.playing, ~play.playing)
        step = self._vector.loops.jit(self._step)
        while play.playing.any():
            play, moved = step(weights, *constants, play)
            unless_overflowed(play.info)
            yield play, moved

    def _begin(self, deal: Deal, carry: PyTree) -> tuple[Play, Array, EpisodeStep]:
        envs, playing, keys, step = self._vector.open_episodes(*deal)
        names = (*self._vector.info_names, *[OVERFLOW] * self._vector.on_warp)
        info = dict.fromkeys(names, envs.time.astype(np.float32))
        return Play(envs.time[0], envs, carry, playing, envs.episode_return, info), keys, step

    def _step(self, weights: PyTree, keys: Array, step: EpisodeStep, play: Play) -> tuple[Play, Transition]:
        carry, actions = self._choose_at(weights, play.carry, play.envs, keys, play.time)
        envs, outcome, moved = step(play.time, play.envs, actions, play.playing)
        where = play.playing.__array_namespace__().where  # NumPy's is the faster on the host
        returns = where(play.playing, outcome.episode_return.T, play.returns.T).T
        info = {name: where(play.playing, outcome.info[name], before) for name, before in play.info.items()}
        return Play(play.time + 1, envs, carry, play.playing & ~outcome.ended, returns, info), moved


def random_player(env: Environment) -> Player:
    """Plays uniformly random legal actions."""
    vector = VectorEnv(env, {})

    def choose(weights: PyTree, carry: PyTree, envs: Envs, keys: Array) -> tuple[PyTree, Action]:
        act = jax.vmap(env.action_space.random)
        if agents := vector.agent_axis:
            act, keys = jax.vmap(act), jax.vmap(lambda key: jax.random.split(key, agents))(keys)
        return carry, act(keys, envs.obs)

    return Player(vector, choose)
