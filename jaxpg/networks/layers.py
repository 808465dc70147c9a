"""The dense layer, the convolution of the image encoder, their initialiser, and the activations."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.backends.cpu import affine, cpu_relu, cpu_tanh
from jaxpg.errors import InputError

KERNEL = 3
_STRIDE_FROM = 16  # an image at least this large is halved
_CPU_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": cpu_relu, "tanh": cpu_tanh}


def orthonormal_columns(matrix: Array) -> Array:
    """What Gram-Schmidt makes of a tall matrix's columns."""

    def by_qr(matrix: Array) -> Array:
        q, r = jnp.linalg.qr(matrix)
        return jnp.where(jnp.diagonal(r) < 0, -q, q)

    # On a CPU, a QR of many matrices at once can block every worker thread for good.
    return lax.platform_dependent(matrix, cpu=jax.custom_batching.sequential_vmap(by_qr), default=by_qr)


def orthogonal(gain: float) -> Callable[..., Array]:
    """An initialiser of uniformly random orthogonal kernels, outputs on the last axis."""

    def init(key: Array, shape: tuple[int, ...], dtype: jax.typing.DTypeLike = jnp.float32) -> Array:
        matrix = jax.random.normal(key, shape, dtype).reshape(-1, shape[-1])
        tall = matrix.shape[0] > matrix.shape[1]
        return gain * (orthonormal_columns(matrix) if tall else orthonormal_columns(matrix.T).T).reshape(
            shape
        )

    return init


def activate(name: str, hidden: Array, cpu_products: bool) -> Array:
    """Flax's activation of that name, or the CPU's form of it."""
    exporting = any(map(jax.export.is_symbolic_dim, hidden.shape))  # other runtimes want the plain form
    is_tuned = cpu_products and name in _CPU_ACTIVATIONS and not exporting
    return (_CPU_ACTIVATIONS[name] if is_tuned else getattr(nn, name))(hidden)


class Dense(nn.Module):
    """x W + b with float32 weights, computed in `dtype`."""

    features: int
    gain: float = 2**0.5
    dtype: Any = jnp.float32
    cpu_products: bool = False
    first_bias: float = 0.0
    batch_last: bool = False
    """The inputs come from a convolution, which a CPU lays out so."""

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", orthogonal(self.gain), (inputs.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.constant(self.first_bias), (self.features,), jnp.float32)
        inputs, kernel, bias = (array.astype(self.dtype) for array in (inputs, kernel, bias))
        if not self.cpu_products:
            return inputs @ kernel + bias
        outputs = affine(inputs.reshape(-1, len(kernel)), kernel, bias, self.batch_last)
        return outputs.reshape(*inputs.shape[:-1], self.features)


class Convolution(nn.Module):
    """One layer. The usual kernel pads an image that is smaller than it."""

    features: int
    dtype: Any = jnp.float32
    batch_last: bool = False
    side: int | None = None
    stride: int | None = None

    @nn.compact
    def __call__(self, images: Array) -> Array:
        height, width, channels = images.shape[:3] if self.batch_last else images.shape[1:]
        side, shortest = self.side or KERNEL, min(height, width)
        kernel = self.param("kernel", orthogonal(2**0.5), (side, side, channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if shortest < side:
            if self.side:
                raise InputError(
                    f"a kernel of {side} in conv_kernels meets an image with a side of only {shortest}"
                )
            images = jnp.pad(
                images,
                [(1, 1), (1, 1), (0, 0), (0, 0)] if self.batch_last else [(0, 0), (1, 1), (1, 1), (0, 0)],
            )
        images, kernel, bias = (array.astype(self.dtype) for array in (images, kernel, bias))
        method = by_patches if self.batch_last else convolve
        return method(images, kernel, bias, self.stride or (2 if shortest >= _STRIDE_FROM else 1))


def convolve(images: Array, kernel: Array, bias: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return (
        lax.conv_general_dilated(images, kernel, (stride, stride), "VALID", dimension_numbers=layout) + bias
    )


def with_batch_last(images: Array) -> Array:
    """The barrier keeps the copy out of the kernels that read it, which would not vectorise."""
    return lax.optimization_barrier(lax.collapse(images, 1, 4).T).reshape(*images.shape[1:], -1)


def as_features(images: Array) -> Array:
    """From the batch last to rows `[N, features]`. The next product undoes this transposition."""
    return lax.optimization_barrier(lax.collapse(images, 0, 3)).T


def by_patches(images: Array, kernel: Array, bias: Array, stride: int) -> Array:
    """`convolve` with the batch last, as one matrix product. On a CPU, XLA's own has a very slow gradient."""
    if stride > 1 and len(kernel) % stride == 0:  # the same product, from fewer and longer slices
        return by_patches(_in_blocks(images, stride), _in_blocks(kernel, stride), bias, 1)

    def windows(array: Array, axis: int) -> list[Array]:
        length = array.shape[axis] - len(kernel) + 1
        return [lax.slice_in_dim(array, first, first + length, stride, axis) for first in range(len(kernel))]

    planes = jnp.moveaxis(images, 2, 0)
    patches = jnp.concatenate([window for rows in windows(planes, 1) for window in windows(rows, 2)])
    outputs = lax.collapse(kernel, 0, 3).T @ lax.collapse(patches, 1, 4)
    outputs = lax.optimization_barrier(jnp.moveaxis(outputs.reshape(-1, *patches.shape[1:]), 0, 2))
    return outputs + bias[:, None]


def _in_blocks(images: Array, side: int) -> Array:
    """Each whole block of `side` × `side` pixels as the channels of one."""
    rows, columns = images.shape[0] // side, images.shape[1] // side
    blocks = images[: rows * side, : columns * side].reshape(rows, side, columns, -1)
    return blocks.swapaxes(1, 2).reshape(rows, columns, -1, images.shape[-1])
