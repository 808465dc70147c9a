"""Each algorithm's defaults, and which settings a run ignores."""

import math
from collections.abc import Mapping
from typing import Any

_SHARED: dict[str, Any] = {
    "gae_lambda": 0.95,
    "n_steps": 5,
    "discount_weight": False,
    "bootstrap_time_limit": True,
    "stagger_starts": False,
    "shared_torso": False,
    "memory_size": 64,
    "sequence_length": "auto",
    "conv_channels": (16,),
    "sweep_draws": 8,
    "sweep_seed": 0,
    "init_member": 0,
}

DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _SHARED
    | {
        "num_envs": 32,
        "rollout_length": 64,
        "learning_rate": 1e-3,
        "estimator": "gae",
        "epochs": 4,
        "minibatches": 8,
        "importance_weight": "clipped",
        "clip_eps": 0.2,
        "value_clip": math.inf,
        "target_kl": math.inf,
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    },
    "a2c": _SHARED
    | {
        "num_envs": 16,
        "rollout_length": 16,
        "learning_rate": 2e-3,
        "estimator": "gae",
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    },
    "reinforce": _SHARED
    | {
        "num_envs": 16,
        "rollout_length": 32,
        "learning_rate": 3e-3,
        "estimator": "baseline",
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    },
    "trpo": _SHARED
    | {
        "num_envs": 32,
        "rollout_length": 64,
        "learning_rate": 1e-3,
        "estimator": "gae",
        "epochs": 4,
        "minibatches": 8,
        "max_kl": 0.01,
        "cg_iterations": 10,
        "cg_damping": 0.1,
    },
}
"""An algorithm ignores every setting that another one lists here and it does not."""

MONTE_CARLO_ESTIMATORS = ("trajectory", "reward_to_go", "baseline")
CRITIC_ESTIMATORS = ("td", "n_step", "gae")

_WITHOUT_CRITIC = ("trajectory", "reward_to_go")
_IGNORED_WHEN: dict[str, tuple[tuple[str, tuple[Any, ...]], ...]] = {
    "gae_lambda": (("estimator", (*MONTE_CARLO_ESTIMATORS, "td", "n_step")),),
    "n_steps": (("estimator", (*MONTE_CARLO_ESTIMATORS, "td", "gae")),),
    "value_coef": (("estimator", _WITHOUT_CRITIC),),
    "shared_torso": (("estimator", _WITHOUT_CRITIC),),
    "discount_weight": (("estimator", ("trajectory",)),),
    "bootstrap_time_limit": (("algo", ("reinforce",)),),
    "stagger_starts": (("algo", ("reinforce",)), ("importance_weight", ("trajectory",))),
    "clip_eps": (("importance_weight", ("per_step", "trajectory")),),
    "memory_size": (("memory", ("none",)),),
    "sequence_length": (("algo", ("reinforce",)), ("importance_weight", ("trajectory",))),
    "conv_channels": (("encoder", ("mlp",)),),
}

DEPENDENT = frozenset(name for defaults in DEFAULTS.values() for name in defaults)
"""The settings whose default, or whose very use, depends on other settings."""


def why_ignored(name: str, values: Mapping[str, Any]) -> str | None:
    """What makes a run with `values` ignore the setting `name`, or None if it applies."""
    if name in DEPENDENT and name not in DEFAULTS[values["algo"]]:
        return f"with algo {values['algo']}"
    for other, settings in _IGNORED_WHEN.get(name, ()):
        if values.get(other) in settings:
            return f"with {other} {values[other]}"
    if name == "init_member" and not values["init_from"]:
        return "without init_from"
    draws = any(isinstance(axis, str) and ":" in axis for axis in values["sweep"].values())
    if name in ("sweep_draws", "sweep_seed") and not draws:
        return "without a random sweep"
    return None
