"""Evaluation: one whole episode in each environment, in raw reward units."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.backends.fusion import fused
from jaxpg.backends.packing import packed_loop
from jaxpg.backends.tuning import TUNING, Tuning
from jaxpg.config.results import RATES, prefixes
from jaxpg.envs.base import Transition
from jaxpg.envs.overflow import unless_overflowed
from jaxpg.envs.player import Deal, Move, Play, Player
from jaxpg.envs.vector import Envs, VectorEnv
from jaxpg.errors import InputError
from jaxpg.math.keys import Stream, counted_key, streams_of
from jaxpg.math.trees import where_each
from jaxpg.networks.agent import Agent, ObsMoments
from jaxpg.training.acting import (
    NOBODY,
    Actor,
    Opponents,
    at_once,
    in_turn,
    or_at_random,
    policy_actor,
    pool_actor,
    seat_of,
)
from jaxpg.training.pool import Pool
from jaxpg.types import Action, Carry, Params, PyTree

_STRAYED = "strayed"
STEPS_BETWEEN_WAITS = 20  # a GPU's host waits to learn whether an episode is still on


class Trial(NamedTuple):
    """A set of episodes. It is the same whenever it is played, and for all members that share a seed."""

    stream: ArrayLike
    number: ArrayLike = 0
    at_random: ArrayLike = False
    """Whether random legal actions take the place of the policy's."""

    def key(self, root: Array) -> Array:
        """That of the episodes, from the root key of a member's state."""
        return streams_of(counted_key(root, self.number))[self.stream]


PERIODIC = Trial(Stream.PERIODIC_EVALUATION)
"""Ranks a member's policies, and the members."""
PLAYOFF = Trial(Stream.PERIODIC_EVALUATION, 1)
"""Decides between a member's last policy and the one that the periodic episodes ranked first."""
FINAL = Trial(Stream.FINAL_EVALUATION)
"""Gives the reported scores. No policy is chosen by it, so that no choice can inflate them."""
RANDOM_PLAY = FINAL._replace(at_random=True)


class Contestant(NamedTuple):
    """The arrays that an evaluation plays by."""

    params: Params
    obs_moments: ObsMoments
    pool: Pool | None = None
    """A game's past policies."""
    at_random: Array | None = None
    """A flag that puts random actions in place of the policy's, so that one program plays both."""


class Evaluator:
    """Plays `agent` in `vector`: greedily unless it is to `sample`, and in a game against each opponent.

    An `Actor` in place of the agent needs no weights. An agent takes the bounds of `vector`'s actions.
    """

    def __init__(
        self,
        agent: Agent | Actor,
        vector: VectorEnv,
        sample: bool,
        tuning: Tuning = TUNING["plain"],
        opponents: Opponents = NOBODY,
    ) -> None:
        self.in_python = isinstance(agent, Actor) and agent.in_python
        if isinstance(agent, Agent):
            agent = dataclasses.replace(agent, obs_spec=vector.obs_spec, action_space=vector.env.action_space)
        self._agent, self._vector, self._sample, self.opponents = agent, vector, sample, opponents

        def many_steps(step: Callable[[Play], Play], play: Play) -> Play:
            return packed_loop(
                fused(step), play, min(STEPS_BETWEEN_WAITS, vector.env.time_limit), tuning.unroll
            )

        repeat = many_steps if tuning.few_launches and vector.loops.are_compiled else None
        self._players = {
            name: Player(vector, functools.partial(self._choose, name), repeat, self.in_python)
            for name in opponents.names or [""]
        }

    def play(self, contestant: Contestant, deal: Deal) -> dict[str, Array]:
        """The return and the info of each episode, by name. A game's info is its first match's."""
        ends = [
            player.finish(*self._inputs(name, contestant, deal)) for name, player in self._players.items()
        ]
        return self.results(ends, deal)

    def results(self, ends: Sequence[Play], deal: Deal) -> dict[str, Array]:
        """From the `ends` of the episodes against each opponent."""
        results = {"return": ends[0].mean_returns, **ends[0].info}
        for prefix, ended in zip(prefixes(self.opponents.names), ends, strict=False):
            results |= {prefix + name: values for name, values in _of_match(ended, deal.numbers).items()}
        if isinstance(self._agent, Actor):
            results[_STRAYED] = sum(ended.carry[0].reshape(len(deal.numbers), -1).any(1) for ended in ends)  # type: ignore[assignment]
        return {name: values.astype(np.float32) for name, values in results.items()}

    def checked(self, results: dict[str, Array]) -> dict[str, Array]:
        """Finished `results`, unless a function gave an action that the space lacks, or Warp overflowed."""
        if np.any(results.pop(_STRAYED, 0)):
            raise InputError(f"the function gave an action that is not in {self._vector.env.action_space}")
        return unless_overflowed(results)

    def watch(self, contestant: Contestant, deal: Deal) -> Iterator[tuple[Play, Transition]]:
        """As `Player.watch`, against the first opponent."""
        name, player = next(iter(self._players.items()))
        return player.watch(*self._inputs(name, contestant, deal))

    def moves(self, contestant: Contestant, deal: Deal) -> Iterator[Move]:
        """As `Player.moves`, against the first opponent."""
        name, player = next(iter(self._players.items()))
        return player.moves(*self._inputs(name, contestant, deal))

    def _actors(self, opponent: str, contestant: Contestant, episodes: Array) -> tuple[Actor, ...]:
        agent, space = self._agent, self._vector.env.action_space
        if isinstance(agent, Actor):
            actor, past = agent, None
        else:
            actor = policy_actor(agent, contestant.params, contestant.obs_moments, self._sample)
            past = contestant.pool and pool_actor(agent, contestant.pool, episodes)
        if contestant.at_random is not None:
            actor = or_at_random(actor, space, contestant.at_random)
        return (actor, self.opponents.actor(opponent, space, past)) if opponent else (actor,)

    def _inputs(self, opponent: str, contestant: Contestant, deal: Deal) -> tuple[Deal, PyTree, Carry]:
        count = len(deal.numbers) * int(np.prod(self._vector.agent_axis))
        actors = self._actors(opponent, contestant, deal.numbers)
        return deal, (contestant, deal.numbers), tuple(actor.initial_carry(count) for actor in actors)

    def _choose(
        self, opponent: str, weights: tuple[Contestant, Array], carries: Carry, envs: Envs, keys: Array
    ) -> tuple[Carry, Action]:
        actor, *others = self._actors(opponent, *weights)
        if others:
            return in_turn(actor, others[0], seat_of(weights[1]), carries, envs, keys)
        if self._vector.agent_axis:
            carry, actions = at_once(actor, self._vector.agent_axis[0], carries[0], envs, keys)
        else:
            carry, actions = actor.act(carries[0], envs.obs, envs.episode_start, keys)
        return (carry,), actions


def _of_match(ended: Play, episodes: Array) -> dict[str, Array]:
    """A game is won by the player with the higher return."""
    ours, theirs = where_each(seat_of(episodes) == 0, tuple(ended.returns.T), tuple(ended.returns.T[::-1]))
    outcomes = ours > theirs, ours == theirs, ours < theirs
    return {"return": ours} | {name: jnp.float32(each) for name, each in zip(RATES, outcomes, strict=True)}
