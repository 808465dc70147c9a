"""From a name or an object to an `Environment`."""

import functools
import importlib
import importlib.machinery
import os
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

from jaxpg.envs.base import Environment, Team
from jaxpg.envs.effects import refuse_without_effect
from jaxpg.envs.host.adapting import adapt
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.host.pool import EnvOrVector, is_of_pettingzoo, refusing_failures
from jaxpg.envs.host.spawning import without_forks
from jaxpg.envs.host.teams import adapt_team
from jaxpg.envs.suites import gymnax
from jaxpg.envs.suites.robots.headless import import_mujoco
from jaxpg.envs.suites.robots.randomizer import OPTION, split_options
from jaxpg.envs.suites.robots.unwrapping import suite_of
from jaxpg.envs.wrappers.parameters import WithParams
from jaxpg.errors import InputError, describe, how_to_install, unknown
from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Values

EnvSource: TypeAlias = Any
"""Whatever `make_env` takes."""

SUITES = ("tabular", "brax", "playground", "craftax", "jumanji", "pgx", "jaxmarl", "gym", "envpool")
"""Each is a module in `suites` with `names()` and `make(name, params, options)`."""
_ADAPT = "subclass jaxpg.Environment, and call its functions from your reset and step"
_AS_GYMNASIUM = "wrap it as a gymnasium.Env, as the package shimmy does"

_PACKAGES = {
    "gym": ("Gym", _AS_GYMNASIUM),
    "dm_env": ("dm_env", _AS_GYMNASIUM),
    "stable_baselines3": (
        "Stable-Baselines3",
        "give one Gymnasium environment, or a function that builds it",
    ),
    "jaxmarl": (
        "JaxMARL",
        "give the MultiAgentEnv itself, without wrappers; see agent_id, critic_keys and log_info",
    ),
    "brax": ("Brax", "give the brax.envs.Env itself, without its wrappers for Gym or dm_env"),
    "mujoco_playground": ("MuJoCo Playground", "give the MjxEnv itself, without its wrapper for RSL-RL"),
    "jumanji": ("Jumanji", f"name it as jumanji/NAME, or {_ADAPT}"),
    "pgx": ("pgx", f"name it as pgx/NAME, or {_ADAPT}"),
}


@dataclass(frozen=True)
class Built:
    """A source of `make_env` whose parameters and options have been applied already."""

    env: Environment
    source: EnvSource
    """What the caller gave as `env`, or None."""


def make_env(source: EnvSource, params: Values | None = None, options: Values | None = None) -> Environment:
    """Build an environment.

    `source` is a gymnax id, `suite/name`, `module:name`, a gymnax environment, the
    `(env, params)` pair of `gymnax.make`, an `Environment`, a Brax, Playground, JaxMARL or Gymnasium
    environment, a Gymnasium vector environment, a parallel one of PettingZoo, or a class or function
    that returns one of these objects.
    `params` replaces parameters; `options` goes to the constructor.
    """
    if isinstance(source, Built):
        return source.env
    env = build_env(source, params or {}, options or {})
    if isinstance(env, gymnax.GymnaxEnvironment):
        env.refuse_inherited_limit()
    if not isinstance(env, HostEnvironment):
        refuse_without_effect(env, params or {})
    return env


@without_forks()
def build_env(source: EnvSource, params: Values, options: Values) -> Environment:
    """`make_env`, without the refusals that a stored run of an earlier release never met."""
    label = source if isinstance(source, str) else "the environment"
    try:
        with refusing_failures(label):
            if not isinstance(source, str):
                return _adapt(source, params, options, label)
            if ":" in source and not source.startswith("gym/"):  # Gymnasium has its own `module:ID`
                return _adapt(import_object(source), params, options, label)
            if "/" in source:
                suite, name = source.split("/", 1)
                return load_suite(suite).make(name, params, options)
            return gymnax.make(source, params, options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot build {label}: {describe(error)}") from error


def load_suite(suite: str) -> ModuleType:
    """The adapter of `suite`, or an error that says how to install what it needs."""
    if suite not in SUITES:
        raise unknown("suite", suite, SUITES)
    try:
        if suite in ("brax", "playground"):
            import_mujoco()
        return importlib.import_module(f"jaxpg.envs.suites.{suite}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"{suite} is not installed (no module {error.name}); {how_to_install(suite)}"
        ) from error


def import_object(source: str) -> Any:
    """What `module:name` names. The module may be in the current folder."""
    module_name, name = source.split(":", 1)
    module = import_module(module_name)
    if not hasattr(module, name):
        raise unknown(f"name in module {module_name}:", name, [n for n in dir(module) if n[0] != "_"])
    return getattr(module, name)


@without_forks()
def import_module(name: str) -> ModuleType:
    """It may be in the current folder. If it is not, that folder cannot stand in for what it imports."""
    folder = os.getcwd()
    if is_here := importlib.machinery.PathFinder.find_spec(name.partition(".")[0], [folder]):
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except Exception as error:
        is_extra = isinstance(error, ModuleNotFoundError) and error.name in ("pettingzoo", "mpe2")
        advice = f"; {how_to_install('pettingzoo')}" * is_extra
        raise InputError(f"cannot import module '{name}': {describe(error)}{advice}") from error
    finally:
        if is_here:
            sys.path.remove(folder)


def _adapt(source: EnvSource, params: Values, options: Values, label: str) -> Environment:
    randomizes, arguments = split_options(options)
    made = _construct(source, arguments, label)
    if suite := suite_of(made):
        return load_suite(suite).adapt(made, params, randomizes, label)
    if OPTION in options:  # it is jaxpg's option only for those two suites
        made = _construct(source, options, label)
    if isinstance(made, HostEnvironment):
        if params:
            raise InputError(f"{label} is built already, so it cannot take env_params")
        return made
    if isinstance(made, EnvOrVector) or is_of_pettingzoo(made):
        make = None if made is source else functools.partial(source, **options)
        return (adapt_team if is_of_pettingzoo(made) else adapt)(made, make, params, label)
    if _is_of_jaxmarl(made):
        return load_suite("jaxmarl").adapt(made, params, label)
    if isinstance(made, Environment):
        if params and not made.params:
            raise InputError(f"{label} takes its settings as env_options, not as env_params")
        refuse_if_incomplete(made, label)
        return made if isinstance(made.action_space, ActionSpace) and not params else WithParams(made, params)
    is_pair = isinstance(made, tuple)
    refuse_unless_gymnax(made[0] if is_pair else made, is_pair, label)
    env, native_params = made if is_pair else (made, made.default_params)
    return gymnax.GymnaxEnvironment(env, native_params, params)


def _is_of_jaxmarl(env: object) -> bool:
    suite = sys.modules.get("jaxmarl.environments")  # if it is not loaded, it cannot have made `env`
    return suite is not None and isinstance(env, suite.MultiAgentEnv)


def _construct(source: EnvSource, options: Values, label: str) -> EnvSource:
    """What a class or a function makes of `options`. An instance takes none."""
    if not callable(source):
        if options:
            raise InputError(
                f"{label} is built already, so it cannot take the option {min(options)}; "
                "give its class, or a function that builds it"
            )
        return source
    kind = source.func if isinstance(source, functools.partial) else source
    if isinstance(kind, type) and (suite := suite_of(kind)):
        return load_suite(suite).construct(source, options)
    return source(**options)


def refuse_unless_gymnax(env: object, has_params: bool, label: str) -> None:
    """Refuse an `env` that is not in gymnax's style. `has_params` says that parameters came with it."""
    kind = type(env).__name__
    if not hasattr(env, "default_params"):
        packages = (base.__module__.partition(".")[0] for base in type(env).__mro__)
        if known := next((_PACKAGES[package] for package in packages if package in _PACKAGES), None):
            raise InputError(f"cannot build {label}: {kind} is a {known[0]} object; {known[1]}")
        if suite_of(getattr(env, "unwrapped", None)) or suite_of(getattr(env, "env", None)):
            raise InputError(
                f"cannot build {label}: jaxpg cannot see through {kind} to the environment inside it; "
                "subclass brax.envs.Wrapper, or mujoco_playground.wrapper.Wrapper"
            )
    needs = {
        "default_params": has_params or hasattr(env, "default_params"),
        "action_space(params)": callable(getattr(env, "action_space", None)),
        "reset_env": hasattr(env, "reset_env") or hasattr(env, "reset"),
        "step_env": hasattr(env, "step_env") or hasattr(env, "step"),
    }
    if missing := [name for name, present in needs.items() if not present]:
        raise InputError(
            f"cannot build {label}: {kind} is not a gymnax environment, as it lacks {', '.join(missing)}; "
            "add what is missing, or subclass jaxpg.Environment"
        )


def refuse_if_incomplete(env: Environment, label: str) -> None:
    """Refuse a `jaxpg.Environment` whose space or time limit jaxpg cannot read."""
    kind = type(env).__name__
    needs = ("action_space", "time_limit", *["num_agents"] * isinstance(env, Team))
    if missing := [name for name in needs if not hasattr(env, name)]:
        raise InputError(f"cannot build {label}: {kind} must set {' and '.join(missing)}")
