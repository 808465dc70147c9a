import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpg.backends.cpu import cpu_relu, cpu_tanh


def test_tanh_is_within_six_units_of_the_last_place_at_every_size():
    sizes = np.concatenate([np.geomspace(1e-30, 1e38, 20_000), np.linspace(1e-3, 10, 200_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    exact = np.tanh(x.astype(np.float64))
    error = np.abs(np.asarray(jax.jit(cpu_tanh)(x)) - exact)
    assert (error <= 6 * np.spacing(np.abs(exact).astype(np.float32))).all()


def test_tanh_saturates_at_infinity_and_passes_a_nan_on():
    result = jax.jit(cpu_tanh)(jnp.array([-jnp.inf, 0, jnp.inf, jnp.nan]))
    np.testing.assert_allclose(result, [-1, 0, 1, np.nan], rtol=2e-7)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_tanhs_first_two_derivatives_are_the_closed_forms(mode):
    x = np.linspace(-12, 12, 101, dtype=np.float32)
    np.testing.assert_allclose(jax.vmap(mode(cpu_tanh))(x), np.cosh(x) ** -2, atol=1e-6)
    np.testing.assert_allclose(
        jax.vmap(mode(mode(cpu_tanh)))(x), -2 * np.tanh(x) / np.cosh(x) ** 2, atol=2e-6
    )


def test_bfloat16_is_rounded_once():
    x = jnp.linspace(-4, 4, 101, dtype=jnp.bfloat16)
    np.testing.assert_array_equal(cpu_tanh(x), jnp.tanh(x))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_relu_and_its_slope_are_jaxs_own(dtype):
    x = jnp.array([-jnp.inf, -2, -1e-30, 0, 1e-30, 3, jnp.inf, jnp.nan], dtype)
    for form in (lambda f: f, jax.grad, jax.jacfwd, lambda f: jax.grad(jax.grad(f))):
        ours, theirs = (jax.vmap(form(relu))(x) for relu in (cpu_relu, jax.nn.relu))
        assert ours.dtype == dtype
        np.testing.assert_array_equal(np.float32(ours), np.float32(theirs))
