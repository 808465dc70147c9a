import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.envs.check import check_env
from jaxpg.store.folder import RunFolder
from jaxpg.training.task import make_task, with_own_critic_keys
from tests.envs.suites.playing import KEY, assert_cut_only_at, assert_fresh_starts, short_training

pytestmark = pytest.mark.extras
CARTPOLE = "playground/CartpoleBalance"
PUCK = "tests.envs.suites.own_robots:Puck"
RANDOMIZED = {"domain_randomization": True}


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
    assert moved.reward < moved.info["reward/upright"] <= 2


def test_it_trains_with_fresh_starts():
    rollout, _ = short_training(CARTPOLE, 3, env_ranges={"gravity_scale": (0.5, 2)})
    assert_cut_only_at(rollout, 3)
    assert_fresh_starts(rollout)


@pytest.mark.parametrize(
    ("name", "options", "told"),
    [
        ("playground/CartpoleBalanse", {}, "did you mean 'CartpoleBalance'"),
        (CARTPOLE, {"vision": True, "impl": "jax"}, "vision needs MuJoCo Warp's renderer"),
        (CARTPOLE, {"impl": "wrap"}, "warp"),
        (CARTPOLE, {"speed": 1}, "speed"),
        (CARTPOLE, {"action_repeat": 0}, "at least 1"),
        (CARTPOLE, RANDOMIZED, "CartpoleBalance has no domain randomiser"),
        ("playground/BarkourJoystick", RANDOMIZED, "BarkourJoystick has no domain randomiser"),
        (CARTPOLE, {"domain_randomization": "os:system"}, "true or false"),
        (PUCK, {"sped": 1}, "sped"),
    ],
)
def test_bad_input_is_refused(name, options, told):
    with pytest.raises(jaxpg.InputError, match=told):
        jaxpg.make_env(name, {}, options)


def test_only_the_critic_sees_the_privileged_state():
    task = make_task(jaxpg.Config(), jaxpg.make_env(PUCK))
    assert with_own_critic_keys(jaxpg.Config(), task).critic_keys == ("privileged_state",)


def test_options_reach_an_own_classs_configuration_and_do_not_outlast_it():
    assert jaxpg.make_env(PUCK, {}, {"episode_length": 40, "action_repeat": 4}).time_limit == 10
    assert jaxpg.make_env(PUCK).time_limit == 6


def test_a_configuration_that_is_given_to_the_class_is_kept():
    from tests.envs.suites import own_robots

    longer = {"episode_length": 40, "action_repeat": 4}
    config = copy.deepcopy(own_robots._CONFIG)
    config.update(longer)
    assert jaxpg.make_env(PUCK, {}, {"config": config}).time_limit == 10
    assert jaxpg.make_env(functools.partial(own_robots.Puck, config_overrides=longer)).time_limit == 10


def test_its_training_wrappers_give_way_and_leave_their_limit_and_repeat():
    from mujoco_playground import wrapper

    raw = jaxpg.make_env(PUCK).env
    env = jaxpg.make_env(wrapper.wrap_for_brax_training(wrapper.Wrapper(raw), 50, 5), {"mass_scale": 2})
    assert (env.time_limit, env.action_repeat) == (10, 5)
    assert env.reset(KEY, {})[0]["privileged_state"] == 2


def test_a_diverged_episode_is_counted_and_the_terms_still_add_up_over_the_repeats(tmp_path):
    sizes = {"num_envs": 4, "rollout_length": 6, "total_steps": 48, "hidden_sizes": (8,), "devices": 1}
    config = jaxpg.Config(
        env=PUCK,
        env_options={"action_repeat": 2, "episode_length": 20, "blows_up_at": 0.045},
        log_info={"reward*": "sum"},
        on_divergence="reset",
        critic_keys=("privileged_state",),
        eval_episodes=2,
        **sizes,
    )
    jaxpg.train(config, tmp_path)
    row = RunFolder.open(tmp_path).rows()[-1]
    assert row["diverged"] > 0 and row["episode_length"] == 3 and np.isfinite(row["value_loss"])
    assert row["info/reward/alive"] == 4  # two whole actions; the third diverged in its second repeat
    assert row["info/reward/speed"] + 4 == pytest.approx(row["episode_return"])


@pytest.mark.parametrize("redraw", [False, True])
def test_the_randomizer_gives_each_environment_or_episode_its_model_and_the_factors_scale_it(redraw):
    env = jaxpg.make_env(PUCK, {"mass_scale": 2}, RANDOMIZED)
    vector, keys = make_task(jaxpg.Config(redraw_ranges=redraw), env), jax.random.split(KEY, (3, 4))

    @jax.jit
    def play(start_keys):
        varied = vector.draw_varied(keys[0])
        envs = vector.begin(vector.starts(start_keys, varied), varied)
        moved, _ = vector.move(start_keys, envs, jnp.ones((4, 1)))
        return envs.obs["privileged_state"], moved.obs["state"]

    (masses, speeds), (next_masses, _) = play(keys[1]), play(keys[2])
    assert len(np.unique(masses)) == 4 and ((masses >= 4) & (masses <= 6)).all()
    np.testing.assert_allclose(speeds, 0.01 / masses, rtol=1e-4)
    assert ((masses != next_masses) == redraw).all()


def test_a_randomized_task_has_no_fault():
    assert not [f for f in check_env(jaxpg.make_env(PUCK, {}, RANDOMIZED)) if f.severity == "error"]


def test_the_registrys_go1_randomizer_gives_what_it_gives_in_playground():
    import mujoco
    from mujoco import mjx
    from mujoco_playground import registry

    from jaxpg.envs.suites.robots.randomizer import SeededModels

    leg = '<body><joint frictionloss="0.1" armature="0.1"/><geom size="0.1"/></body>'
    torso = f'<body><freejoint/><geom size="0.1"/>{leg * 12}</body>'  # as many joints as a Go1
    xml = f'<mujoco><worldbody><geom type="plane" size="1 1 1"/>{torso}</worldbody></mujoco>'
    model = mjx.put_model(mujoco.MjModel.from_xml_string(xml), impl="jax")
    randomizer = registry.get_domain_randomizer("Go1JoystickFlatTerrain")
    ours = jax.jit(jax.vmap(SeededModels(randomizer, model)))(jnp.array([5, 6]))
    theirs, _ = jax.jit(lambda keys: randomizer(model, keys))(
        jnp.stack([jax.random.PRNGKey(n) for n in (5, 6)])
    )
    for field in ("geom_friction", "body_mass", "body_ipos", "qpos0", "dof_frictionloss", "dof_armature"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-6)
        assert (getattr(ours, field)[0] != getattr(ours, field)[1]).any()


def test_a_randomizer_of_another_form_is_refused():
    raw = jaxpg.make_env(PUCK).env
    raw.domain_randomize = lambda model, rng: model
    with pytest.raises(jaxpg.InputError, match="must return the batched model and its in_axes"):
        jaxpg.make_env(raw, {}, RANDOMIZED)
