"""PettingZoo's parallel environments, as teams on the host."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxpg.envs.base import Team
from jaxpg.envs.host.adapting import COMPARED_STEPS, Single
from jaxpg.envs.host.copies import Copies, checked_reset
from jaxpg.envs.host.environment import HostEnvironment, as_observation
from jaxpg.envs.host.limits import Declared
from jaxpg.envs.host.pool import SEATS, Entries, calling, is_of_pettingzoo, refusing_failures
from jaxpg.envs.host.recipes import Recipe
from jaxpg.envs.host.seats import ByAgent, ParallelEnv, Seating, TeamCopies, blank_entries, with_entries
from jaxpg.envs.host.values import Reader
from jaxpg.envs.host.wrappers import mask_size
from jaxpg.envs.settings import ObservationSettings
from jaxpg.envs.wrappers.seats import AGENT_ID, WORLD_STATE, has_world_state, is_central, same_for_all
from jaxpg.errors import InputError
from jaxpg.spaces.observations import MASK_KEY, is_mask
from jaxpg.types import Observation, PyTree, Values

_PAD = (
    ". Pad them to one size, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do, and set agent_id"
)


class HostTeam(Single, Team):
    """Copies of a parallel environment. Its agents are its `possible_agents`, whenever they take part."""

    _is_central = _shows_ids = False

    def seen_under(self, settings: ObservationSettings) -> "HostTeam":
        team = copy.copy(self)
        team._is_central, team._shows_ids = is_central(settings), settings.agent_id
        if team._is_central and not has_world_state(self.reader.leaves):
            with refusing_failures(self.label), contextlib.closing(self.make(0)) as env:
                team._read_spaces(env)
        return team

    def observation(self, frame: Entries) -> Observation:
        """With the entries that `Living` adds to a team in JAX."""
        own = as_observation({name: entry for name, entry in frame.items() if name != SEATS})
        (size, agents), added = frame[SEATS].shape, {}
        if self._is_central and not has_world_state(frame):
            for name, entry in with_entries(own, {MASK_KEY: None}).items():
                if not is_mask(name):
                    added[f"{WORLD_STATE}.{name}"] = entry.reshape(size, 1, -1).repeat(agents, 1)
        if self._shows_ids:
            added[AGENT_ID] = np.tile(np.arange(agents, dtype=np.int32), (size, 1))
        return with_entries(own, added)

    def blank_observation(self, size: int) -> Entries:
        return blank_entries(self.reader, size, self.num_agents)

    def _read_spaces(self, env: ParallelEnv) -> None:
        obs, infos = checked_reset(env, 0)
        if not (agents := tuple(getattr(env, "possible_agents", ()))):
            raise InputError(f"{self.label} must list in possible_agents every agent that may take part")
        if not (present := [agent for agent in agents if isinstance(obs, Mapping) and agent in obs]):
            raise InputError(f"the reset of {self.label} must give a dictionary of its agents' observations")
        shared = functools.partial(same_for_all, self.label, advice=_PAD)
        actions = shared("actions", {agent: env.action_space(agent) for agent in agents})
        seen = shared("observations", {agent: env.observation_space(agent) for agent in agents})
        own, info = obs[present[0]], cast(ByAgent, infos).get(present[0], {})
        has_own_mask = isinstance(own, Mapping) and MASK_KEY in own
        added: dict[str, gymnasium.Space] = {}
        if (has_own_mask or MASK_KEY in info) and not (isinstance(seen, Mapping) and MASK_KEY in dict(seen)):
            if not mask_size(actions):
                raise InputError(f"{self.label} gives an {MASK_KEY}, but continuous actions cannot be masked")
            added[MASK_KEY] = spaces.MultiBinary(mask_size(actions))
        state = _state_of(env) if self._is_central else None
        if state is not None:
            added[WORLD_STATE] = getattr(env, "state_space", None) or spaces.Box(
                -np.inf, np.inf, np.shape(state)
            )
        seen = spaces.Dict(with_entries(seen, added)) if added else seen
        masked = actions if MASK_KEY in info and not has_own_mask else None
        self.seating, self.num_agents = Seating(agents, masked, state is not None), len(agents)
        one: Any = SimpleNamespace(
            action_space=actions, observation_space=seen, metadata=getattr(env, "metadata", {})
        )
        HostEnvironment.__init__(self, self.label, one, Reader(seen, self.seating.composed(own, info, state)))

    def _declared_limit(self, env: ParallelEnv) -> Declared:
        """By PettingZoo's custom it is `max_cycles`, which nothing makes an environment obey."""
        steps = getattr(env.unwrapped, "max_cycles", None)
        return Declared(steps if isinstance(steps, int) and steps > 0 else 0)

    def _copies(self, make: Recipe, info: Sequence[str] | None) -> Callable[[], Copies]:
        return functools.partial(TeamCopies, make, self.reader, self.action_form, info, self.seating)

    def _layout(self) -> object:
        return super()._layout(), self.seating.agents

    @staticmethod
    def _some_steps(env: ParallelEnv) -> list[object]:
        seen = [copy.deepcopy(checked_reset(env, 0)[0])]
        space = copy.deepcopy(env.action_space(env.agents[0]))
        space.seed(0)
        while env.agents and len(seen) <= COMPARED_STEPS:
            obs, rewards, *_ = env.step({agent: space.sample() for agent in env.agents})
            seen.append(copy.deepcopy((obs, dict(rewards))))
        return seen


def adapt_team(env: Any, make: Callable[[], Any] | None, params: Values, label: str) -> HostTeam:
    """PettingZoo's `env` as the user gave it, or as the function `make` has just built it."""
    if is_of_pettingzoo(env, "AECEnv"):
        raise InputError(
            f"cannot build {label}: {type(env.unwrapped).__name__} is an AEC environment, whose agents take "
            "turns; give its parallel_env, or pettingzoo.utils.aec_to_parallel(env) if they act in cycles. "
            "For a game of two players, subclass jaxpg.Game"
        )
    if make is None:
        return HostTeam.of_built(label, env, params)
    with contextlib.closing(env):
        return HostTeam(label, env, make, params)


def _state_of(env: ParallelEnv) -> PyTree:
    """None if it has none. The base class has a `state` that only raises."""
    with calling("state"), contextlib.suppress(NotImplementedError):
        return env.state()
