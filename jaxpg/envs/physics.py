"""MuJoCo models, for Brax and Playground: loading one, and scaling its physical values."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco

from jaxpg.envs.params import checked_params
from jaxpg.errors import InputError

MJX_FIELDS: Mapping[str, tuple[str, ...]] = {
    "gravity_scale": ("opt.gravity",),
    "mass_scale": ("body_mass", "body_subtreemass", "body_inertia"),
    "friction_scale": ("geom_friction", "pair_friction"),
    "damping_scale": ("dof_damping",),
    "motor_scale": ("actuator_gainprm", "actuator_biasprm"),
}
"""For each parameter, the fields of an `mjx.Model` that it multiplies."""


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Send what a loader says to standard error. MuJoCo would leave a log file in the current folder."""
    earlier = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        mujoco.set_mju_user_warning(earlier)


def physical_params(time_limit: int, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Every factor at 1 and the time limit, with `overrides` in place."""
    defaults = {"max_steps_in_episode": time_limit} | dict.fromkeys(MJX_FIELDS, 1.0)
    params = defaults | checked_params(defaults, overrides)
    if not params["mass_scale"] > 0:
        raise InputError(f"environment parameter mass_scale must be above 0, not {params['mass_scale']}")
    return params


def scaled(model: Any, params: Mapping[str, Any], fields: Mapping[str, tuple[str, ...]] = MJX_FIELDS) -> Any:
    """`model` with each of `fields` multiplied by its factor in `params`, which may be traced."""
    return model.tree_replace(
        {
            path: functools.reduce(getattr, path.split("."), model) * params[name]
            for name, paths in fields.items()
            for path in paths
        }
    )
