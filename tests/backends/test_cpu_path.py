"""The path tuned for a CPU against the plain one."""

import jax
import pytest

import jaxpg
from tests.probes import BOX, Busy, assert_close, on_host


@pytest.mark.usual_compiler
@pytest.mark.parametrize("reset_pool", [0, 3])
def test_a_rollout_that_draws_resets_on_demand_is_the_plain_one(reset_pool):
    config = jaxpg.Config(num_envs=2, rollout_length=32, hidden_sizes=[12], reset_pool=reset_pool)
    plain, tuned = (jaxpg.make_trainer(config, Busy(BOX), backend=path) for path in ("plain", "cpu"))
    first = on_host(plain.init(jax.random.key(0)))
    expected, actual = (jax.jit(trainer.collect)(first) for trainer in (plain, tuned))
    ends = (expected[1].terminated | expected[1].truncated).sum(1)
    assert {0, 1} <= set(ends.tolist())
    assert_close(actual, expected)
