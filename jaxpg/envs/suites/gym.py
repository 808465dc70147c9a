"""Gymnasium's registered environments. Atari's are among them, as `ALE/Pong-v5`."""

import contextlib
import functools
import importlib

import gymnasium
from gymnasium.envs.registration import EnvSpec

from jaxpg.envs.base import Environment
from jaxpg.envs.host.adapting import Single
from jaxpg.envs.host.wrappers import build, wrapper_named
from jaxpg.envs.params import LIMIT, checked_params
from jaxpg.envs.registry import import_module
from jaxpg.envs.suites.robots.headless import import_mujoco
from jaxpg.errors import InputError, describe, how_to_install, unknown
from jaxpg.types import Values

WRAPPERS = "wrappers"
"""The option that names wrappers. They are Gymnasium's own: a run folder may be someone else's."""


def names() -> list[str]:
    with contextlib.suppress(ImportError):
        importlib.import_module("ale_py")
    return list(gymnasium.registry)


def make(name: str, params: Values, options: Values) -> Environment:
    """`name` is an id, or `module:id` for one that a module registers. `options` go to `gymnasium.make`."""
    label, spec, options = f"gym/{name}", _spec(name), dict(options)
    wrappers = _listed(options.pop(WRAPPERS, ()))
    if LIMIT in params and spec.max_episode_steps:
        if "max_episode_steps" in options:
            raise InputError(f"{LIMIT} and the option max_episode_steps both set the time limit; give one")
        options["max_episode_steps"] = checked_params({LIMIT: 1}, {LIMIT: params[LIMIT]})[LIMIT]
    if "mujoco" in str(spec.entry_point):
        with contextlib.suppress(ImportError):  # Gymnasium then says what is missing
            import_mujoco()
    make_one = functools.partial(build, spec, wrappers, **options)
    try:
        env = make_one()
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise _not_installed(label, spec.namespace, error) from error
    except Exception as error:
        raise InputError(
            f"cannot build {label}: {describe(error).partition(' was raised from')[0]}"
        ) from error
    with env:
        return Single(label, env, make_one, params, functools.partial(make_one, render_mode="rgb_array"))


def _spec(name: str) -> EnvSpec:
    module, _, name = name.rpartition(":")
    if module:
        import_module(module)
    if name not in gymnasium.registry and name not in names():
        if name.startswith("ALE/") and "ALE/Pong-v5" not in gymnasium.registry:
            raise _not_installed(f"gym/{name}", "ALE", ImportError("no module ale_py"))
        raise unknown("Gymnasium environment", name, sorted(gymnasium.registry, reverse=True))
    return gymnasium.registry[name]


def _listed(names: object) -> list[type]:
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, list | tuple):
        raise InputError(
            f"the option {WRAPPERS} must name wrappers, such as FlattenObservation, not {names!r}"
        )
    return [wrapper_named(str(name).strip()) for name in listed if name]


def _not_installed(label: str, namespace: str | None, error: Exception) -> InputError:
    extra = "atari" if namespace == "ALE" or "atari" in str(error) else "gym"
    return InputError(
        f"{label} needs a package that is missing ({describe(error)});\n{how_to_install(extra)}"
    )
