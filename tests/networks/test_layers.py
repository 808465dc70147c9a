"""The dense layer and its initialiser, against plain versions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpg.networks.layers import Dense, orthogonal, orthonormal_rows
from tests.probes import assert_close, shaken


@pytest.mark.parametrize("shape", [(128, 128), (4, 64), (3, 3, 4, 16)])
def test_kernels_are_orthogonal_with_their_gain(shape):
    kernel = np.asarray(jax.jit(lambda: orthogonal(2.0)(jax.random.key(0), shape))())
    assert kernel.shape == shape
    assert_close(np.linalg.svd(kernel.reshape(-1, shape[-1]), compute_uv=False), 2.0)


def test_gram_schmidt_equals_qr_with_a_positive_diagonal():
    matrix = np.float32(np.random.default_rng(0).normal(size=(5, 9)))
    q, r = np.linalg.qr(matrix.T)
    assert_close(jax.jit(orthonormal_rows)(matrix), (q * np.sign(np.diag(r))).T)


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 7), (7, 3)])
def test_a_dense_layer_and_its_gradient_are_those_of_a_matrix_product(inputs, outputs):
    x, params = shaken(
        (np.zeros((2, 5, inputs)), {"kernel": np.zeros((inputs, outputs)), "bias": np.zeros(outputs)})
    )

    def ours(params, x):
        return jnp.sin(Dense(outputs).apply({"params": params}, x)).sum()

    def plain(params, x):
        return jnp.sin(x @ params["kernel"] + params["bias"]).sum()

    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(params, x) for f in (ours, plain)))
