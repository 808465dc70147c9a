"""The compiler's options for each program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.backends.compiling import options_for
from jaxpg.backends.tuning import TUNING
from jaxpg.envs.traces import length_of
from jaxpg.envs.vector import VectorEnv

PROGRAMS = "init", "advance", "evaluate"


class Chain(jaxpg.Environment):
    """Its step adds 1, `links` times over."""

    action_space, time_limit = jaxpg.Discrete(2), 4

    def __init__(self, links):
        self.links = links

    def reset(self, key, varied):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, state, action, varied):
        for _ in range(self.links):
            state = jax.lax.add(state, jnp.float32(1))
        return jaxpg.Transition(state, state, 0.0, False)


def test_a_step_is_long_by_its_operations_and_not_by_its_turns():
    assert VectorEnv(Chain(3000), {}).has_long_step and not VectorEnv(Chain(1000), {}).has_long_step
    loop = jax.make_jaxpr(lambda x: jax.lax.scan(lambda x, _: (jnp.sin(x) * x, None), x, length=10**6))(1.0)
    assert 3 <= length_of(loop.jaxpr) <= 5


@pytest.mark.parametrize("program", PROGRAMS)
def test_this_xla_knows_the_options(monkeypatch, program):
    jax.devices()  # which reads the tests' own flags
    monkeypatch.delenv("XLA_FLAGS")
    options = options_for(program, TUNING["cpu"], long_step=True)
    assert options
    numbers = np.linspace(0, 1, 9, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(jnp.cumsum, compiler_options=options)(numbers), numbers.cumsum())


def test_other_devices_short_steps_and_the_users_flags_keep_their_compiler(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    assert not any(options_for(program, TUNING["gpu"], long_step=True) for program in PROGRAMS)
    assert not options_for("advance", TUNING["cpu"])
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert not options_for("advance", TUNING["cpu"], long_step=True)
