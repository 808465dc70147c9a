"""The task that a run meets, and the settings that cannot go with it."""

from collections.abc import Collection, Mapping

from jaxpg.config.settings import Config
from jaxpg.envs.base import Environment
from jaxpg.envs.effects import refuse_without_effect
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.host.task import HostTask
from jaxpg.envs.host.teams import is_central
from jaxpg.envs.params import shared_params
from jaxpg.envs.suites.gymnax import GymnaxEnvironment
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.applying import with_wrappers
from jaxpg.envs.wrappers.base import agent_axis, is_game
from jaxpg.envs.wrappers.seats import seated
from jaxpg.errors import InputError
from jaxpg.kinds import numbers_of
from jaxpg.spaces.observations import entries


def make_task(
    config: Config, env: Environment, fixed: Collection[str] = (), kept_info: Mapping[str, str] | None = None
) -> VectorEnv:
    """`env` as `config` has it played. The parameters in `fixed` are neither drawn nor traced."""
    _check_agents(config, env)
    traced = {name: values for name, values in config.traced_env_params().items() if name not in fixed}
    if isinstance(env, HostEnvironment):
        _check_host(config, env)
        return HostTask(config, env, kept_info or {}, traced, fixed)
    if config.env_workers != "auto":
        raise InputError("env_workers has no effect with an environment in JAX; devices sets the cores")
    task = with_wrappers(
        config,
        seated(env, config.agent_id, is_central(config)),
        kept_info or {},
        shared_params(env, traced),
        fixed,
    )
    if config.reset_pool and task.ranges:
        raise InputError(
            f"reset_pool needs redraw_ranges here, since {min(task.ranges)} is drawn from a range"
        )
    varied = {
        name: numbers_of(ends) for name, ends in config.env_ranges.items() if name not in fixed
    } | traced
    refuse_without_effect(env, {*varied, *env.ranges})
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
        "action_repeat": (config.action_repeat > 1, "the next move may be the opponent's"),
        "frame_stack": (config.frame_stack > 1, "it would show the opponent's observations; use memory"),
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
