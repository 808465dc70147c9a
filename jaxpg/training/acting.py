"""Who chooses the actions in an evaluation: one agent, each of a team, or a game's two sides."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.config.results import PAST, RANDOM
from jaxpg.config.settings import Config
from jaxpg.envs.base import PLAYERS
from jaxpg.envs.vector import Envs, VectorEnv
from jaxpg.envs.wrappers.base import is_game
from jaxpg.envs.wrappers.seats import by_environment, seats_in
from jaxpg.math.trees import at, merged, where_each
from jaxpg.networks.agent import Agent, ObsMoments
from jaxpg.spaces.base import ActionSpace
from jaxpg.training.policy import Policy
from jaxpg.training.pool import Pool
from jaxpg.types import Action, Carry, Observation, Params, PyTree


class Actor(NamedTuple):
    """A way to act on `obs[N]`, with a key for each."""

    act: Callable[[Carry, Observation, Array, Array], tuple[Carry, Action]]
    """From `(carry, obs, episode_start, keys)` to the next carry, and the environment's actions."""
    initial_carry: Callable[[int], Carry]
    in_python: bool = False
    """Whether `act` cannot be traced."""


def policy_actor(agent: Agent, params: Params, moments: ObsMoments, sample: bool) -> Actor:
    def act(carry: Carry, obs: Observation, episode_start: Array, keys: Array) -> tuple[Carry, Action]:
        carry, (policy, *_) = agent.step_outputs(params, moments, carry, obs, episode_start)
        noise = jax.vmap(agent.action_space.noise)(keys)
        return carry, agent.environment_action(policy.from_noise(noise) if sample else policy.mode())

    return Actor(act, agent.network.initial_carry)


def random_actor(space: ActionSpace) -> Actor:
    def act(carry: Carry, obs: Observation, episode_start: Array, keys: Array) -> tuple[Carry, Action]:
        return carry, jax.vmap(space.random)(keys, obs)

    return Actor(act, lambda _: ())


def or_at_random(actor: Actor, space: ActionSpace, at_random: Array) -> Actor:
    """`actor`, or random play if the traced flag `at_random` is set, so that one program plays both."""

    def act(carry: Carry, obs: Observation, episode_start: Array, keys: Array) -> tuple[Carry, Action]:
        carry, chosen = actor.act(carry, obs, episode_start, keys)
        _, drawn = random_actor(space).act((), obs, episode_start, keys)
        return carry, jax.tree.map(functools.partial(jnp.where, at_random), drawn, chosen)

    return actor._replace(act=act)


def pool_actor(agent: Agent, pool: Pool, episodes: Array) -> Actor:
    """The past policies take turns, each with one episode in either seat."""
    places = episodes // PLAYERS % pool.filled

    def act(*inputs: PyTree) -> tuple[Carry, Action]:
        of_all = jax.vmap(lambda params, moments: policy_actor(agent, params, moments, True).act(*inputs))
        return at(of_all(pool.params, pool.obs_moments), (places, jnp.arange(len(places))))

    return Actor(act, agent.network.initial_carry)


def seat_of(episodes: Array) -> Array:
    """Which player of a game is the one that is evaluated, in the episodes of these numbers."""
    return episodes % PLAYERS


def at_once(actor: Actor, agents: int, carry: Carry, envs: Envs, keys: Array) -> tuple[Carry, Action]:
    """Every agent of a team acts."""
    obs, own_keys = merged((envs.obs, jax.vmap(lambda key: jax.random.split(key, agents))(keys)))
    carry, actions = actor.act(carry, obs, envs.agent_starts(agents), own_keys)
    return carry, by_environment(actions, agents)


def in_turn(
    actor: Actor, opponent: Actor, seat: Array, carry: Carry, envs: Envs, keys: Array
) -> tuple[Carry, Action]:
    """In a game, `actor` acts where it is the turn of `seat`, and elsewhere `opponent`."""
    turn = seats_in(envs.state)
    seen = envs.obs, turn.own_moves == 0, keys
    (ours, our_action), (theirs, their_action) = actor.act(carry[0], *seen), opponent.act(carry[1], *seen)
    return where_each(turn.player == seat, ((ours, carry[1]), our_action), ((carry[0], theirs), their_action))


class Opponents(NamedTuple):
    """Each samples its actions: two greedy players would repeat one game."""

    names: Sequence[str]
    """As in `eval_opponents`. None at all, unless the task is a game."""
    rivals: Mapping[str, Policy]
    """The policies of those that are other runs."""

    def actor(self, name: str, space: ActionSpace, past: Actor | None) -> Actor:
        if name == RANDOM:
            return random_actor(space)
        if name == PAST:
            assert past is not None
            return past
        rival = self.rivals[name]
        return policy_actor(rival.agent, rival.params, rival.obs_moments, sample=True)


NOBODY = Opponents((), {})


def opponents_in(config: Config, task: VectorEnv) -> tuple[str, ...]:
    return (config.eval_opponents or (RANDOM,)) if is_game(task.env) else ()
