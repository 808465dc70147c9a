import jax
import numpy as np
import pytest

from jaxpg.networks.convolution import by_patches, convolve


@pytest.mark.parametrize(("size", "stride"), [((5, 4), 1), ((8, 7), 2)])
def test_patches_equal_the_convolution_and_its_gradients(size, stride):
    normal = np.random.default_rng(0).standard_normal
    inputs = [normal(shape, np.float32) for shape in ((2, *size, 2), (3, 3, 2, 5), 5)]

    def value_and_gradients(function):
        value, pull_back = jax.vjp(lambda *arrays: function(*arrays, stride), *inputs)
        return value, *pull_back(value)

    fast, plain = (jax.jit(value_and_gradients, static_argnums=0)(f) for f in (by_patches, convolve))
    for ours, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-3)
