"""The environment protocol, a reset and one raw transition: for one agent, a team, or a game's two."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from jax import Array
from jax.typing import ArrayLike

from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Action, EnvState, PyTree

Varied: TypeAlias = Mapping[str, Array]
"""The parameters that one of the parallel environments has its own values for. Usually empty."""


PLAYERS = 2
"""Of a `Game`."""


class Transition(NamedTuple):
    """The result of one action, before any reset."""

    obs: PyTree
    state: EnvState
    reward: Any
    terminated: Any
    truncated: Any = False
    """Only for a cut of the environment's own making: the caller applies `time_limit`."""
    info: Mapping[str, Any] = {}
    """Numbers of this step, for `log_info` and `Rollout.info`."""


class Environment(ABC):
    """One unbatched environment. It never resets itself and need not count its steps.

    An observation is an array or any pytree of arrays; a top-level entry named
    `action_mask` marks the legal actions.
    """

    action_space: ActionSpace
    """A space of jaxpg, gymnax or Gymnasium."""

    time_limit: int
    """The most steps that an episode may take."""

    params: Mapping[str, Any] = MappingProxyType({})
    """The current value of each parameter that can be set, or varied between environments."""

    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({})
    """Parameters that it asks to have drawn, as by `env_ranges`, unless the run sets them."""

    obs_categories: Mapping[str, int] = MappingProxyType({})
    """For each observation entry that is a label, how many there are. A lone array is named ''."""

    obs_starts: Mapping[str, tuple[int, ...]] = MappingProxyType({})
    """For the labels that are not counted from 0, their `Field.starts`."""

    critic_keys: tuple[str, ...] = ()
    """Observation entries that only the critic sees, if there are such, unless the run sets `critic_keys`."""

    built_with: frozenset[str] = frozenset()
    """Internal: the parameters that have their effect when it is built, such as on its spaces."""

    as_released: frozenset[str] = frozenset()
    """Internal: those that an earlier release's run set. Nothing follows from them, and none is refused."""

    one_device_because: str = ""
    """Internal: what keeps it to one batch at a time, if anything does."""

    def needs_building(self, name: str, value: object) -> bool:
        """Internal: whether that `value` of a parameter would mean something else if it came in `varied`."""
        return name in self.built_with | self.as_released

    @abstractmethod
    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        """A fresh `(observation, state)`. `varied` has the `params` that the run sets or varies."""

    @abstractmethod
    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        """The `Transition` that one action from `action_space` leads to."""


class Team(Environment):
    """Agents that act at once. `action_space` is one agent's, and the same for all.

    Every array of an observation, and the action that `step` gets, has the agents on its first axis.
    A step's `reward` and `terminated` are each one value for all, or one for each agent. An agent that is
    terminated is dead until the episode ends, which it does when all are.
    """

    num_agents: int
    """How many there are at the start of each episode."""

    def world_state(self, state: EnvState) -> PyTree:
        """What a central critic sees, without an axis of agents. None is all the agents' observations."""
        return None


class Game(Environment):
    """Two players, 0 and 1, of whom one moves in each step.

    An observation is what the player to move sees. A step's `reward` has an entry for each player,
    whoever moved. A game that meets its time limit is over, and nothing is bootstrapped.
    """

    @abstractmethod
    def player(self, state: EnvState) -> ArrayLike:
        """Whose move it is. The same player may move several times in a row."""
