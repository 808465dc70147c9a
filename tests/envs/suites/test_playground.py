import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from tests.envs.suites.playing import KEY, assert_cut_only_at, assert_fresh_starts, short_training

pytestmark = pytest.mark.extras
CARTPOLE = "playground/CartpoleBalance"


def test_scaled_and_repeated_steps_match_mujoco_itself():
    import mujoco

    env = jaxpg.make_env(CARTPOLE, {"gravity_scale": 3, "damping_scale": 500}, {"action_repeat": 2})
    assert env.time_limit == 500
    varied = {"mass_scale": 2.0, "motor_scale": 0.5}

    @jax.jit
    def play(varied):
        start = env.reset(KEY, varied)[1]
        return start.data, env.step(KEY, start, jnp.array([0.5]), varied)

    start, moved = play(varied)
    model = copy.copy(env.env.mj_model)
    model.opt.gravity[:] *= 3
    model.dof_damping[:] *= 500
    model.body_mass[:] *= 2
    model.body_inertia[:] *= 2
    model.actuator_gear[:] *= 0.5
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    data.qpos, data.qvel, data.ctrl = start.qpos, start.qvel, 0.5
    mujoco.mj_step(model, data, nstep=2)
    np.testing.assert_allclose(moved.obs[-2:], data.qvel, rtol=1e-3)
    assert 1 < moved.reward <= 2  # each of the two steps pays at most 1


def test_it_trains_with_fresh_starts():
    rollout, _ = short_training(CARTPOLE, 3, env_ranges={"gravity_scale": (0.5, 2)})
    assert_cut_only_at(rollout, 3)
    assert_fresh_starts(rollout)


@pytest.mark.parametrize(
    ("name", "options", "told"),
    [
        ("playground/CartpoleBalanse", {}, "did you mean 'CartpoleBalance'"),
        (CARTPOLE, {"vision": True}, "Warp"),
        (CARTPOLE, {"impl": "warp"}, "Warp"),
        (CARTPOLE, {"speed": 1}, "speed"),
        (CARTPOLE, {"action_repeat": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused(name, options, told):
    with pytest.raises(jaxpg.InputError, match=told):
        jaxpg.make_env(name, {}, options)
