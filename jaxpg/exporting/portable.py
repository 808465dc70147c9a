"""A policy as a function of plain arrays, and that function serialised by JAX."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.mlir import deserialize_portable_artifact, passmanager, serialize_portable_artifact
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

from jaxpg.errors import InputError
from jaxpg.spaces.observations import entries
from jaxpg.training.policy import Noise, Policy
from jaxpg.types import Action, Observation, PyTree

PLATFORMS = ("cpu", "cuda", "tpu")
STABLEHLO_VERSION = "1.15.0"
"""What the oldest JAX that we support writes. A newer one's own choice is too new for it to read."""
_EXACT_IN_FLOAT32 = 2**24


def to_jax(policy: Policy, sample: bool = False) -> bytes:
    """`policy` as the bytes for `jax.export.deserialize`, with the inputs and outputs of `portable`."""
    function, inputs = portable(policy, sample)
    exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*inputs.values())
    with mlir.make_ir_context() as context:
        module = deserialize_portable_artifact(exported.mlir_module_serialized, context)
        # Each operation notes the files and the lines that led to it, the user's scripts among them.
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        program = serialize_portable_artifact(module, STABLEHLO_VERSION)
    return bytes(dataclasses.replace(exported, mlir_module_serialized=program).serialize())


def portable(policy: Policy, sample: bool = False) -> tuple[Callable[..., PyTree], dict[str, PyTree]]:
    """The policy as a function of plain arrays, and its arguments' names and shapes, in order.

    Whatever tree the policy carries travels as one float32 matrix `[batch, size]`,
    so that a caller treats every memory cell, and a history of frames, alike.

    Args:
        policy: The policy, whose weights become constants of the function.
        sample: Give it a last argument, `noise[batch, size]` of standard normal draws, to sample by.

    Returns:
        A function from `obs[batch, ...]` to `action[batch, ...]`, and its arguments. With memory,
        it goes from `(carry[batch, size], obs, episode_start[batch])` to `(carry, action)`;
        with `previous_reward`, `reward[batch]` follows those three.
    """
    (batch,) = jax.export.symbolic_shape("batch")
    draws = policy.action_space.policy_size
    last = {"reward": jax.ShapeDtypeStruct((batch,), jnp.float32)} if policy.takes_reward else {}
    last |= {"noise": jax.ShapeDtypeStruct((batch, draws), jnp.float32)} if sample else {}

    def key_of(noise: Array | None) -> Noise | None:
        if noise is None:
            return None
        return Noise(policy.action_space.noise_from_normal(noise, _as_gumbel))

    if not policy.recurrent:
        return lambda obs, noise=None: policy.act(obs, key_of(noise)), {
            "obs": _obs_shapes(policy, batch),
            **last,
        }

    _check_stacked_labels(policy)
    parts, structure = jax.tree.flatten(jax.eval_shape(lambda: policy.initial_carry(1)))
    sizes = {index: math.prod(parts[index].shape) for index in _parts_that_act(policy)}

    def step(carry: Array, obs: Observation, episode_start: Array, *more: Array) -> tuple[Array, Action]:
        rows, start, given = carry.shape[0], 0, dict(zip(last, more, strict=True))
        before = [jnp.zeros((rows, *part.shape[1:]), part.dtype) for part in parts]
        for index, size in sizes.items():
            before[index] = (
                carry[:, start : start + size].reshape(before[index].shape).astype(parts[index].dtype)
            )
            start += size
        after, action = policy.step(
            jax.tree.unflatten(structure, before),
            obs,
            episode_start,
            key_of(given.get("noise")),
            reward=given.get("reward"),
        )
        kept = [jax.tree.leaves(after)[index].reshape(rows, size) for index, size in sizes.items()]
        return jnp.concatenate(kept, axis=1).astype(jnp.float32), action

    return step, {
        "carry": jax.ShapeDtypeStruct((batch, sum(sizes.values())), jnp.float32),
        "obs": _obs_shapes(policy, batch),
        "episode_start": jax.ShapeDtypeStruct((batch,), jnp.bool_),
        **last,
    }


def _as_gumbel(normal: Array) -> Array:
    """So that a caller draws the same kind of noise for any policy."""
    uniform = (1 + jax.lax.erf(normal * math.sqrt(0.5))) / 2
    return -jnp.log(-jnp.log(jnp.clip(uniform, 2.0**-24, 1 - 2.0**-24)))


def _check_stacked_labels(policy: Policy) -> None:
    for name, field in entries(policy.obs_spec).items() if policy.frames else ():
        if any(max(-start, start + field.categories - 1) > _EXACT_IN_FLOAT32 for start in field.starts):
            raise InputError(
                f"with frame_stack, an export keeps earlier labels as float32, "
                f"which cannot hold those of {name}; count them from 0 in the environment"
            )


def _obs_shapes(policy: Policy, batch: object) -> PyTree:
    return jax.tree.map(
        lambda field: jax.ShapeDtypeStruct((batch, *field.shape), field.dtype), policy.obs_spec
    )


def _parts_that_act(policy: Policy) -> list[int]:
    """The leaves of the carry that can ever reach an action. Leaving out the rest leaves out the critic."""
    carry = jax.eval_shape(lambda: policy.initial_carry(1))
    noise = Noise(jnp.zeros((1, policy.action_space.policy_size)))  # a sample reads all that a mode does
    step = functools.partial(policy.step, reward=0.0 if policy.takes_reward else None)
    program = jax.make_jaxpr(step)(carry, _obs_shapes(policy, 1), jnp.zeros(1, bool), noise).jaxpr
    needed = [False] * len(jax.tree.leaves(carry))
    actions = [True] * (len(program.outvars) - len(needed))
    for _ in list(needed):  # each round follows the dependence one step further back in time
        needed = dce_jaxpr(program, [*needed, *actions])[1][: len(needed)]
    return [index for index, reads in enumerate(needed) if reads] or [0]
