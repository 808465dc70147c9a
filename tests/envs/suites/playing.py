"""What the suites' tests share. The suites themselves are imported only inside tests."""

import jax
import numpy as np

import jaxpg

KEY = jax.random.key(0)


def short_training(env, limit, **settings):
    """One real iteration with a time limit inside it. Gives its rollout, and the state before it."""
    config = jaxpg.Config(
        env=env,
        env_params={"max_steps_in_episode": limit},
        **{"num_envs": 4, "rollout_length": 8, "epochs": 1, "minibatches": 1, "hidden_sizes": (8,)}
        | settings,
    )
    trainer = jaxpg.make_trainer(config)

    @jax.jit
    def iterate(key):
        state = trainer.init(key)
        moved, rollout, _ = trainer.collect(state)
        return state, rollout, trainer.improve(*trainer.estimate(moved, rollout))[0].params

    state, rollout, params = iterate(KEY)
    before, after = (
        np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(p)]) for p in (state.params, params)
    )
    assert np.isfinite(after).all() and (after != before).any()
    return jax.device_get(rollout), state


def assert_cut_only_at(rollout, limit):
    cut = np.arange(1, len(rollout.reward) + 1) % limit == 0
    assert (rollout.truncated == cut[:, None]).all() and not rollout.terminated.any()


def assert_fresh_starts(rollout):
    starts = rollout.obs[rollout.episode_start]
    assert len(np.unique(starts, axis=0)) == len(starts) > rollout.obs.shape[1]


def assert_only_legal_actions(rollout):
    mask = rollout.obs["action_mask"]
    assert not mask.all()
    assert np.take_along_axis(mask, rollout.action[..., None], -1).all()
