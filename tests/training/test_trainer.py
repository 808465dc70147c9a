"""The trainer as a set of pure functions in the caller's own program."""

import contextlib

import jax
import numpy as np
import optax
import pytest

import jaxpg
from jaxpg.envs.player import Deal
from jaxpg.training.evaluation import Contestant, Evaluator
from jaxpg.training.footprint import footprint
from jaxpg.training.layout import Layout
from jaxpg.training.population import Population
from tests.probes import Busy, Constant, Cue, assert_close, assert_same, on_host
from tests.training.cases import CASES, case, make_trainer

TINY = jaxpg.Config(num_envs=4, rollout_length=8, epochs=2, minibatches=2, hidden_sizes=[])


def test_init_and_train_under_the_callers_jit_and_vmap_equal_single_steps():
    trainer = jaxpg.make_trainer(TINY, env=Cue(2))

    def run(seed, rate):
        state = trainer.init(jax.random.key(seed), hyper=trainer.hyper._replace(learning_rate=rate))
        return trainer.train(state, 3)

    states, metrics = on_host(jax.jit(jax.vmap(run))(np.array([0, 1, 1]), np.float32([1e-3, 0.05, 0])))
    assert metrics.episode_return.shape == (3, 3)
    first = state = trainer.init(jax.random.key(1), hyper=trainer.hyper._replace(learning_rate=0.05))
    for _ in range(3):
        state, _ = trainer.step(state)
    assert_close(jax.tree.map(lambda leaf: leaf[1], states), state)
    assert_close(jax.tree.map(lambda leaf: leaf[2], states.params), first.params)
    assert not np.allclose(
        states.params["value_head"]["kernel"][0], first.params["value_head"]["kernel"], atol=0.1
    )

    # Neither a state back from the host, as after a checkpoint, nor a new budget traces again.
    restored = on_host(state._replace(hyper=state.hyper._replace(total_steps=np.float32(1e9))))
    with jax.no_tracing():
        state, _ = trainer.step(jax.device_put(restored))
    assert state.iteration == 4


@pytest.mark.parametrize("name", CASES)
def test_a_step_keeps_every_shape_and_dtype(name):
    def types(state):
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), state)

    assert types(case(name).history[0].before) == types(case(name).last.after)


@pytest.mark.parametrize("name", ["gru", "reinforce", "trpo"])
def test_a_step_reuses_no_key_and_lowers_for_accelerators_without_a_callback(name):
    trainer, state = make_trainer(name), case(name).last.after
    with jax.debug_key_reuse(True):
        traced = jax.jit(lambda state: trainer.step(state)).trace(state)
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "stablehlo.while" in text
    assert "callback" not in text and "custom_call" not in text and "f64" not in text


def test_init_and_evaluation_reuse_no_key():
    trainer = make_trainer("gru")

    def evaluate(key):
        keys = jax.random.split(key)
        state = trainer.init(keys[0])
        evaluator = Evaluator(trainer.setup.agent, trainer.vector, sample=True)
        return evaluator.play(Contestant(state.params, state.obs_moments), Deal(keys[1], np.arange(4)))

    with jax.debug_key_reuse(True):
        jax.jit(evaluate).trace(jax.random.key(0))
        with pytest.raises(jax.errors.KeyReuseError):
            jax.jit(lambda key: (trainer.init(key), trainer.init(key))).trace(jax.random.key(0))


def test_the_compiled_loop_and_so_its_memory_do_not_depend_on_the_budget():
    def program(total_steps):
        trainer = jaxpg.make_trainer(TINY.replace(total_steps=total_steps), env=Constant())
        population = Population(trainer, Layout(1, "envs", 1))
        state = population.init.eval_shape(*population.seeds_and_settings())
        inputs = population.advance_inputs([total_steps], True)
        return population.advance.lower(state, *inputs).as_text(), footprint(trainer)

    assert program(10**5) == program(10**12)


def test_evaluation_plays_one_whole_episode_for_each_number_in_raw_units():
    run = case("gru")
    state = run.last.after

    @jax.jit
    def play(episodes):
        evaluator, deal = Evaluator(run.agent, run.trainer.vector, False), Deal(jax.random.key(0), episodes)
        return evaluator.play(Contestant(state.params, state.obs_moments), deal)["return"]

    returns, later = np.asarray(play(np.arange(2000))), np.asarray(play(np.arange(2000) + 1000))
    by_length = np.array([1, 3, 6, 10, 15, 3, 28, 28, 28])
    assert set(returns) == set(by_length)
    assert abs(returns.mean() - by_length.mean()) < 4 * by_length.std() / 2000**0.5
    assert_same(returns[1000:], later[:1000])


def test_a_fixed_optimiser_cannot_sweep_the_learning_rate():
    with pytest.raises(jaxpg.InputError, match="function of it"):
        jaxpg.make_trainer(TINY.replace(sweep={"learning_rate": [1, 2]}), env=Busy(), optimizer=optax.sgd(1))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.slow
def test_an_optimiser_that_keeps_its_rate_in_its_state_follows_the_schedule(nested):
    def injected(rate):
        optimizer = optax.inject_hyperparams(optax.sgd)(rate)
        return optax.chain(optax.identity(), optimizer) if nested else optimizer

    def trained(optimizer):
        config = TINY.replace(algo="a2c", learning_rate=0.1, total_steps=3 * TINY.batch_size)
        trainer = jaxpg.make_trainer(config, env=Cue(2), optimizer=optimizer)
        return trainer.train(trainer.init(jax.random.key(0)), 4)[0].params

    assert_close(trained(injected), trained(optax.sgd), atol=1e-7)


@pytest.mark.slow
def test_noise_correlation_takes_effect_when_switched_in_the_state():
    trainer = jaxpg.make_trainer(TINY.replace(algo="a2c"), env=Cue(2))
    off, on = (trainer.hyper._replace(noise_correlation=c) for c in (None, np.float32(0.9)))
    first = {hyper.noise_correlation: trainer.init(jax.random.key(0), hyper) for hyper in (off, on)}
    for wanted, other in ((None, on.noise_correlation), (on.noise_correlation, None)):
        switched = first[other]._replace(hyper=first[wanted].hyper)
        assert_same(trainer.train(switched, 1), trainer.train(first[wanted], 1))


OWN = jaxpg.Network(lambda key, obs: (), lambda size: (), lambda *inputs: None)


@pytest.mark.parametrize(
    ("settings", "parts", "refused"),
    [
        ({"hidden_sizes": [8]}, {"network": OWN}, "hidden_sizes"),
        ({"precision": "bfloat16"}, {"network": OWN}, "precision"),
        ({"initial_std": 0.5}, {}, "initial_std"),
        ({"action_bounds": "tanh"}, {}, "action_bounds"),
        ({"scale_bytes": True}, {}, "scale_bytes"),
        ({"learning_rate": 0.5}, {"optimizer": optax.sgd(1)}, "learning_rate"),
        ({"init_from": "run"}, {}, "init_from"),
        ({"env": "Pendulum-v1", "env_params": {"g": 5.0}, "env_ranges": {"g": (8, 12)}}, {"env": None}, "g"),
    ],
)
def test_a_setting_without_effect_is_refused(settings, parts, refused):
    with pytest.raises(jaxpg.InputError, match=f"{refused} has no effect"):
        jaxpg.make_trainer(jaxpg.Config(**settings).replace(seed=1), **{"env": Constant()} | parts)


def test_a_presets_setting_gives_way_to_ones_own_part_until_one_gives_it_oneself():
    preset = jaxpg.preset("CartPole-v1").replace(seed=1)
    assert preset.learning_rate != jaxpg.Config().learning_rate
    jaxpg.make_trainer(preset, optimizer=optax.sgd(1))
    with pytest.raises(jaxpg.InputError, match="learning_rate has no effect"):
        jaxpg.make_trainer(preset.replace(learning_rate=preset.learning_rate), optimizer=optax.sgd(1))


def test_a_parameter_may_be_both_fixed_and_drawn_where_it_sets_the_bounds():
    config = jaxpg.Config(
        env="Pendulum-v1", env_params={"max_torque": 4.0}, env_ranges={"max_torque": (1, 4)}
    )
    assert jaxpg.make_trainer(config).setup.agent.action_space.high == (4,)


def test_a_number_that_the_algorithm_has_no_place_for_is_refused():
    trainer = jaxpg.make_trainer(TINY, env=Constant())
    hyper = trainer.hyper._replace(max_kl=0.1)
    with pytest.raises(jaxpg.InputError, match=r"hyper\.max_kl has no effect"):
        jax.eval_shape(lambda: trainer.step(trainer.init(jax.random.key(0), hyper)))


@pytest.mark.parametrize(
    ("shape", "asked"),
    [
        ((4, 84, 84), True),
        ((3, 48, 64), True),
        ((6, 10, 10), True),
        ((84, 84, 4), False),
        ((7, 9, 21), False),
    ],
)
def test_channels_that_may_come_first_are_asked_about(shape, asked):
    class Frames(Constant):
        def reset(self, key, varied):
            return np.zeros(shape, np.float32), ()

        def step(self, key, state, action, varied):
            return jaxpg.Transition(np.zeros(shape, np.float32), (), 0.0, False)

    with pytest.raises(jaxpg.InputError, match="set channels_first") if asked else contextlib.nullcontext():
        jaxpg.make_trainer(jaxpg.Config(encoder="cnn"), env=Frames())
    jaxpg.make_trainer(jaxpg.Config(encoder="cnn", channels_first=asked), env=Frames())
