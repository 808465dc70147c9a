"""MuJoCo Warp on a CPU, against MJX's JAX implementation and against MuJoCo itself."""

import copy
import functools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.envs.check import check_env
from jaxpg.envs.suites.robots.building import building_for
from jaxpg.store.checkpoints import read_newest
from jaxpg.store.folder import RunFolder
from jaxpg.training.task import make_task
from tests.envs.suites.playing import KEY

pytestmark = pytest.mark.extras
CARTPOLE = "playground/CartpoleBalance"
SLED = "tests.envs.suites.own_robots:Sled"
WARP = {"impl": "warp"}
FALLING = {"height": 0.005}  # it lands in its second step
TINY = {"num_envs": 4, "rollout_length": 8, "epochs": 1, "minibatches": 1, "hidden_sizes": (8,)}


@pytest.fixture(autouse=True, scope="module")
def kernels_that_compile_sooner():
    import warp

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warp.config, "optimization_level", 0)
        patch.setattr(warp.config, "cpu_compiler_flags", "")
        yield


def pretend_a_gpu(monkeypatch, is_there=True):
    from jaxpg.envs.suites.robots import warp

    monkeypatch.setattr(warp, "suits_this_machine", lambda: is_there)


def impl_of(env):
    return env.core.mjx_model.impl.value


def sled_config(options=(), **settings):
    usual = {"total_steps": 32, "eval_episodes": 4, "eval_every": 0, "devices": 1}
    return jaxpg.Config(env=SLED, env_options=WARP | dict(options), **TINY | usual | settings)


def played(env, length, num_envs=4):
    """Random actions, with starts that depend on nothing but the step and the environment."""

    def policy(obs, key):
        return jax.random.uniform(key, (num_envs, 1), minval=-1), {}

    starts = jax.random.split(KEY, (length, num_envs))
    play = jax.jit(lambda: jaxpg.rollout(env, policy, KEY, num_envs, length, starts=starts)[1])
    return jax.device_get(play())


def assert_alike(ours, theirs, tolerance):
    for name in ("obs", "next_obs", "reward", "terminated", "truncated"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance, err_msg=name)


def test_cartpole_follows_the_jax_implementation_across_resets_and_prints_nothing(capfd):
    limit = {"max_steps_in_episode": 25}
    ours = played(jaxpg.make_env(CARTPOLE, limit, WARP), 60)
    assert capfd.readouterr() == ("", "")
    assert_alike(ours, played(jaxpg.make_env(CARTPOLE, limit), 60), 1e-4)
    assert ours.truncated.sum() == 8 and np.ptp(ours.obs[..., -1]) > 1


def test_worlds_with_contacts_that_are_reset_at_different_steps_follow_mujoco_itself():
    import mujoco

    env = jaxpg.make_env(SLED, {}, WARP)
    steps, data = played(env, 30), mujoco.MjData(env.mj_model())
    assert (steps.terminated.any(1) & ~steps.terminated.all(1)).sum() >= 3
    for world, time in np.ndindex(4, 30):
        if steps.episode_start[time, world]:
            mujoco.mj_resetData(env.mj_model(), data)
            data.qpos, data.qvel = np.split(steps.obs[time, world], 2)
        data.ctrl = steps.action[time, world]
        mujoco.mj_step(env.mj_model(), data, nstep=2)
        np.testing.assert_allclose(steps.next_obs[time, world], [*data.qpos, *data.qvel], atol=1e-3)


def test_each_world_of_a_larger_batch_has_room_and_its_own_physics():
    """Three members of three worlds, with buffers that were made for four worlds."""
    import mujoco

    with building_for(4):
        env = jaxpg.make_env(SLED, {}, WARP | {"domain_randomization": True})
    ranges = {"gravity_scale": (0.5, 2), "friction_scale": (0.2, 1), "motor_scale": (0.5, 2)}
    vector = make_task(jaxpg.Config(env_ranges=ranges), env)

    def member(keys):
        varied = vector.draw_varied(keys)
        envs = vector.begin(vector.starts(keys, varied), varied)
        masses = jax.vmap(lambda own: env.model_for(own).body_mass)(varied)
        return envs.obs, varied, masses, vector.move(keys, envs, jnp.ones((3, 1)))[1]

    starts, varied, masses, outcome = jax.device_get(jax.jit(jax.vmap(member))(jax.random.split(KEY, (3, 3))))
    assert not outcome.info["overflow"].any() and len(np.unique(masses[..., 1])) == 9
    for world in np.ndindex(3, 3):
        model = copy.copy(env.mj_model())
        model.body_mass[:] = masses[world]
        model.opt.gravity[:] *= varied["gravity_scale"][world]
        model.geom_friction[:] *= varied["friction_scale"][world]
        model.actuator_gainprm[:] *= varied["motor_scale"][world]
        model.body_simple[:], model.dof_simplenum[:] = 0, 0  # or MuJoCo would keep the mass that it compiled
        data = mujoco.MjData(model)
        (data.qpos, data.qvel), data.ctrl = np.split(starts[world], 2), 1
        mujoco.mj_step(model, data, nstep=2)
        np.testing.assert_allclose(outcome.final_obs[world], [*data.qpos, *data.qvel], atol=1e-3)


def test_an_overflow_stops_training_at_its_step_and_is_not_taken_for_a_divergence():
    config = sled_config({"naconmax": 3}, on_divergence="reset")
    with pytest.raises(jaxpg.RunError, match=r"buffer for contacts \(raise naconmax\) at step 4;"):
        jaxpg.train(config, False)


@pytest.mark.parametrize(
    ("platform", "has_cuda", "expected"), [("gpu", True, "warp"), ("gpu", False, "jax"), ("tpu", True, "jax")]
)
def test_warp_is_the_default_only_on_an_nvidia_gpu(monkeypatch, platform, has_cuda, expected):
    import warp
    from mujoco_playground import registry

    from jaxpg.envs.suites.playground import with_implementation

    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(warp, "is_cuda_available", lambda: has_cuda)
    config = registry.get_default_config("CheetahRun")
    assert with_implementation(config, {}) == {"impl": expected}
    assert with_implementation(config, {"impl": "jax"}) == {"impl": "jax"}


def test_the_default_is_jax_for_a_gradient_and_for_a_class_that_is_not_ready_for_warp(monkeypatch):
    from jaxpg.training.build import env_for

    pretend_a_gpu(monkeypatch)
    assert impl_of(env_for(jaxpg.Config(), jaxpg.PPO, SLED)) == "warp"
    assert impl_of(env_for(jaxpg.Config(), jaxpg.SHAC, SLED)) == "jax"
    assert impl_of(jaxpg.make_env("tests.envs.suites.own_robots:Puck")) == "jax"


def test_a_gradient_is_refused_by_name():
    with pytest.raises(jaxpg.InputError, match=r"MuJoCo Warp has no gradient.*impl=jax"):
        jaxpg.make_trainer(jaxpg.Config(env=SLED, env_options=WARP, algo="shac"))


@pytest.mark.parametrize(
    ("name", "params", "options", "told"),
    [
        (SLED, {}, {"naconmax": 0}, "would skip all the contacts of Sled"),
        ("tests.envs.suites.own_robots:Puck", {}, {}, "holds no mjx.Data"),
        (SLED, {"damping_scale": 2}, {}, "damping_scale has no effect"),
        (CARTPOLE, {"friction_scale": 2}, {}, "friction_scale has no effect"),
    ],
)
def test_what_warp_would_ignore_is_refused(name, params, options, told):
    with pytest.raises(jaxpg.InputError, match=told):
        jaxpg.make_env(name, params, WARP | options)


def test_a_randomizer_that_moves_the_floor_is_refused():
    raw = jaxpg.make_env(SLED, {}, WARP).env
    raw.domain_randomize = functools.partial(raw.domain_randomize, field="geom_pos", row=0)
    with pytest.raises(jaxpg.InputError, match="changes geom_pos, of which MuJoCo Warp has one"):
        jaxpg.make_env(raw, {}, {"domain_randomization": True})


@pytest.mark.slow
def test_contacts_follow_the_jax_implementation():
    ours, theirs = (played(jaxpg.make_env(SLED, {}, {"impl": impl}), 30) for impl in ("warp", "jax"))
    assert_alike(ours, theirs, 1e-3)


@pytest.mark.slow
def test_a_run_resumes_exactly_and_keeps_warp_on_a_machine_without_a_gpu(tmp_path, monkeypatch):
    settings = {"schedule": "constant", "eval_episodes": 9, "env_ranges": {"mass_scale": (1, 2)}}
    config = sled_config(**settings, action_repeat=2).replace(env_options={})
    pretend_a_gpu(monkeypatch)
    whole = jaxpg.train(config.replace(total_steps=64), tmp_path / "whole")
    jaxpg.train(config, tmp_path / "parts")
    pretend_a_gpu(monkeypatch, False)
    assert jaxpg.resume(tmp_path / "parts", total_steps=64)["members"] == whole["members"]
    one, other = (read_newest(tmp_path / name / "checkpoints").arrays for name in ("whole", "parts"))
    assert any(name.endswith("efc__J") for name in one) and not any("contact__" in name for name in one)
    for name in filter(lambda name: name.startswith("state."), one):
        np.testing.assert_array_equal(one[name], other[name], name)
    returns = jaxpg.evaluate(tmp_path / "parts")
    assert returns.mean() == pytest.approx(whole["members"][0]["eval_return"])


def test_a_stored_run_keeps_jax_on_a_gpu(tmp_path, monkeypatch):
    from jaxpg.store.manifest import describe_run
    from jaxpg.store.policies import as_trained

    trainer, folder = jaxpg.make_trainer(jaxpg.Config(env=CARTPOLE)), RunFolder(tmp_path)
    folder.create(trainer.config, describe_run(trainer))
    pretend_a_gpu(monkeypatch)
    assert impl_of(as_trained(folder, None, {})) == "jax"


@pytest.mark.slow
def test_an_overflow_stops_an_evaluation_and_the_checker(tmp_path):
    """Training never lasts until the ball lands."""
    options, short = FALLING | {"njmax": 3, "naconmax": 64}, {"rollout_length": 1, "total_steps": 4}
    with pytest.raises(jaxpg.RunError, match=r"constraints \(raise njmax\) while episodes were played"):
        jaxpg.train(sled_config(options, **short), tmp_path)
    with pytest.raises(jaxpg.RunError, match="raise njmax"):
        jaxpg.evaluate(tmp_path)
    assert np.isfinite(jaxpg.evaluate(tmp_path, env_params={"gravity_scale": 0.01})).all()
    assert any("raise njmax" in each.message for each in check_env(jaxpg.make_env(SLED, {}, WARP | options)))


@pytest.mark.slow
def test_the_checker_finds_no_fault():
    findings = check_env(jaxpg.make_env(SLED, {}, WARP | {"naconmax": 64}))
    assert not [each for each in findings if each.severity == "error"]


@pytest.mark.slow
def test_members_side_by_side_and_shards_train_as_one_does_alone():
    def score(**layout):
        return jaxpg.train(sled_config(**layout), False)["members"][0]["eval_return"]

    alone = score()
    assert score(num_seeds=3, group_size=3, backend="gpu") == pytest.approx(alone, rel=1e-3)
    assert score(devices=2, shard="envs") == pytest.approx(alone, rel=1e-3)


@pytest.mark.slow
def test_a_vision_task_shows_each_world_its_own_picture_in_a_batch_of_any_size():
    with building_for(2):
        env = jaxpg.make_env(CARTPOLE, {}, {"vision": True})
    keys = jax.random.split(KEY, 5)
    ours = jax.jit(jax.vmap(lambda key: env.reset(key, {})[0]))(keys)["pixels/view_0"]
    raw = jax.jit(jax.vmap(lambda key: env.env.reset(jax.random.key_data(key)).obs["pixels/view_0"]))
    np.testing.assert_array_equal(ours[3:], raw(keys[3:]))
    assert len(np.unique(ours, axis=0)) > 2


@pytest.mark.slow
def test_a_vision_task_trains_from_the_command_line_with_no_word_from_warp(tmp_path):
    sizes = "--num-envs 4 --rollout-length 8 --total-steps 64 --minibatches 1 --eval-episodes 6"
    task = f"--env {CARTPOLE} --env-options vision=true --env-params max_steps_in_episode=5 --encoder cnn"
    command = [sys.executable, "-m", "jaxpg", "train", *f"{task} {sizes}".split(), "--out", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warp" not in done.stdout + done.stderr and "Module" not in done.stdout + done.stderr
    assert json.loads((tmp_path / "jaxpg.json").read_text())["impl"] == "warp"
    with pytest.raises(jaxpg.InputError, match="devices is 2, but MuJoCo Warp's renderer"):
        jaxpg.train(RunFolder.open(tmp_path).config().replace(devices=2), False)
