"""The adapter for JaxMARL's environments, whose agents act at once."""

import io
import math
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.envs.base import Environment, Team, Transition, Varied
from jaxpg.envs.effects import unread
from jaxpg.envs.params import LIMIT, checked_params
from jaxpg.envs.suites.gymnax.core import with_attributes
from jaxpg.envs.wrappers.seats import OBSERVATION, WORLD_STATE, same_for_all
from jaxpg.errors import InputError, unknown
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.box import Box
from jaxpg.spaces.discrete import Discrete, MultiDiscrete
from jaxpg.spaces.observations import MASK_KEY
from jaxpg.types import Action, EnvState, PyTree, Tree, Values

# It prints on import, and where Brax is installed it also resets both streams to the first ones.
with mock.patch.multiple(sys, stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr):
    import jaxmarl
    from jaxmarl.environments import MultiAgentEnv, overcooked, smax, spaces
    from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX

_TIME_LIMIT = 1000  # for the tasks that have none, and end by their rules
_SHAPING = "shaping"
_SHAPED_REWARD = "shaped_reward"
_LIMIT_NAMES = ("max_steps", "episode_length")
_TRUNCATION = "truncation"  # by which Brax, under MABrax, tells a time-out from a true end


class State(NamedTuple):
    native: EnvState
    steps: Array
    world: PyTree
    """The suite's own `world_state`, if it gives one."""


class JaxMARLTeam(Team):
    """`env`, with its dictionaries by agent as arrays, in the order of `env.agents`."""

    def __init__(self, env: MultiAgentEnv, overrides: Values, label: str) -> None:
        self.env, self.num_agents = env, len(env.agents)
        if type(env).step_env is MultiAgentEnv.step_env:
            raise InputError(
                f"{label} has no step_env, and its step hides how episodes end by resetting them"
            )
        self.action_space = same_for_all(
            label, "actions", {agent: _converted(env.action_space(agent), label) for agent in env.agents}
        )
        obs, native = jax.eval_shape(env.reset, jax.random.key(0))
        shapes = {agent: jax.tree.map(lambda like: like.shape, obs[agent]) for agent in env.agents}
        same_for_all(label, "observations", shapes)
        self._legal_actions = None if isinstance(self.action_space, Box) else _legal_actions_of(env, native)
        actions = dict.fromkeys(env.agents, self.action_space.zero())
        info = jax.eval_shape(env.step_env, jax.random.key(0), native, actions)[4]

        limit_name = next((name for name in _LIMIT_NAMES if getattr(env, name, None) is not None), "")
        self._own_limit: int | None = getattr(env, limit_name, None)
        self._untimed: MultiAgentEnv | None = None
        """A copy of `env` whose limit is out of reach, so that its `done` is a true end."""
        if self._own_limit is None:
            longest = _TIME_LIMIT
        elif _TRUNCATION in info:
            longest = self._own_limit = math.ceil(self._own_limit / getattr(env, "action_repeat", 1))
        else:  # some tasks end at their limit, and MPE's one step later
            longest = self._own_limit + 1
            if _obeys_limit(env, limit_name, actions):
                self._untimed = _with_limit(env, limit_name, longest + 1)

        defaults = {LIMIT: longest} | ({_SHAPING: 0.0} if _SHAPED_REWARD in info else {})
        self.params = defaults | checked_params(defaults, overrides)
        self.time_limit = int(self.params[LIMIT])
        if self._own_limit is not None and self.time_limit > longest:
            raise InputError(
                f"{label} ends by itself after {self._own_limit} steps; raise its option {limit_name}"
            )

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, State]:
        obs, native = self.env.reset(key)
        return self._observe(obs, native), State(native, jnp.int32(0), obs.get(WORLD_STATE))

    def step(self, key: Array, state: State, action: Array, varied: Varied) -> Transition:
        actions = dict(zip(self.env.agents, action, strict=True))
        obs, native, rewards, dones, info = self.env.step_env(key, state.native, actions)
        reward, steps, info = self._stacked(rewards).reshape(-1), state.steps + 1, dict(info)
        if _SHAPING in self.params:
            shaped = self._stacked(info[_SHAPED_REWARD]).reshape(-1)
            reward = reward + varied.get(_SHAPING, self.params[_SHAPING]) * shaped
        if isinstance(self.env, EnemySMAX):
            alive = native.state.unit_alive
            info["won"] = alive[: self.num_agents].any() & ~alive[self.num_agents :].any()
        # The suite folds its time limit into `done`, where it would count as everyone's death.
        ended = jnp.asarray(dones["__all__"], bool).reshape(())
        if self._untimed is not None:
            dones = self._untimed.step_env(key, state.native, actions)[3]
            timed_out = ended & ~jnp.asarray(dones["__all__"], bool).reshape(())
            terminated = self._stacked(dones).reshape(-1).astype(bool) | (ended & ~timed_out)
        else:
            at_limit = self._own_limit is not None and steps >= self._own_limit
            timed_out = ended & jnp.asarray(info.get(_TRUNCATION, at_limit), bool).all()
            terminated = (self._stacked(dones).reshape(-1).astype(bool) | ended) & ~timed_out
        state = State(native, steps, obs.get(WORLD_STATE))
        return Transition(self._observe(obs, native), state, reward, terminated, timed_out, info)

    def world_state(self, state: State) -> PyTree:
        return state.world

    def _observe(self, obs: Mapping[str, PyTree], native: EnvState) -> PyTree:
        own = self._stacked(obs)
        if self._legal_actions is None:
            return own
        legal = self._stacked(self._legal_actions(native)).astype(bool)
        return (own if isinstance(own, dict) else {OBSERVATION: own}) | {MASK_KEY: legal}

    def _stacked(self, by_agent: Mapping[str, Tree]) -> Tree:
        return jax.tree.map(lambda *each: jnp.stack(each), *(by_agent[agent] for agent in self.env.agents))


def _with_limit(env: MultiAgentEnv, name: str, limit: int | Array) -> MultiAgentEnv:
    """A copy of `env`, and of any environment that it wraps, with `limit` as its attribute `name`."""
    inside = {key: held for key, held in vars(env).items() if isinstance(held, MultiAgentEnv)}
    copies = {key: _with_limit(held, name, limit) for key, held in inside.items()}
    return with_attributes(env, copies | {name: limit})


def _obeys_limit(env: MultiAgentEnv, name: str, actions: Mapping[str, Action]) -> bool:
    """Whether the end of an episode follows that attribute, and not a copy of it that was made earlier."""

    def done(limit: Varied) -> Array:
        key = jax.random.key(0)
        return _with_limit(env, name, limit[name]).step_env(key, env.reset(key)[1], actions)[3]["__all__"]

    try:
        return not unread(done, {name: getattr(env, name)})
    except Exception:  # it sets a shape too
        return False


def _legal_actions_of(env: MultiAgentEnv, native: EnvState) -> Callable[[EnvState], PyTree] | None:
    """The method that gives them, or None. The base class has one that only raises."""
    method = getattr(env, "get_legal_moves", env.get_avail_actions)
    try:
        jax.eval_shape(method, native)
    except NotImplementedError:
        return None
    return method


def _converted(space: spaces.Space, label: str) -> ActionSpace:
    if isinstance(space, spaces.Box):
        return Box.between(space.low, space.high, space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(tuple(space.num_categories.tolist()))
    if hasattr(space, "n"):  # some tasks take their Discrete from gymnax
        return Discrete(int(space.n))
    raise InputError(
        f"{label} takes actions of a {type(space).__name__} space, which jaxpg has no policy for"
    )


def names() -> list[str]:
    """Those that need no further package. Some are refused when they are built."""
    return [name for name in jaxmarl.registered_envs if not name.startswith("JaxRobotarium")]


def make(name: str, params: Values, options: Values) -> Environment:
    """The environment `name`; `options` go to its constructor."""
    if name not in jaxmarl.registered_envs:
        raise unknown("jaxmarl environment", name, names())
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        env = jaxmarl.make(name, **_with_objects(name, options))
    return adapt(env, params, f"jaxmarl/{name}")


def adapt(env: MultiAgentEnv, params: Values, label: str) -> Environment:
    """A `MultiAgentEnv` that is built already."""
    if getattr(env, "auto_reset", False):
        raise InputError(
            f"{label} resets itself, which hides how episodes end; give it the option auto_reset=false"
        )
    return JaxMARLTeam(env, params, label)


def _with_objects(name: str, options: Values) -> Values:
    """Two constructors take an object where a file or a flag can only give its name."""
    if name == "overcooked":
        option, known = "layout", overcooked.overcooked_layouts
    else:
        option, known = "scenario", smax.smax_env.MAP_NAME_TO_SCENARIO
    if not isinstance(chosen := options.get(option), str):
        return options
    if chosen not in known:
        raise unknown(option, chosen, known)
    return {**options, option: known[chosen]}
