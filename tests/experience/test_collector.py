"""What the trainer collects, against the environment's known rules and a plain replay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxpg.experience.minibatches import Minibatches
from jaxpg.experience.values import next_values, values_in_pieces
from jaxpg.spaces.observations import flatten_observation
from tests.probes import applied, assert_close, assert_same, slow_case, stepped
from tests.training.cases import CASES, ENVS, GAMMA, case, joined, used_of


@pytest.mark.parametrize("name", ["plain", "gru", "reinforce", slow_case("mingru"), slow_case("lstm")])
def test_every_ratio_is_one_before_the_first_gradient_step(name):
    """At a learning rate of 0, that holds in every minibatch of the real update."""
    for before, after, metrics, batch in case(name).history:
        assert_same(after.params, before.params)
        assert batch.rollout.episode_start[1:].any() and np.std(batch.rollout.log_prob) > 0.05
        assert 0 <= metrics.approx_kl < 1e-10 and metrics.grad_norm > 0
        assert not np.allclose(after.obs_moments["vector"].mean, before.obs_moments["vector"].mean)


@pytest.mark.parametrize(
    "name", [name if name in ("plain", "gru", "reinforce") else slow_case(name) for name in CASES]
)
def test_the_rollout_equals_a_replay_that_asks_the_critic_about_every_final_observation(name):
    run = case(name)
    before, _, _, batch = run.last
    rollout, weights = batch.rollout, (before.params, before.obs_moments)

    def final_observation(vector, action):
        state = {"name": vector[0], "length": vector[1].astype(int), "t": vector[2].astype(int)}
        return flatten_observation(run.env.step(None, state, action, {}).obs)

    def replay(carry, step):
        obs, episode_start, action = step
        carry, policy, value = stepped(run.agent, *weights, carry, obs, episode_start)
        final = jax.vmap(final_observation)(obs["vector"], run.agent.environment_action(action))
        next_value = stepped(run.agent, *weights, carry, final, jnp.zeros_like(episode_start))[2]
        return carry, (policy.log_prob(action), value, next_value)

    steps = rollout.obs, rollout.episode_start, rollout.action
    log_prob, value, next_value = map(np.asarray, jax.lax.scan(replay, before.actors.carry, steps)[1])
    used = used_of(rollout)
    bootstraps = used & ~rollout.terminated
    assert name == "lstm" or (bootstraps & rollout.truncated).any()
    assert_close(rollout.log_prob[used], log_prob[used])
    assert_close(rollout.value[used], value[used])
    assert_close(rollout.next_value[bootstraps], next_value[bootstraps])


def test_each_shuffled_sequence_replays_from_its_own_memory():
    run = case("gru")
    before, _, _, batch = run.last

    @jax.jit
    def replayed(batch):
        minibatches = Minibatches(run.trainer.setup, batch)
        samples = minibatches.gather(minibatches.shuffled(jax.random.key(0), 2).ravel())
        inputs = samples.carry, samples.obs, samples.episode_start
        _, policy, value = applied(run.agent, before.params, batch.obs_moments, *inputs)
        return samples, policy.log_prob(samples.action), value

    samples, log_prob, value = replayed(batch)
    assert log_prob.shape == (4, 3 * ENVS) and not samples.episode_start[0].all()
    assert_close((log_prob, value), (samples.log_prob, samples.value))


@pytest.mark.parametrize("steps", [6, 301])
def test_the_shortcut_to_values_holds_when_every_step_is_a_truncation(steps):
    obs, final, carries = np.float32(np.random.default_rng(0).normal(size=(3, steps, 10)))
    cut = np.arange(10) > np.arange(steps)[:, None] % 7

    @jax.jit
    def values(obs, final, carries):
        own = values_in_pieces(lambda _, x: 2 * x, obs, 13)
        return own, next_values(lambda carry, x: 2 * x + carry, own, carries, final, jnp.asarray(cut))

    evaluated = cut | (np.arange(steps) == steps - 1)[:, None]
    expected = np.where(evaluated, 2 * final + carries, np.roll(2 * obs, -1, 0))
    assert_close(values(obs, final, carries), (2 * obs, expected))


def test_a_longer_rollout_with_more_truncations_takes_no_more_passes():
    def passes(steps):
        calls, zeros = [], jnp.zeros((steps, 2))
        cut = jnp.broadcast_to(jnp.arange(steps)[:, None] % 32 == 31, zeros.shape)
        with jax.disable_jit():
            next_values(lambda _, obs: calls.append(obs) or obs, zeros, (), zeros, cut)
        return len(calls)

    assert passes(128) == passes(4096) == 4


def test_episodes_end_and_start_by_the_environments_rules_across_rollouts():
    rollout = joined(case("plain").history)
    _, length, t = np.moveaxis(rollout.obs["vector"], -1, 0)
    assert_same(rollout.time, t)
    assert_same(rollout.terminated, t + 1 == length)
    assert_same(rollout.truncated, (t + 1 == 7) | ((length == 6) & (t + 1 == 2)))
    assert_same(rollout.episode_start[1:], (rollout.terminated | rollout.truncated)[:-1])


@pytest.mark.slow
def test_without_the_bootstrap_every_cut_is_a_termination():
    rollout = joined(case("lstm").history)
    assert rollout.truncated.any() and rollout.terminated[rollout.truncated].all()


def test_episode_totals_are_raw_and_count_every_step_once():
    for before, _, metrics, batch in case("plain").history:
        ended, steps = batch.rollout.terminated | batch.rollout.truncated, batch.rollout.time + 1
        returns = before.actors.envs.varied["pay"] * steps * (steps + 1) / 2
        assert_close(metrics[:3], (ended.sum(), returns[ended].sum(), steps[ended].sum()))
        assert_close(metrics.episode_return, returns[ended].mean())


def test_a_return_is_missing_where_no_episode_ended():
    none = case("plain").last.metrics._replace(episodes=np.float32(0), return_sum=np.float32(0))
    assert np.isnan(none.episode_return)


def test_staggered_first_episodes_are_cut_early_and_left_out_of_the_totals():
    before, after, metrics, batch = case("gru").history[0]
    deadline, ended = before.actors.envs.deadline, batch.rollout.terminated | batch.rollout.truncated
    assert len(set(deadline)) >= 5 and 1 <= deadline.min() <= deadline.max() <= 7
    length = batch.rollout.obs["vector"][0, :, 1]
    assert_same(ended.argmax(0) + 1, np.minimum(deadline, np.where(length == 6, 2, length)))
    assert metrics.episodes == ended.sum() - (deadline < 7).sum()
    assert (after.actors.envs.deadline == 7).all()


def test_each_environment_keeps_its_own_parameters():
    history = case("plain").history
    pay = history[0].before.actors.envs.varied["pay"]
    assert len(set(pay)) == ENVS and 1 <= pay.min() <= pay.max() <= 2
    assert_same(history[-1].after.actors.envs.varied["pay"], pay)


def names_of_starts(iteration, first_step=0):
    rollout = iteration.batch.rollout
    starts = (rollout.episode_start & used_of(rollout))[first_step:]
    return rollout.obs["vector"][first_step:, :, 0][starts].tolist()


@pytest.mark.parametrize("name", ["plain", "gru", "reinforce"])
def test_every_reset_is_a_fresh_start(name):
    names = [start for iteration in case(name).history for start in names_of_starts(iteration)]
    assert len(set(names)) == len(names) > 60


def test_a_reset_pool_is_small_and_new_for_each_rollout():
    pools = [set(names_of_starts(iteration, first_step=1)) for iteration in case("lstm").history]
    assert [len(pool) for pool in pools] == [3] * 4 and len(set.union(*pools)) == 12


@pytest.mark.parametrize(("name", "squash"), [("plain", lambda x: np.clip(x, -1, 1)), ("lstm", np.tanh)])
def test_the_batch_keeps_the_sampled_action_and_the_environment_gets_it_in_bounds(name, squash):
    rollout = joined(case(name).history)
    assert np.abs(rollout.action).max() > 2
    continued = ~rollout.episode_start[1:]
    assert_close(
        rollout.obs["echo"][1:][continued], ([0, 12] + [1, 2] * squash(rollout.action[:-1]))[continued]
    )


@pytest.mark.parametrize(("name", "offsets"), [("gru", [0, 2]), ("trpo", [0, 2]), ("reinforce", [0])])
def test_no_illegal_action_is_taken(name, offsets):
    rollout = joined(case(name).history)
    chosen = rollout.action.reshape(*rollout.reward.shape, -1) + offsets
    assert np.take_along_axis(rollout.obs["action_mask"], chosen, -1)[used_of(rollout)].all()
    assert len(np.unique(chosen)) == rollout.obs["action_mask"].shape[-1]


@pytest.mark.parametrize(("name", "correlation"), [("plain", 0), ("lstm", 0.9)])
def test_exploration_noise_is_standard_normal_and_as_correlated_as_asked(name, correlation):
    run, history = case(name), []
    state = run.last.after
    params = state.params | {"policy_head": jax.tree.map(np.zeros_like, state.params["policy_head"])}
    state = state._replace(params=params | {"log_std": np.zeros(2, np.float32)})
    for _ in range(20):
        history.append(run.step(state))
        state = history[-1].after
    rollout = joined(history)
    products, starts = (rollout.action[1:] * rollout.action[:-1]).mean(-1), rollout.episode_start[1:]
    measured = rollout.action.std(), products[~starts].mean(), products[starts].mean()
    assert_close(measured, (1, correlation, 0), atol=0.08)


def test_correlated_noise_leaves_a_categoricals_probabilities_as_they_are():
    run, history = case("gru"), []
    state, logits = run.last.after, np.float32([0, 0, 1, 0, -1])
    head = {"kernel": 0 * state.params["policy_head"]["kernel"], "bias": logits}
    state = state._replace(params=state.params | {"policy_head": head})
    for _ in range(40):
        history.append(run.step(state))
        state = history[-1].after
    rollout = joined(history)
    second = rollout.action[..., 1]
    chosen = second[rollout.obs["action_mask"][..., 2:].all(-1)]
    assert_close(np.bincount(chosen) / len(chosen), special.softmax(logits[2:]), atol=0.04)


@pytest.mark.parametrize("name", ["plain", "reinforce"])
def test_observation_moments_are_those_of_every_used_step_and_frozen_for_the_update(name):
    run = case(name)
    rollout, moments = joined(run.history), run.last.after.obs_moments
    assert set(moments) == {"vector", "echo", "image", "secret.far"}
    for entry, (mean, var, count) in moments.items():
        seen = np.float64(rollout.obs[entry][used_of(rollout)])
        assert_close((mean, var, count), (seen.mean(0), seen.var(0), len(seen)))
    assert_same(run.last.batch.obs_moments, run.last.before.obs_moments)


def test_rewards_are_scaled_by_the_spread_of_the_discounted_return_so_far():
    run = case("plain")
    time = joined(run.history).time
    raw = run.last.before.actors.envs.varied["pay"] * (time + 1)
    running = raw / (time + 1) * sum(np.maximum(time + 1 - k, 0) * GAMMA**k for k in range(7))
    scaled = run.last.batch.rollout.reward
    assert_close(scaled, raw[-len(scaled) :] / running.std())


@pytest.mark.parametrize("name", ["reinforce", slow_case("mingru")])
def test_every_episode_that_begins_is_played_out_and_only_its_steps_count(name):
    run = case(name)
    for before, after, metrics, batch in run.history:
        rollout, window = batch.rollout, run.config.rollout_length
        ended = rollout.terminated | rollout.truncated
        last_end = window - 1 + ended[window - 1 :].argmax(0)
        assert rollout.episode_start[0].all() and len(set(last_end)) > 2
        assert_same(rollout.used, np.arange(len(ended))[:, None] <= last_end)
        assert metrics.episodes == rollout.episode_start[:window].sum()
        assert after.steps.total() - before.steps.total() == rollout.used.sum() == metrics.length_sum
