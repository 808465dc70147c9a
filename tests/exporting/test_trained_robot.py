"""A run with stacked frames and repeated actions: its exports steer the raw environment as it did."""

import collections
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpg
from jaxpg.cli.main import main
from jaxpg.envs.base import Environment, Transition
from jaxpg.spaces.box import Box
from jaxpg.spaces.observations import Field
from jaxpg.store.policies import starting_arrays, starting_env
from tests.exporting.run_exported import load_jax, load_onnx

STEPS, REPEAT = 11, 2
SETTINGS = {"frame_stack": 3, "action_repeat": REPEAT, "state_dependent_std": True, "critic_keys": ["speed"]}
SETTINGS |= {
    "hidden_sizes": [8],
    "critic_hidden_sizes": [6, 5],
    "normalize_obs": True,
    "action_bounds": "tanh",
}
SETTINGS |= {"algo": "a2c", "num_envs": 4, "rollout_length": 8, "total_steps": 256, "learning_rate": 0.1}
SETTINGS |= {"num_seeds": 2, "devices": 1, "eval_every": 0, "eval_episodes": 1}


def pushed(position, speed, force):
    speed = speed + 0.3 * force
    return position + 0.3 * speed, speed


class Cart(Environment):
    """Bring it from 1 to 0. Only the critic sees its speed."""

    action_space, time_limit = Box.between(-2, 2, (1,)), STEPS

    def reset(self, key, varied):
        state = {"position": jnp.ones(1), "speed": jnp.zeros(1)}
        return state, state

    def step(self, key, state, action, varied):
        state = dict(zip(("position", "speed"), pushed(**state, force=action), strict=True))
        return Transition(state, state, -jnp.abs(state["position"][0]), False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot") / "run"
    jaxpg.train(jaxpg.Config(**SETTINGS), folder, env=Cart())
    return folder


def two_returns(step, carry):
    """Of two episodes in NumPy, one after the other, with one carry."""
    returns = collections.Counter()
    for episode in range(2):
        position, speed = np.float32([[[1]], [[0]]])
        for t in range(STEPS):
            if t % REPEAT == 0:
                carry, force = step(carry, np.array([t == 0]), {"obs.position": position})
            position, speed = pushed(position, speed, np.asarray(force))
            returns[episode] -= abs(position.item())
    return list(returns.values())


def scores(run):
    return [member["eval_return"] for member in json.loads((run / "summary.json").read_text())["members"]]


@pytest.mark.parametrize(
    "format", [pytest.param("jax", marks=pytest.mark.slow), pytest.param("onnx", marks=pytest.mark.extras)]
)
def test_the_export_earns_what_the_trained_policy_did(run, format, capsys):
    assert main(["export", str(run), "--member", "1", "--format", format]) == 0
    assert "hold each action for 2 steps" in capsys.readouterr().out
    step, size = {"jax": load_jax, "onnx": load_onnx}[format](run / f"policy.{format}")
    assert size == 2 + 1  # two earlier positions and a flag, and nothing of the speed
    assert abs(scores(run)[0] - scores(run)[1]) > 0.01, "the score must tell policies apart"
    np.testing.assert_allclose(two_returns(step, np.zeros((1, size), np.float32)), scores(run)[1], 1e-4)
    if format == "onnx":
        import onnxruntime

        metadata = onnxruntime.InferenceSession(run / "policy.onnx").get_modelmeta().custom_metadata_map
        assert metadata.items() >= {"action_repeat": "2", "frame_stack": "3"}.items()


def test_the_loaded_policy_and_evaluate_earn_it_too(run):
    policy = jaxpg.load_policy(run)
    assert (policy.action_repeat, policy.frame_stack, policy.recurrent) == (REPEAT, 3, True)
    assert policy.obs_spec == {"position": Field((1,), "float32")}

    def step(carry, episode_start, obs):
        return policy.step(carry, {"position": obs["obs.position"]}, episode_start)

    returns = *two_returns(step, policy.initial_carry(1)), *jaxpg.evaluate(run, env=Cart())
    np.testing.assert_allclose(returns, scores(run)[0], 1e-4)


def started_from(run, **changes):
    config = jaxpg.Config(**SETTINGS | changes, init_from=run)
    return starting_arrays(jaxpg.make_trainer(config, starting_env(config, Cart())), None)


def test_init_from_takes_every_weight(run):
    arrays = started_from(run, action_repeat=1)
    params = jaxpg.load_policy(run).params
    np.testing.assert_array_equal(arrays["state.params.spread.kernel"][1], params["spread"]["kernel"])
    assert sum(name.startswith("state.params.") for name in arrays) == len(jax.tree.leaves(params))


@pytest.mark.parametrize(
    ("name", "value"),
    [("frame_stack", 2), ("state_dependent_std", False), ("critic_hidden_sizes", None)],
)
def test_init_from_refuses_another_shape_by_name(run, name, value):
    with pytest.raises(jaxpg.InputError, match=f"{name} is .* but .* was trained with"):
        started_from(run, **{name: value})


def test_a_manifest_without_the_single_frame_is_damaged(run, tmp_path):
    manifest = shutil.copytree(run, tmp_path / "run") / "jaxpg.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"frame": None}))
    with pytest.raises(jaxpg.InputError, match=r"jaxpg\.json"):
        jaxpg.load_policy(tmp_path / "run")
