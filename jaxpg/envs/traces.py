"""What a trace tells of an environment: how cheaply its observations can be stored, and its work."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxpg.types import Observation, PyTree, Tree

_KEEPS_VALUES = ("stop_gradient", "reshape", "transpose", "squeeze", "broadcast_in_dim", "copy")
_OPERATION = 16  # what an operation costs whatever its size
_OPEN_TURNS = 32  # assumed of a loop whose length depends on the data


def as_rows(obs: Observation, batch_axes: int = 1) -> Observation:
    """`obs[N, ...]` as `[N, size]`. XLA does not vectorise a copy whose last axis is a few channels."""
    return jax.tree.map(lambda leaf: leaf.reshape(*leaf.shape[:batch_axes], -1), obs)


def from_rows(rows: Observation, spec: PyTree) -> Observation:
    """The inverse of `as_rows`, given a `spec` of the shapes."""
    return jax.tree.map(lambda leaf, field: leaf.reshape((*leaf.shape[:-1], *field.shape)), rows, spec)


def storage_dtypes(observe: Callable[[Tree], tuple[Observation, Observation]], example: Tree) -> PyTree:
    """A dtype for each observation entry. `observe(example)` observes after a reset and after a step.

    The result holds for every input with the shapes and dtypes of `example`.
    """
    program, (shapes, _) = jax.make_jaxpr(observe, return_shape=True)(example)
    found = [_source_dtype(program.jaxpr, output) for output in program.jaxpr.outvars]
    half = len(found) // 2
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.promote_types, found[:half], found[half:]))


def _source_dtype(program: Jaxpr, value: Any) -> np.dtype:
    step = next((step for step in program.eqns if any(value is made for made in step.outvars)), None)
    if step is None:
        return value.aval.dtype
    if step.primitive.name == "jit":
        inner = step.params["jaxpr"].jaxpr
        return _source_dtype(inner, inner.outvars[step.outvars.index(value)])
    if step.primitive.name in _KEEPS_VALUES:
        return _source_dtype(program, step.invars[0])
    if step.primitive.name == "convert_element_type" and value.aval.dtype == np.float32:
        source = _source_dtype(program, step.invars[0])
        return source if source in (np.bool_, np.uint8, np.int8) else value.aval.dtype
    return value.aval.dtype


def length_of(jaxpr: Jaxpr) -> int:
    """The operations that there are to compile. Those in a loop count once."""
    return sum(1 + sum(map(length_of, jaxprs_in_params(operation.params))) for operation in jaxpr.eqns)


def work_of(jaxpr: Jaxpr) -> int:
    """Roughly the numbers that it computes. Every branch counts, since `vmap` takes them all."""
    return sum(map(_work_of_operation, jaxpr.eqns))


def _work_of_operation(operation: JaxprEqn) -> int:
    name = operation.primitive.name
    if name.startswith("scatter"):  # it works in place
        return _OPERATION + _size(operation.invars[2])
    if name == "dot_general":
        (summed, _), _ = operation.params["dimension_numbers"]
        left: Any = operation.invars[0].aval
        return _OPERATION + _size(operation.outvars[0]) * math.prod(left.shape[axis] for axis in summed)
    if inner := list(jaxprs_in_params(operation.params)):
        turns = _OPEN_TURNS if name == "while" else operation.params.get("length", 1)
        return turns * sum(map(work_of, inner))
    return _OPERATION + sum(map(_size, operation.outvars))


def _size(variable: Var | Literal) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))
