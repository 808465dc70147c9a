"""An environment under the wrappers that the settings ask for."""

from collections.abc import Mapping

import numpy as np

from jaxpg.envs.base import Environment
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.divergence import Guarded
from jaxpg.envs.wrappers.frames import Stacked
from jaxpg.envs.wrappers.info import Logged
from jaxpg.envs.wrappers.parameters import Redrawn
from jaxpg.envs.wrappers.previous import ACTION, REWARD, WithPrevious
from jaxpg.envs.wrappers.repeat import Repeated
from jaxpg.errors import InputError
from jaxpg.kinds import Spread


def with_wrappers(
    settings: TaskSettings,
    env: Environment,
    kept_info: Mapping[str, str],
    shared: Mapping[str, np.ndarray],
) -> VectorEnv:
    """The task that a run meets.

    Args:
        settings: Say which wrappers apply.
        env: The environment.
        kept_info: The entries of each step's info that the algorithm asks for.
        shared: The parameters with one traced value for all environments, each as its default.
    """
    settled = {*shared, *settings.env_params}
    ranges: dict[str, Spread] = {name: ends for name, ends in env.ranges.items() if name not in settled}
    ranges |= settings.env_ranges
    if settings.redraw_ranges and not (settings.env_ranges or env.ranges):
        raise InputError("redraw_ranges has no effect without env_ranges; leave it out")
    guarded = settings.on_divergence == "reset"
    if settings.redraw_ranges:
        env, ranges = Redrawn(env, ranges), {}
    if settings.log_info or kept_info or guarded:
        env = Logged(env, settings.log_info, kept_info)
    if settings.action_repeat > 1:
        env = Repeated(VectorEnv(env, ranges, shared), settings.action_repeat)
    if previous := tuple(name for name in (ACTION, REWARD) if getattr(settings, name)):
        env = WithPrevious(env, previous)
    if settings.frame_stack > 1:
        env = Stacked(env, settings.frame_stack)
    if guarded:
        env = Guarded(env, settings.divergence_limit)
    return VectorEnv(env, ranges, shared)
