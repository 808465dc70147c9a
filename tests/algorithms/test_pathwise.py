"""SAC, REPPO and SHAC: each gradient against a closed form, and each with the rest of jaxpg."""

import functools

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxpg
from jaxpg.algorithms.iteration import Snapshot
from jaxpg.algorithms.reppo import _kl_bound
from jaxpg.algorithms.sac import Step
from jaxpg.experience import faults
from jaxpg.math.counter import StepCount
from jaxpg.training.footprint import footprint
from tests.agents.tables import Squad
from tests.probes import BOX, Busy, Constant, assert_close, assert_same, on_host, slow_case
from tests.runs.tiny import assert_same_run, newest, stop_at
from tests.training.test_units import Steer

KEY = jax.random.key(0)
ALGOS = "sac", "reppo", "shac"

# A linear-quadratic task: x′ = x + a pays −(x² + COST a²), under the policy a = GAIN x + STD ε, from x = 1.
GAMMA, COST, GAIN, STD, STEPS = 0.7, 0.5, -0.2, 0.3, 32


def value(x, gain=GAIN, std=STD):
    curvature = (1 + COST * gain**2) / (1 - GAMMA * (1 + gain) ** 2)
    return -curvature * x**2 - std**2 * (COST + GAMMA * curvature) / (1 - GAMMA)


def action_value(x, a):
    return -(x**2 + COST * a**2) + GAMMA * value(x + a)


def true_gradient():
    """That of the expected return, by the gain and by the logarithm of the spread."""
    return np.array(
        jax.grad(lambda gain, log_std: value(1.0, gain, jnp.exp(log_std)), (0, 1))(GAIN, np.log(STD))
    )


class Regulator(jaxpg.Environment):
    action_space, time_limit = jaxpg.Box.between(-np.inf, np.inf, (1,)), 1000

    def reset(self, key, varied):
        return jnp.ones(1), jnp.ones(1)

    def step(self, key, x, a, varied):
        return jaxpg.Transition(x + a, x + a, -(x**2 + COST * a**2).sum(), False)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        gain, log_std = self.param("both", lambda key: jnp.array([GAIN, np.log(STD)], jnp.float32))
        return (gain * x, log_std[None]), None


def played(algorithm, length=STEPS):
    """The trainer and state of `algorithm` on that task, with a plain step of 1, and a rollout."""
    config = jaxpg.Config(algo=algorithm.__mro__[1].__name__.lower(), num_envs=8192, rollout_length=length)
    config = config.replace(gamma=GAMMA, normalize_obs=False, schedule="constant")
    trainer = jaxpg.make_trainer(config, Regulator(), Linear(), optax.sgd(1.0), algorithm=algorithm)
    return trainer, *trainer.collect(trainer.init(KEY))[:2]


def test_the_score_function_gives_the_closed_form():
    def policy(params, x):
        return jaxpg.Gaussian(*Linear().apply({"params": params}, x)[0])

    params = Linear().init(KEY, jnp.ones(1))["params"]
    _, steps = jaxpg.rollout(
        Regulator(), lambda x, key: (policy(params, x).sample(key), {}), KEY, 65536, STEPS
    )
    weight = GAMMA**steps.time * (action_value(steps.obs, steps.action) - value(steps.obs))[..., 0]
    estimate = jax.grad(lambda params: (weight * policy(params, steps.obs).log_prob(steps.action)).mean())(
        params
    )
    assert_close(STEPS * estimate["both"], true_gradient(), rtol=0.03)


def test_sacs_actor_follows_the_closed_form_given_the_true_critic():
    class Exact(jaxpg.SAC):
        def q(self, critics, obs, action, now):
            return action_value(obs, action)[..., 0]

    trainer, state, rollout = played(Exact)
    steps = Step(rollout.obs, None, None, None, None, counts=STEPS * GAMMA**rollout.time)
    weights, noise = state.algorithm.weights, jax.random.normal(KEY, rollout.action.shape)
    params, after, terms = trainer.algorithm.improve_actor(
        state.params, weights, steps, noise, trainer.now(state)
    )
    of_entropy = np.array([0, terms["temperature"] / (1 - GAMMA)])
    assert_close(params["both"] - state.params["both"], true_gradient() + of_entropy, rtol=0.02)
    excess = 0.5 * np.log(2 * np.pi * np.e * STD**2) + 0.5
    assert_close(after.log_temperature - weights.log_temperature, -excess / (1 - GAMMA), rtol=0.02)


def test_reppos_actor_follows_the_closed_form_given_the_true_critic_and_its_targets_are_that_critic():
    class Exact(jaxpg.REPPO):
        def q(self, critic, obs, action, now):
            return action_value(obs, action)[..., 0]

    trainer, state, rollout = played(Exact)
    now, noise = trainer.now(state), jax.random.normal(KEY, rollout.action.shape)
    weights = jaxpg.algorithms.reppo.Weights(state.params, state.algorithm.critic, jnp.full(2, -30.0))
    extras = {"noise": noise, "mean": GAIN * rollout.obs, "log_std": jnp.full_like(noise, np.log(STD))}
    samples = jaxpg.Samples(
        rollout.obs, (), rollout.episode_start, rollout.action, *[rollout.reward] * 4, None, extras
    )

    def loss(actor):
        each = trainer.algorithm.loss(weights._replace(actor=actor), samples, now)[0]
        return (GAMMA**rollout.time * each).mean(1).sum()

    assert_close(-jax.grad(loss)(state.params)["both"], true_gradient(), rtol=0.02)
    errors = (
        trainer.algorithm.targets(weights, rollout, noise, now)
        - action_value(rollout.obs, rollout.action)[..., 0]
    )
    assert np.abs(errors.mean(1)).max() < 0.02


@pytest.mark.parametrize(
    ("schedule", "rate", "bound"), [("linear", 1e-3, 0.01), ("constant", 1e-3, 0.04), ("linear", 0, 0)]
)
def test_reppos_bound_follows_the_schedule(schedule, rate, bound):
    config = jaxpg.Config(algo="reppo", total_steps=4096, schedule=schedule, learning_rate=rate)
    trainer = jaxpg.make_trainer(config, Steer())
    now = trainer._iteration(Snapshot(trainer.hyper, StepCount.of(3072), {}, {}))
    assert _kl_bound(now) == pytest.approx(bound)


@pytest.mark.parametrize("horizon", [1, STEPS])
def test_shacs_gradient_is_the_closed_form_of_its_horizon_given_the_true_critic(horizon):
    class Exact(jaxpg.SHAC):
        def value(self, critic, obs, now):
            return value(obs[..., 0])

    trainer, state, rollout = played(Exact, horizon)
    unscaled = state.algorithm._replace(bins=state.algorithm.bins._replace(peak=jnp.float32(4)))

    def update(self, key, params, own, rollout, now):
        return jax.grad(self.policy_loss)(params, unscaled, now), own, {}

    Exact.update = update
    gradient = trainer.improve(*trainer.estimate(state, rollout))[0].params["both"]
    first_step = (
        jax.grad(lambda gain: action_value(1.0, gain))(GAIN),
        STD**2 * jax.hessian(action_value, 1)(1.0, 0.0),
    )
    assert_close(-horizon * gradient, np.array(first_step) if horizon == 1 else true_gradient(), rtol=0.03)


# The parts


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_the_buffer_samples_exactly_each_columns_latest_steps(lengths):
    buffer, written = jaxpg.ReplayBuffer.empty({"step": jnp.int32(0)}, 2, 7), 0
    for length in lengths:
        buffer = buffer.add(
            {"step": np.arange(written, written := written + length)[:, None] + np.array([0, 100])}
        )
    draws = np.tile(np.float32([*np.arange(0.5, 420) / 420, np.nextafter(np.float32(1), 0)]), (2, 1))
    for column, drawn in enumerate(np.asarray(buffer.sample(draws)["step"])):
        steps, times = np.unique(drawn[:-1], return_counts=True)
        assert steps.tolist() == [100 * column + step for step in range(written)[-7:]] and np.ptp(times) == 0
        assert drawn[-1] in steps


def test_the_bins_minimise_their_loss_at_the_target():
    targets = jnp.array([-3.33, 0.07, 4.2, 99])
    weights = (
        -jax.grad(lambda logits: jaxpg.ValueBins.cross_entropy(logits, targets).sum())(jnp.zeros((4, 51)))
        + 1 / 51
    )
    means = jaxpg.ValueBins.mean(jnp.log(weights.clip(1e-12)))
    assert_close(means[:3], targets[:3], atol=1e-3)
    assert 4.9 < means[3] < 5


def test_sacs_steps_hold_the_rewards_up_to_an_end_and_bootstrap_a_cut():
    config = jaxpg.Config(
        algo="sac", rollout_length=12, gamma=0.5, n_steps=3, algo_options={"buffer_size": 64}
    )
    trainer = jaxpg.make_trainer(config, Busy(BOX))
    state, rollout, _ = on_host(trainer.collect(trainer.init(KEY)))
    steps = on_host(trainer.algorithm.steps_of(jax.tree.map(jnp.asarray, rollout), trainer.now(state)))
    assert rollout.terminated.any() and (rollout.truncated & ~rollout.terminated).any()
    for time, env in np.ndindex(rollout.reward.shape):
        ends = rollout.terminated[time:, env] | rollout.truncated[time:, env]
        count = min(3, len(ends), 1 + ends.argmax() if ends.any() else 3)
        assert steps.reward[time, env] == rollout.reward[time : time + count, env] @ 0.5 ** np.arange(count)
        assert steps.discount[time, env] == 0.5**count * ~rollout.terminated[time + count - 1, env]
        assert_same(steps.next_obs["vector"][time, env], rollout.next_obs["vector"][time + count - 1, env])


# With the rest


def small(algo, **changes):
    own = {"buffer_size": 512, "warmup_steps": 0, "batch_size": 32} if algo == "sac" else {}
    sizes = {
        "num_envs": 8,
        "rollout_length": 8,
        "hidden_sizes": [16],
        "algo_options": own | {"critic_sizes": [32]},
    }
    descent = {} if algo == "sac" else {"minibatches": 2, "epochs": 2}
    return jaxpg.Config(algo=algo, **sizes | descent | changes)


class Steady(jaxpg.Environment):
    """A reward of 1 whatever is done, and an end after 3 steps that may be a termination."""

    action_space, time_limit, params = BOX, 3, {"terminates": 0.0}

    def reset(self, key, varied):
        return jnp.zeros(2), (0, jnp.zeros(2))

    def step(self, key, state, action, varied):
        time, terminates = state[0] + 1, (self.params | varied)["terminates"] > 0
        return jaxpg.Transition(jnp.array([time, 0.0]), (time, action), 1, terminates & (time == 3))


@pytest.mark.parametrize("algo", ALGOS)
def test_the_critic_bootstraps_a_time_limit_and_not_a_termination(algo):
    config = small(
        algo, gamma=0.8, learning_rate=0.01, total_steps=150 * 64, adjustable=["env_params.terminates"]
    )
    # Without the final observation's own value, a time limit would have nothing to bootstrap from.
    env = type("Looped", (Steady,), {"step": lambda *a: (t := Steady.step(*a))._replace(obs=t.obs % 3)})()
    trainer = jaxpg.make_trainer(config, env)
    for terminates, expected in ((0.0, 5.0), (1.0, 2.44)):
        state = trainer.init(KEY, trainer.hyper._replace(env_params={"terminates": terminates}))
        state = trainer.train(state, 150)[0]
        own, now, start = state.algorithm, trainer.now(state), jnp.zeros(2)
        if algo == "shac":
            learned = trainer.algorithm.value(own.critic, start, now)
        else:
            learned = trainer.algorithm.q(
                own.weights.critics if algo == "sac" else own.critic, start, start, now
            )
        assert float(learned / own.bins.scaled(1.0)) == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("algo", ["sac", slow_case("reppo"), slow_case("shac")])
def test_it_learns_alike_in_any_units(algo):
    plain = {"obs_scale": 1.0, "obs_shift": 0.0, "reward_scale": 1.0}
    config = small(
        algo, learning_rate=0.01, total_steps=100 * 64, adjustable=[f"env_params.{n}" for n in plain]
    )
    trainer = jaxpg.make_trainer(config, Steer(2e6, 5e6))
    for units in (plain, {"obs_scale": 1e5, "obs_shift": 300.0, "reward_scale": 1e-6}):
        metrics = trainer.train(trainer.init(KEY, trainer.hyper._replace(env_params=units)), 100)[1]
        returns = np.asarray(metrics.episode_return) / units["reward_scale"]
        assert returns[:3].mean() < -3 and returns[-10:].mean() > -1.5


class Hidden(Steer):
    """The critic also sees the position's square."""

    def _observe(self, position, clock, varied):
        return {"seen": super()._observe(position, clock, varied), "secret": position[None] ** 2}


@pytest.mark.parametrize("algo", ["sac", slow_case("reppo"), slow_case("shac")])
def test_a_sweep_with_a_privileged_critic_resumes_exactly_and_exports(algo, tmp_path):
    config = small(algo, total_steps=4 * 64, log_every=64, eval_episodes=8, critic_keys=["secret"], devices=1)
    config = config.replace(sweep={"gamma" if algo == "shac" else "algo_options.target_entropy": [0.5, 0.9]})
    jaxpg.train(config, tmp_path / "whole", env=Hidden)
    jaxpg.train(config, tmp_path / "broken", env=Hidden, callbacks=[stop_at(128)])
    jaxpg.resume(tmp_path / "broken", env=Hidden)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    policies, obs = (
        [jaxpg.load_policy(tmp_path / "whole", n) for n in (0, 1)],
        {"seen": np.ones((1, 3), np.float32)},
    )
    assert list(policies[1].obs_spec) == ["seen"] and policies[0].act(obs) != policies[1].act(obs)
    file = jaxpg.export(tmp_path / "whole", tmp_path / "policy.jax", 1)
    assert_close(jax.export.deserialize(bytearray(file.read_bytes())).call(obs), policies[1].act(obs))


@pytest.mark.parametrize("algo", [slow_case("sac"), "reppo", slow_case("shac")])
def test_two_devices_train_as_one_does(algo, tmp_path):
    config = small(algo, total_steps=3 * 64, eval_episodes=2, **({} if algo == "sac" else {"minibatches": 1}))
    for devices in (1, 2):
        jaxpg.train(config.replace(devices=devices, shard="envs"), tmp_path / str(devices), env=Steer)
    one, two = (
        {n: a for n, a in newest(tmp_path / d).arrays.items() if n.startswith("state.")} for d in "12"
    )
    assert_close(two, one, rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize("algo", [slow_case("sac"), "reppo"])
def test_it_trains_on_the_host_and_leaves_the_callers_state_alone(algo):
    trainer = jaxpg.make_trainer(small(algo), functools.partial(gymnasium.make, "Pendulum-v1"))
    first = trainer.init(KEY)
    before, (last, metrics) = on_host(first), trainer.train(first, 6)
    trainer.close()
    assert_same(first, before)
    assert last.fault.kind == 0 and metrics.value_loss[-1] < metrics.value_loss[0]


class Flock(jaxpg.Team):
    num_agents, action_space, time_limit = 3, jaxpg.Box.between(-1, 1, (1,)), 4

    def reset(self, key, varied):
        places = jax.random.uniform(key, (3, 1), minval=-1)
        return places, places

    def step(self, key, places, actions, varied):
        places += actions
        return jaxpg.Transition(places, places, -jnp.abs(places[:, 0]), False)


@pytest.mark.parametrize("algo", list(map(slow_case, ALGOS)))
def test_a_team_learns(algo):
    # Every episode is cut after 4 steps. A horizon of 100 would rest nearly all on the bootstrap.
    trainer = jaxpg.make_trainer(small(algo, gamma=0.8, learning_rate=0.01, total_steps=100 * 64), Flock())
    returns = trainer.train(trainer.init(KEY), 100)[1].episode_return
    assert returns[-10:].mean() > -1  # standing still gives −2, and the best 0


def test_the_buffer_counts_in_the_memory_guard():
    small_, large = (
        footprint(jaxpg.make_trainer(jaxpg.Config(algo="sac", algo_options={"buffer_size": size}), Steer()))
        for size in (1000, 101_000)
    )
    assert large.state - small_.state >= 100_000 * 4 * (3 + 1 + 2 + 3)


def test_shac_switches_on_gymnaxs_gradients():
    trainer = jaxpg.make_trainer(small("shac", env="Pendulum-v1"))
    assert trainer.step(trainer.init(KEY))[1].grad_norm > 1e-4


def detached(change):
    return type(
        "Detached", (Steer,), {"step": lambda self, k, s, a, v: Steer.step(self, k, s, change(a), v)}
    )()


class Switched(Steer):
    def __init__(self):
        super().__init__()
        self.action_space = jaxpg.Tuple([jaxpg.Discrete(2), self.action_space])

    def step(self, key, state, action, varied):
        return super().step(key, state, action[0] * action[1], varied)


class Looping(Steer):
    def step(self, key, state, action, varied):
        return super().step(
            key, state, jax.lax.while_loop(lambda a: abs(a[0]) > 0.5, lambda a: a / 2, action), varied
        )


@pytest.mark.parametrize(
    ("algo", "env", "changes", "message"),
    [
        ("sac", Constant(), {}, "SAC acts in a Box, and cannot in a Discrete"),
        ("reppo", Squad(), {}, "REPPO acts in a Box"),
        ("sac", Steer(), {"memory": "gru"}, "memory gru cannot go with SAC"),
        ("reppo", Steer(), {"action_bounds": "clip"}, "action_bounds clip cannot go with REPPO"),
        ("shac", Steer(), {"normalize_reward": True}, "normalize_reward True cannot go with SHAC"),
        ("sac", Steer(), {"algo_options": {"batch_size": 0}}, "algo_options.batch_size must be"),
        ("shac", Steer(), {"algo_options": {"critic_sizes": [8, -1]}}, "algo_options.critic_sizes must be"),
        (
            "sac",
            Steer(),
            {"sweep": {"algo_options.target_rate": [0.1, 2]}},
            "algo_options.target_rate must be",
        ),
        ("sac", Steer(), {"entropy_coef": 0.1}, "entropy_coef has no effect with algo sac"),
        ("shac", "gym/Pendulum-v1", {}, "SHAC differentiates the environment, which needs one in JAX"),
        ("shac", detached(jax.lax.stop_gradient), {}, "no gradient leads from an action"),
        ("shac", detached(jnp.round), {}, "no gradient leads from an action"),
        ("shac", Switched(), {}, "no gradient leads from a discrete"),
        ("shac", Looping(), {}, "cannot be differentiated in reverse"),
    ],
)
def test_any_other_mix_is_refused_by_name(algo, env, changes, message):
    with pytest.raises(jaxpg.InputError, match=message):
        jaxpg.make_trainer(jaxpg.Config(algo=algo, **changes), env)


@pytest.mark.slow
def test_shac_stops_at_a_gradient_that_is_zero_only_at_run_time():
    trainer = jaxpg.make_trainer(small("shac"), detached(lambda action: 0 * action))
    assert "a gradient of exactly 0" in faults.describe(trainer.step(trainer.init(KEY))[0].fault.kind)


@pytest.mark.parametrize("algo", ALGOS)
def test_the_accelerator_variant_serves_any_task_and_keeps_its_facts(algo):
    config = jaxpg.preset("brax/reacher", algo, "accelerator")
    assert config.num_envs == 1024 and config.action_repeat == 4
    assert jaxpg.preset("Pendulum-v1", algo) == jaxpg.Config(env="Pendulum-v1", algo=algo)
