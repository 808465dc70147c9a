"""Running moments and the step counter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxpg import Moments
from jaxpg.math.counter import StepCount
from jaxpg.math.shards import Shards
from tests.probes import assert_close


@jax.jit
def three_ways(samples, used):
    parts, marks, shards = samples.reshape(3, 4, 2), used.reshape(3, 4), Shards("parts", 3)
    merged = Moments.empty((2,))
    for part, mark in zip(parts, marks, strict=True):
        merged = merged.merge(Moments.of(part, mark))
    reduced = jax.vmap(lambda *part: Moments.of(*part).across(shards), axis_name="parts", out_axes=None)
    return Moments.of(samples, used), merged, reduced(parts, marks)


@settings(derandomize=True, deadline=None)
@given(arrays(np.float32, (12, 2), elements=st.floats(-99, 99, width=32)), arrays(bool, 12).filter(np.any))
def test_whole_merged_and_reduced_moments_equal_numpys(samples, used):
    kept = np.float64(samples[used])
    for moments in three_ways(np.where(used[:, None], samples, np.nan), used):
        assert_close(moments, Moments(kept.mean(0), kept.var(0), len(kept)), atol=1e-3)


@jax.jit
def standardized(samples):
    return Moments.empty().merge(Moments.of(samples)).standardize(samples)


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e4)])
def test_standardising_treats_every_scale_alike(scale, offset):
    unit = np.random.default_rng(0).normal(size=500)
    assert_close(
        standardized(np.float32(unit * scale + offset)), (unit - unit.mean()) / unit.std(), atol=2e-3
    )


@pytest.mark.parametrize("constant", [0, 0.1, -7e6])
def test_a_constant_standardises_to_zero(constant):
    assert not standardized(np.full(500, constant, np.float32)).any()


@pytest.mark.parametrize("count", [2**24, 2**31 - 1])
def test_moments_keep_moving_at_a_huge_count(count):
    old = Moments(*np.float32([0, 1, count]))
    new = jax.jit(Moments.merge)(old, Moments(*np.float32([10, 1, 512])))
    assert new.mean == pytest.approx(10 * 512 / count, rel=1e-3)
    assert 1 < new.var < 1.01 and new.count > old.count


@pytest.mark.parametrize("steps", [0, 2_147_483_000, 2**32 - 1024, 2**32 - 1, 10**15])
def test_the_step_count_does_not_overflow(steps):
    @jax.jit
    def advance(count):
        later = count.plus(jnp.int32(1024))
        return later, count.below(later), later.below(count) | later.below(later), later.approximate()

    later, ordered, disordered, approximate = advance(StepCount.of(steps))
    assert later.total() == steps + 1024
    assert ordered and not disordered
    assert float(approximate) == pytest.approx(steps + 1024, rel=1e-6)
