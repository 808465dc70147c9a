"""A layer's x W + b and its activation, written for XLA's CPU kernels.

Policy networks are small and lopsided: a few inputs, a few outputs, sometimes a few rows.
Each of those is cheaper outside the general matrix kernel, whose every call has a fixed cost.
"""

import functools
import operator
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Product: TypeAlias = Callable[[Array, Array], Array]

_FEW_TERMS = 8
_FEW_ROWS = 8
_FEW_COLUMNS = 4
# tanh(x) ≈ x P(x²) / Q(x²), highest power first: a minimax fit of the relative error, 2e-8, up to the limit.
_NUMERATOR = (1.39620812e-08, 2.10437609e-05, 0.00352193867, 0.134032151, 1.0)
_DENOMINATOR = (8.02389427e-07, 0.000332875687, 0.0259772253, 0.467365397, 1.0)
_LIMIT = 8.7


def affine(rows: Array, kernel: Array, bias: Array, batch_last: bool = False) -> Array:
    """`rows[N, I] @ kernel[I, O] + bias[O]`. With `batch_last`, `rows` is a transposed array `[I, N]`."""
    if jax.export.is_symbolic_dim(rows.shape[0]):  # other runtimes want the plain form
        return rows @ kernel + bias
    kernel_is_smaller = kernel.size <= rows.size
    return (_batch_last_matmul if batch_last and kernel_is_smaller else _matmul)(rows, kernel) + bias


def product(left: Array, right: Array) -> Array:
    """`left @ right`."""
    if len(right) <= _FEW_TERMS:  # as a sum of outer products, it fuses into what follows
        return functools.reduce(operator.add, (left[:, i : i + 1] * right[i] for i in range(len(right))))
    if len(left) <= _FEW_ROWS:  # matrix-vector products let a narrow rollout compile to one kernel
        return jnp.stack([row @ right for row in left])
    if right.shape[1] <= _FEW_COLUMNS:
        return jnp.stack([left @ column for column in right.T], 1)
    return left @ right


def transposed_product(left: Array, right: Array) -> Array:
    """`left.T @ right`, with the narrower side really transposed.

    XLA would fold the transposition into the product, and so miss its fastest kernel.
    """
    if right.shape[1] <= _FEW_COLUMNS:
        return jnp.stack([column @ left for column in right.T], 1)
    if right.shape[1] < left.shape[1]:
        return lax.optimization_barrier(transposed_product(right, left)).T
    return lax.optimization_barrier(left.T) @ right


def batch_last_product(rows: Array, kernel: Array) -> Array:
    """`rows @ kernel` for rows that are stored as columns. It transposes the kernel, and leaves those be."""
    return lax.optimization_barrier(lax.optimization_barrier(kernel.T) @ rows.T).T


def _with_backward_products(forward: Product, to_rows: Product, to_kernel: Product) -> Product:
    """`forward`, whose gradients are `to_rows(cotangent, kernel)` and `to_kernel(rows, cotangent)`.

    `jax.custom_vjp` could choose those too, but would forbid forward mode. So the tangent is a
    primitive: `forward` going forward, and the other two where reverse mode transposes it.
    """

    def result_type(left: ShapedArray, right: ShapedArray) -> ShapedArray:
        return left.update(shape=(left.shape[0], right.shape[1]), dtype=jnp.result_type(left, right))

    tangent_product = Primitive(f"tangent_{forward.__name__}")
    tangent_product.def_impl(forward)
    tangent_product.def_abstract_eval(result_type)
    mlir.register_lowering(tangent_product, mlir.lower_fun(forward, multiple_results=False))
    batching.primitive_batchers[tangent_product] = lambda factors, axes: (
        jax.vmap(forward, axes)(*factors),
        0,
    )
    ad.defbilinear(
        tangent_product,
        lambda cotangent, rows, kernel: to_rows(cotangent, kernel).astype(rows.aval.dtype),
        lambda cotangent, rows, kernel: to_kernel(rows, cotangent).astype(kernel.aval.dtype),
    )
    matmul = jax.custom_jvp(forward)
    matmul.defjvps(
        lambda tangent, result, rows, kernel: tangent_product.bind(tangent, kernel),
        lambda tangent, result, rows, kernel: tangent_product.bind(rows, tangent),
    )
    return matmul


_matmul = _with_backward_products(
    product, to_rows=lambda cotangent, kernel: product(cotangent, kernel.T), to_kernel=transposed_product
)
_batch_last_matmul = _with_backward_products(
    batch_last_product,
    to_rows=lambda cotangent, kernel: (kernel @ lax.optimization_barrier(cotangent.T)).T,
    to_kernel=lambda rows, cotangent: rows.T @ cotangent,
)


@jax.custom_jvp
def cpu_relu(x: Array) -> Array:
    """`jax.nn.relu`. Its maximum spends instructions on NaN, and its slope's select is not vectorised."""
    return jnp.where(x < 0, 0, x)


cpu_relu.defjvps(lambda tangent, result, x: tangent * jnp.where(result > 0, 1.0, 0.0))


def cpu_tanh(x: Array) -> Array:
    """`jnp.tanh`. Other precisions keep that one."""
    return _rational_tanh(x) if x.dtype == jnp.float32 else jnp.tanh(x)


@jax.custom_jvp
def _rational_tanh(x: Array) -> Array:
    x = jnp.where(x > _LIMIT, _LIMIT, x)  # `clip` spends more instructions on passing a NaN on
    x = jnp.where(x < -_LIMIT, -_LIMIT, x)
    return x * _polynomial(_NUMERATOR, x * x) / _polynomial(_DENOMINATOR, x * x)


_rational_tanh.defjvps(lambda tangent, result, x: tangent * (1 - result * result))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    first, *others = coefficients
    return functools.reduce(lambda total, coefficient: total * x + coefficient, others, jnp.float32(first))
