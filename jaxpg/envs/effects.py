"""Refusing a parameter or an action that changes nothing. The traced program is the proof, for any state."""

from collections.abc import Callable, Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxpg.envs.base import Environment, Varied
from jaxpg.envs.params import LIMIT
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import some_action
from jaxpg.errors import InputError, describe
from jaxpg.math.trees import at
from jaxpg.types import PyTree


def unread(function: Callable[[Varied], PyTree], values: Mapping[str, PyTree]) -> list[str]:
    """The names of those `values` on which no result of `function(values)` depends."""
    with jax.default_matmul_precision("highest"):  # as in training, which can then reuse the traces
        program = jax.make_jaxpr(function)({name: jnp.asarray(value) for name, value in values.items()}).jaxpr
    _, read = dce_jaxpr(program, [True] * len(program.outvars))
    return [name for name, is_read in zip(sorted(values), read, strict=True) if not is_read]


def refuse_without_effect(env: Environment, names: Iterable[str]) -> None:
    """Raise `InputError` if neither the reset nor the step of `env` reads one of the parameters `names`."""
    tested = set(names) - {LIMIT} - env.built_with - env.as_released
    if idle := _without_effect(env, sorted(name for name in tested if is_numeric(env.params[name]))):
        raise InputError(
            f"environment parameter {idle[0]} has no effect: with these options, nothing that the "
            "environment's reset or step gives depends on it; leave it out"
        )


def refuse_without_gradient(vector: VectorEnv) -> None:
    """Raise `InputError` unless a derivative leads back from the next state to the whole action."""
    space, refusal = vector.env.action_space, "the algorithm differentiates the environment, but"

    def next_state(shift: Array) -> Array:
        key, action = jax.random.key(0), jax.tree.map(lambda leaf: leaf + shift, some_action(vector.env))
        varied = at(vector.draw_varied(key[None]), 0)
        leaves = jax.tree.leaves(vector.transition(key, vector.start(key, varied).state, action, varied)[:3])
        return jnp.sum(jnp.array([leaf.sum() for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)]))

    def slope(weights: Varied) -> Array:
        return jax.vjp(next_state, jnp.float32(0))[1](weights["next"])[0]

    if space.continuous_size < space.policy_size:
        raise InputError(f"{refusal} no gradient leads from a discrete action")
    try:
        is_cut = unread(slope, {"next": np.float32(1)})
    except (ValueError, NotImplementedError) as error:
        raise InputError(
            f"{refusal} its step cannot be differentiated in reverse: {describe(error)}"
        ) from error
    if is_cut:
        raise InputError(f"{refusal} no gradient leads from an action; look for stop_gradient or rounding")


def _without_effect(env: Environment, names: list[str]) -> list[str]:
    def reset_and_step(varied: Varied) -> PyTree:
        key = jax.random.key(0)
        obs, state = jax.tree.map(jnp.asarray, env.reset(key, varied))
        moved = env.step(key, state, some_action(env), varied)
        return [leaf for leaf in jax.tree.leaves((obs, state, moved)) if isinstance(leaf, jax.Array)]

    try:
        return unread(reset_and_step, {name: env.params[name] for name in names}) if names else []
    except Exception:  # one of them sets a shape or decides a Python branch, which is an effect
        return [idle for name in names for idle in _without_effect(env, [name])] if len(names) > 1 else []


def is_numeric(value: PyTree) -> bool:
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(np.asarray(leaf).dtype.kind in "biuf" for leaf in leaves)
