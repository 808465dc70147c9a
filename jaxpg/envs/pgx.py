"""The adapter for pgx's single-player games."""

from collections.abc import Mapping
from typing import Any

import jax
import pgx
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.params import checked_params
from jaxpg.envs.spaces import MASK_KEY, Discrete
from jaxpg.errors import InputError, describe, unknown

_DEFAULT_PARAMS = {"max_steps_in_episode": 10_000}  # pgx sets no limit, and good MinAtar play never ends


class PgxEnvironment(Environment):
    """The game `env`, observed as its board and its legal moves."""

    def __init__(self, env: Any, overrides: Mapping[str, Any]) -> None:
        self.env = env
        self.params = _DEFAULT_PARAMS | checked_params(_DEFAULT_PARAMS, overrides)
        self.time_limit = int(self.params["max_steps_in_episode"])
        self.action_space = Discrete(jax.eval_shape(env.init, jax.random.key(0)).legal_action_mask.size)

    def reset(self, key: Array, varied: Varied) -> tuple[Any, Any]:
        state = self.env.init(key)
        return _observe(state), state

    def step(self, key: Array, state: Any, action: Array, varied: Varied) -> Transition:
        state = self.env.step(state, action, key)
        return Transition(_observe(state), state, state.rewards[0], state.terminated, state.truncated)


def _observe(state: Any) -> dict[str, Array]:
    return {"observation": state.observation, MASK_KEY: state.legal_action_mask}


def names() -> list[str]:
    """The single-player games, by name: asking each game would import them all."""
    return [name for name in pgx.available_envs() if name == "2048" or name.startswith("minatar-")]


def make(name: str, params: Mapping[str, Any], options: Mapping[str, Any]) -> Environment:
    """The game `name`; `options` go to its constructor."""
    if name not in pgx.available_envs():
        raise unknown("pgx game", name, names())
    env = pgx.make(name)
    if env.num_players != 1:
        raise InputError(
            f"pgx/{name} has {env.num_players} players, and jaxpg trains one policy on one reward; "
            f"the single-player games are {', '.join(names())}"
        )
    try:
        env = type(env)(**options)
    except TypeError as error:
        raise InputError(f"cannot build pgx/{name}: {describe(error)}") from error
    return PgxEnvironment(env, params)
