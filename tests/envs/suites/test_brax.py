import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from tests.envs.suites.playing import KEY, assert_cut_only_at, assert_fresh_starts, short_training

pytestmark = pytest.mark.extras
PENDULUM = "brax/inverted_pendulum"


@pytest.fixture(scope="module")
def push():
    """The transitions of 30 steps under one constant action, with the factors given."""
    env = jaxpg.make_env(PENDULUM)
    ones = {name: 1.0 for name in env.params if name.endswith("_scale")}

    @jax.jit
    def play(varied):
        def step(state, _):
            moved = env.step(KEY, state, jnp.array([0.2]), varied)
            return moved.state, moved._replace(state=None)

        return jax.lax.scan(step, env.reset(KEY, varied)[1], length=30)[1]

    return lambda **factors: jax.device_get(play(ones | factors))


def test_it_terminates_when_the_pole_passes_its_angle(push):
    moved = push()
    assert moved.terminated.any() and not moved.terminated[0] and not moved.truncated.any()
    np.testing.assert_array_equal(moved.terminated, abs(moved.obs[:, 1]) > 0.2)


def test_doubling_mass_and_every_force_changes_nothing(push):
    doubled = push(mass_scale=2.0, motor_scale=2.0, damping_scale=2.0)
    np.testing.assert_allclose(doubled.obs[:6], push().obs[:6], atol=1e-3)


@pytest.mark.parametrize("name", ["gravity_scale", "mass_scale", "damping_scale", "motor_scale"])
def test_each_factor_alone_changes_the_motion(push, name):
    assert abs(push(**{name: 2.0}).obs[5] - push().obs[5]).max() > 0.01


def test_it_trains_with_fresh_starts_and_a_mass_for_each_environment():
    rollout, state = short_training(
        PENDULUM, 2, env_options={"backend": "spring"}, env_ranges={"mass_scale": (1, 2)}, initial_std=0.1
    )
    assert_cut_only_at(rollout, 2)
    assert_fresh_starts(rollout)
    assert len(set(state.actors.envs.varied["mass_scale"].tolist())) == 4


def test_loading_leaves_no_file_and_prints_nothing_to_standard_output(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    jaxpg.make_env("brax/halfcheetah")  # MuJoCo warns about its model
    assert not list(tmp_path.iterdir()) and not capfd.readouterr().out


@pytest.mark.parametrize(
    ("name", "params", "options", "told"),
    [
        ("brax/antt", {}, {}, "did you mean 'ant'"),
        (PENDULUM, {"mass": 2}, {}, "mass_scale"),
        (PENDULUM, {"mass_scale": 0}, {}, "above 0"),
        (PENDULUM, {}, {"backend": "none"}, "backend should be"),
    ],
)
def test_bad_input_is_refused(name, params, options, told):
    with pytest.raises(jaxpg.InputError, match=told):
        jaxpg.make_env(name, params, options)
