"""How long an episode on the host may take, and what a Gymnasium environment's wrappers say of it."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from jaxpg.envs.host.pool import EnvOrVector, Stepped, layers_of
from jaxpg.envs.params import LIMIT
from jaxpg.errors import InputError

_PATIENCE = 10_000  # for an episode that may never end, as for gymnax
_LONGEST_TRIAL = 100_000

_log = logging.getLogger("jaxpg")
_NORMALISERS = {
    "obs_rms": ("NormalizeObservation", "normalize_obs"),
    "return_rms": ("NormalizeReward", "normalize_reward"),
}
"""By the attribute in which each keeps its statistics: the wrapper, and the setting in its place."""

_ALE_FRAMES, _ALE_SKIP = 108_000, 4  # the defaults of ALE's vector environment


class Declared(NamedTuple):
    """The step at which an environment says that it truncates, or 0."""

    steps: int = 0
    is_sure: bool = False
    """Whether no episode can outlast it."""


class Limits(NamedTuple):
    expected: int
    """The length of the longest episode, by which starts are staggered and buffers are sized."""
    cut: int
    """The step at which jaxpg truncates an episode that is still going on."""
    is_a_guess: bool = False
    """Whether neither the user nor the environment has asked for that cut."""


def limits_of(
    label: str, declared: Declared, asked: int | None, can_cut: bool, trial: Iterator[Stepped]
) -> Limits:
    """`trial` is random play, of which one episode is taken where the `declared` limit may not hold."""
    if asked and asked <= declared.steps:
        if asked < declared.steps and not can_cut:
            raise _has_its_own(label, asked, declared.steps)
        return Limits(asked, asked)
    if declared.is_sure:
        if asked:
            raise _has_its_own(label, asked, declared.steps)
        return Limits(declared.steps, declared.steps)
    if asked:
        if declared.steps and _first_end(label, trial, declared.steps) == (declared.steps, True):
            raise _has_its_own(label, asked, declared.steps)
        return Limits(asked, asked)
    length, _ = _first_end(label, trial, max(_LONGEST_TRIAL, declared.steps))
    cut = max(_PATIENCE, 2 * length, 10 * declared.steps)
    return Limits(declared.steps if 0 < length <= declared.steps else cut, cut, is_a_guess=True)


def _first_end(label: str, trial: Iterator[Stepped], most: int) -> tuple[int, bool]:
    """The length of environment 0's episode, or 0 if that is over `most`; and whether it was truncated."""
    for step, moved in enumerate(itertools.islice(trial, most), 1):
        if moved.terminated[0] or moved.truncated[0]:
            return step, not moved.terminated[0]
        if step == _PATIENCE:
            _log.warning(
                "playing on at random, to learn whether %s ever ends; to skip this, set %s", label, LIMIT
            )
    return 0, False


def _has_its_own(label: str, asked: int, own: int) -> InputError:
    return InputError(
        f"{LIMIT} is {asked}, but {label} truncates its own episodes at step {own}; "
        "build it with the limit that you want"
    )


def check_wrappers(label: str, env: EnvOrVector) -> None:
    if any(isinstance(layer, gymnasium.wrappers.vector.DictInfoToList) for layer in layers_of(env)):
        raise InputError(f"jaxpg reads the info of {label} as a dictionary; leave out DictInfoToList")
    for attribute, (wrapper, setting) in _NORMALISERS.items():
        if _keeps_updating(env, attribute):
            raise InputError(
                f"{label} is under {wrapper}, whose statistics would not be saved, evaluated with or "
                f"exported; leave it out, and let the setting {setting} do its work"
            )


def _keeps_updating(env: EnvOrVector, attribute: str) -> bool:
    """Statistics that are frozen are only a change of units."""
    *wrappers, inner = layers_of(env)
    if any(attribute in vars(layer) and getattr(layer, "update_running_mean", True) for layer in wrappers):
        return True
    if isinstance(inner, AsyncVectorEnv):
        names = attribute, "update_running_mean"
        have = all(all(inner.call("has_wrapper_attr", name)) for name in names)
        return have and any(inner.get_attr("update_running_mean"))
    return isinstance(inner, SyncVectorEnv) and any(_keeps_updating(one, attribute) for one in inner.envs)


def declared_limit(env: EnvOrVector) -> Declared:
    """That of the outermost `TimeLimit`. A wrapper of the user's around it may outlast it."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper | VectorWrapper) and _is_gymnasiums(layer):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            inner = declared_limit(layer.env)
            own = layer._max_episode_steps
            return Declared(min(own, inner.steps) if inner.is_sure else own, True)
        layer = layer.env
    if isinstance(layer, gymnasium.Wrapper | VectorWrapper):
        return declared_limit(layer.env)._replace(is_sure=False)
    return _limit_of_vector(layer) if isinstance(layer, gymnasium.vector.VectorEnv) else _frames_of(layer)


def _is_gymnasiums(wrapper: EnvOrVector) -> bool:
    """Whether its `step` is, as in any `ObservationWrapper`. None of those makes an episode longer."""
    return str(getattr(wrapper.step, "__module__", "")).startswith(("gymnasium.", "jaxpg."))


def _frames_of(env: gymnasium.Env) -> Declared:
    """An Atari game counts its own frames, and a step takes one at least."""
    frames = env.spec.kwargs.get("max_num_frames_per_episode") if env.spec else None
    return Declared(frames or 0, bool(frames))


def _limit_of_vector(env: gymnasium.vector.VectorEnv) -> Declared:
    if isinstance(env, SyncVectorEnv):
        each = [declared_limit(one) for one in env.envs]
    elif isinstance(env, AsyncVectorEnv):  # whose wrappers cannot be seen from here
        have_limits = all(env.call("has_wrapper_attr", "_max_episode_steps"))
        each = [Declared(steps) for steps in (env.get_attr("_max_episode_steps") if have_limits else [0])]
    elif is_ale(env):
        options = env.spec.kwargs if env.spec else {}
        frames = options.get("max_num_frames_per_episode", _ALE_FRAMES)
        each = [Declared(math.ceil(frames / options.get("frameskip", _ALE_SKIP)), bool(frames))]
    else:
        steps = getattr(env, "max_episode_steps", None) or (env.spec and env.spec.max_episode_steps)
        each = [Declared(steps or 0)]
    if not all(one.steps for one in each):
        return Declared()
    return Declared(max(one.steps for one in each), all(one.is_sure for one in each))


def is_ale(env: EnvOrVector) -> bool:
    """Whether `env` is the vector environment of the Arcade Learning Environment."""
    return any(kind.__module__ == "ale_py.vector_env" for kind in type(env.unwrapped).__mro__)
