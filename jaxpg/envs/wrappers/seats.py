"""What a task keeps of its agents: who in a team is alive, and whose turn it is in a game.

These wrappers are the innermost, so the others see an episode that ends once, for everyone.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpg.envs.base import PLAYERS, Environment, Game, Team, Transition, Varied
from jaxpg.envs.settings import ObservationSettings
from jaxpg.envs.wrappers.base import Wrapped, Wrapper, unwrapped_env
from jaxpg.errors import InputError
from jaxpg.spaces.observations import flatten_observation, is_mask
from jaxpg.types import Action, EnvState, Observation, PyTree, Tree

AGENT_ID = "agent_id"
WORLD_STATE = "world_state"
OBSERVATION = "observation"
"""The name that a lone array gets when other entries join it."""


def seated(env: Environment, agent_id: bool = False, world_state: bool = False) -> Environment:
    """A team or a game under its wrapper, and any other `env` as it is."""
    core = unwrapped_env(env)
    if isinstance(core, Team):
        return Living(env, core, agent_id, world_state)
    return Turns(env, core, agent_id) if isinstance(core, Game) else env


def is_central(settings: ObservationSettings) -> bool:
    """Whether a team's critic sees the world's state."""
    return has_world_state(settings.critic_keys)


def has_world_state(names: Iterable[str]) -> bool:
    return any(name.partition(".")[0] == WORLD_STATE for name in names)


def same_for_all(label: str, what: str, by_agent: Mapping[Any, Tree], advice: str = "") -> Tree:
    """The one value of `by_agent`. If its agents differ in `what`, the error ends in `advice`."""
    (first, usual), *others = by_agent.items()
    for agent, own in others:
        if own != usual:
            raise InputError(
                f"the agents of {label} share one policy, and so need the same spaces; "
                f"but the {what} of {first} are {usual}, and those of {agent} are {own}{advice}"
            )
    return usual


def seats_in(state: Wrapped) -> PyTree:
    """The state of `Living` or `Turns`, from under any other wrappers."""
    return seats_in(state.inner) if isinstance(state.inner, Wrapped) else state.own


class Living(Wrapper):
    """Its state says which agents are alive. Whatever the dead are given is replaced by zeros."""

    def __init__(self, inner: Environment, team: Team, agent_id: bool, world_state: bool) -> None:
        super().__init__(inner)
        self._team, self._agent_id, self._world_state = team, agent_id, world_state
        self.ranges = inner.ranges
        if agent_id or world_state:
            self.obs_categories = _for_added_entries(inner.obs_categories) | {AGENT_ID: team.num_agents}
            self.obs_starts = _for_added_entries(inner.obs_starts)

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self.inner.reset(key, varied)
        return self._completed(self._checked(obs), state), Wrapped(
            state, jnp.ones(self._team.num_agents, bool)
        )

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state.inner, action, varied)
        alive = state.own & ~self._for_each("terminated", moved.terminated).astype(bool)
        return moved._replace(
            obs=self._completed(_without_the_dead(self._checked(moved.obs), alive), moved.state),
            state=Wrapped(moved.state, alive),
            reward=jnp.where(state.own, self._for_each("reward", moved.reward), 0),
            terminated=~alive.any(),
        )

    def _for_each(self, name: str, value: ArrayLike) -> Array:
        agents = self._team.num_agents
        if jnp.shape(value) not in ((), (agents,)):
            raise InputError(
                f"{name} has shape {jnp.shape(value)}; give one value, or one for each of the {agents} agents"
            )
        return jnp.broadcast_to(jnp.asarray(value), (agents,))

    def _checked(self, obs: PyTree) -> Observation:
        obs, agents = flatten_observation(obs), self._team.num_agents
        for name, entry in _by_name(obs).items():
            if entry.shape[:1] != (agents,):
                raise InputError(
                    f"{name} has shape {entry.shape}; its first axis must be the {agents} agents"
                )
        return obs

    def _completed(self, obs: Observation, state: EnvState) -> Observation:
        if not (self._agent_id or self._world_state):
            return obs
        own, agents, added = _by_name(obs), self._team.num_agents, {}
        if self._world_state and not has_world_state(own):
            world = self._team.world_state(state)
            if world is None:
                world = {name: entry.ravel() for name, entry in own.items() if not is_mask(name)}
            for name, entry in flatten_observation({WORLD_STATE: world}).items():
                added[name] = jnp.broadcast_to(entry, (agents, *entry.shape))
        return _with_id(own | added, jnp.arange(agents)) if self._agent_id else own | added


def _with_id(obs: dict[str, Array], number: Array) -> dict[str, Array]:
    if AGENT_ID in obs:
        raise InputError(f"the observation has an entry {AGENT_ID} already; leave that setting off")
    return obs | {AGENT_ID: number.astype(jnp.int32)}


def _by_name(obs: Observation) -> dict[str, Array]:
    return obs if isinstance(obs, dict) else {OBSERVATION: obs}


def _for_added_entries(labels: Mapping[str, Tree]) -> dict[str, Tree]:
    """An entry has the same labels in the world's state as in one agent's observation."""
    named = {name or OBSERVATION: value for name, value in labels.items()}
    return {f"{WORLD_STATE}.{name}": value for name, value in named.items()} | named


def _without_the_dead(obs: Observation, alive: Array) -> Observation:
    """A dead agent still goes through the network, which must get numbers and a legal action."""

    def cleared(name: str, entry: Array) -> Array:
        if is_mask(name):
            stuck = ~alive & ~entry.reshape(len(alive), -1).any(1)
            return jnp.where(jnp.expand_dims(stuck, range(1, entry.ndim)), jnp.ones_like(entry), entry)
        if not jnp.issubdtype(entry.dtype, jnp.floating):
            return entry
        return jnp.where(jnp.expand_dims(alive, range(1, entry.ndim)), entry, 0)

    if isinstance(obs, dict):
        return {name: cleared(name, entry) for name, entry in obs.items()}
    return cleared(OBSERVATION, obs)


class Turn(NamedTuple):
    """Where a game stands. The arrays may have batch axes."""

    player: Array
    moves: Array
    """How many each player has made."""
    opener: Array
    """The player who moved first."""

    @property
    def own_moves(self) -> Array:
        return jnp.where(self.player == 0, self.moves[..., 0], self.moves[..., 1])


class Turns(Wrapper):
    """Its state is a `Turn`. Every end is a termination: the player who waits could not bootstrap."""

    def __init__(self, inner: Environment, game: Game, agent_id: bool) -> None:
        super().__init__(inner)
        self._game, self._agent_id, self.ranges = game, agent_id, inner.ranges
        if agent_id:
            self.obs_categories = _for_added_entries(inner.obs_categories) | {AGENT_ID: PLAYERS}
            self.obs_starts = _for_added_entries(inner.obs_starts)

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self.inner.reset(key, varied)
        turn = Turn(self._player(state), jnp.zeros(PLAYERS, jnp.int32), self._player(state))
        return self._completed(obs, turn), Wrapped(state, turn)

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state.inner, action, varied)
        if jnp.shape(reward := jnp.asarray(moved.reward)) != (PLAYERS,):
            raise InputError(f"reward has shape {reward.shape}; a game gives one to each of its two players")
        moves = state.own.moves + (jnp.arange(PLAYERS) == state.own.player)
        ended = jnp.logical_or(moved.terminated, moved.truncated) | (moves.sum() >= self.time_limit)
        turn = state.own._replace(player=self._player(moved.state), moves=moves)
        obs = self._completed(moved.obs, turn)
        return Transition(obs, Wrapped(moved.state, turn), reward, ended, False, moved.info)

    def _completed(self, obs: PyTree, turn: Turn) -> Any:
        """A player's identity is its place in the order of play: pgx deals the players' numbers at random."""
        if not self._agent_id:
            return obs
        return _with_id(_by_name(flatten_observation(obs)), turn.player != turn.opener)

    def _player(self, state: EnvState) -> Array:
        return jnp.asarray(self._game.player(state), jnp.int32).reshape(())


def by_environment(columns: Tree, agents: int) -> Tree:
    """`[environment · agent, ...]` as `[environment, agent, ...]`."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, agents, *leaf.shape[1:]), columns)
