"""The task that a run meets, and the settings that cannot go with it."""

from collections.abc import Mapping

import numpy as np

from jaxpg.config.settings import Config
from jaxpg.envs.base import Environment
from jaxpg.envs.effects import refuse_without_effect
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.host.task import HostTask, info_names
from jaxpg.envs.params import shared_params
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.suites.gymnax import GymnaxEnvironment
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.applying import with_wrappers
from jaxpg.envs.wrappers.base import agent_axis, is_game
from jaxpg.envs.wrappers.info import loggable_names, summaries_of
from jaxpg.envs.wrappers.parameters import Overridden, override_entries
from jaxpg.envs.wrappers.seats import is_central, seated
from jaxpg.errors import InputError
from jaxpg.kinds import numbers_of
from jaxpg.spaces.observations import entries

_EPISODES_FOR_A_COST = 256


def make_task(config: Config, env: Environment, kept_info: Mapping[str, str] | None = None) -> VectorEnv:
    """`env` as `config` has it played."""
    check_task(config, env)
    if config.env_workers != "auto" and not isinstance(env, HostEnvironment):
        raise InputError("env_workers has no effect with an environment in JAX; devices sets the cores")
    task = task_of(config, env, config.traced_env_params(), kept_info or {}, {})
    if config.reset_pool and task.ranges:
        raise InputError(
            f"reset_pool needs redraw_ranges here, since {min(task.ranges)} is drawn from a range"
        )
    return task


def check_task(config: Config, env: Environment) -> None:
    """Refuse the settings that cannot go with this kind of environment."""
    _check_agents(config, env)
    if isinstance(env, HostEnvironment):
        _check_host(config, env)


def task_of(
    settings: TaskSettings,
    env: Environment,
    traced: Mapping[str, tuple[float, ...]],
    kept_info: Mapping[str, str],
    overridden: Mapping[str, np.ndarray],
) -> VectorEnv:
    """`env` under its wrappers.

    Args:
        settings: Say which wrappers apply.
        env: The environment.
        traced: The parameters with one traced value for all environments, and the values listed for each.
        kept_info: The entries of each step's info to pass on.
        overridden: The parameters that an evaluation may override, each as its default.
    """
    if isinstance(env, HostEnvironment):
        return HostTask(settings, env, kept_info, traced)
    inner = seated(
        Overridden(env, overridden) if overridden else env, settings.agent_id, is_central(settings)
    )
    task = with_wrappers(
        settings, inner, kept_info, shared_params(env, traced) | override_entries(overridden)
    )
    varied = {name: numbers_of(ends) for name, ends in settings.env_ranges.items()} | dict(traced)
    refuse_without_effect(env, {*varied, *env.ranges, *overridden})
    if isinstance(env, GymnaxEnvironment):
        for name, values in varied.items():
            env.refuse_other_actions(name, values)
    return task


def with_own_size(config: Config, env: Environment) -> Config:
    """A vector environment has its own `num_envs`."""
    if not isinstance(env, HostEnvironment) or env.num_envs in (None, config.num_envs):
        return config
    if "num_envs" in config.given():
        raise InputError(f"num_envs is {config.num_envs}, but {env.label} is a vector of {env.num_envs}")
    return config.replace(num_envs=env.num_envs)


def with_costs_logged(config: Config, env: Environment) -> Config:
    """`config`, with its `cost_limits` spelt as `env` spells them, and in its `log_info`.

    A cost often comes from a few bad episodes, so unless it says otherwise, more are played to judge it.
    """
    if not config.cost_limits:
        return config
    names = info_names(env) if isinstance(env, HostEnvironment) else loggable_names(env)
    limits = {}
    for name, limit in config.cost_limits.items():
        (spelt,) = summaries_of({name: "sum"}, names, "cost_limits")
        limits[spelt] = limit
    episodes = config.given().get("periodic_episodes", _EPISODES_FOR_A_COST)
    logged = config.log_info | dict.fromkeys(limits, "sum")
    return config.replace(cost_limits=limits, log_info=logged, periodic_episodes=episodes)


def with_own_critic_keys(config: Config, task: VectorEnv) -> Config:
    """`config`, with the entries that the environment keeps from the actor, unless it names its own."""
    seen = {name.partition(".")[0] for name in entries(task.obs_spec)}
    keys = [key for key in task.env.critic_keys if key in seen]
    return config.replace(critic_keys=keys) if keys and "critic_keys" not in config.given() else config


def _check_agents(config: Config, env: Environment) -> None:
    if config.agent_id and not (agent_axis(env) or is_game(env)):
        raise InputError("agent_id has no effect with a single agent; leave it out")
    if not is_game(env):
        for name in ("eval_opponents", "opponent_pool"):
            if getattr(config, name):
                raise InputError(f"{name} has no effect unless two players take turns; leave it out")
        return
    obstacles = {
        "cost_limits": (config.cost_limits, "the info does not say whose cost it is"),
        "action_repeat": (config.action_repeat > 1, "the next move may be the opponent's"),
        "frame_stack": (config.frame_stack > 1, "it would show the opponent's observations; use memory"),
        "previous_action": (config.previous_action, "the move before is the opponent's"),
        "previous_reward": (config.previous_reward, "the move before is the opponent's"),
        "stagger_starts": (config.stagger_starts, "the player who waits cannot bootstrap from a cut"),
        "on_divergence reset": (
            config.on_divergence == "reset",
            "the player who waits cannot bootstrap from a cut",
        ),
        "noise_correlation": (
            config.noise_correlation or "noise_correlation" in config.varied_numbers,
            "one player's noise would tell of the other's",
        ),
        "rollout_length 1": (
            config.rollout_length == 1 and not config.whole_episodes,
            "a move's result comes with the opponent's reply",
        ),
    }
    for name, (present, reason) in obstacles.items():
        if present:
            raise InputError(f"{name} cannot go with a game of turns: {reason}")


def _check_host(config: Config, host: HostEnvironment) -> None:
    if config.reset_pool:
        raise InputError(f"reset_pool cannot go with {host.label}, which steps on the host and resets itself")
    if config.env_workers != "auto" and not host.takes_workers:
        raise InputError(f"env_workers cannot go with {host.label}: a vector environment has its own")
    if host.is_one_object and config.num_members > 1:
        raise InputError(
            f"{config.num_members} members cannot share one vector environment; "
            "give a function that builds it"
        )
    if host.is_one_object and config.eval_tasks:
        raise InputError("eval_tasks cannot share one vector environment; give a function that builds it")
    needs_single_steps = {
        "action_repeat": config.action_repeat > 1,
        "stagger_starts": config.stagger_starts,
        "on_divergence reset": config.on_divergence == "reset",
    }
    for name, is_on in needs_single_steps.items():
        if is_on and host.in_lockstep:
            raise InputError(
                f"{name} cannot go with a vector environment, whose episodes jaxpg cannot hold or cut; "
                "give one environment, or a function that builds one"
            )
