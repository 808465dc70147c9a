"""The examples that choose their starts, and their maze."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.csgraph import connected_components

import jaxpg

EXAMPLES = Path(__file__).parents[2] / "examples"
MAZE, REPLAY, GROUPS = (
    runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("maze", "level_replay", "group_baseline")
)


def test_every_maze_is_a_tree_over_all_its_cells():
    side, env = MAZE["SIDE"], MAZE["Maze"]()
    _, states = jax.vmap(lambda level: env.reset(jax.random.key(level), {}))(jnp.arange(20))
    assert states["level"].tolist() == list(range(20)) and (states["place"] != states["goal"]).any(1).all()
    for doors in np.asarray(states["doors"])[:, 1:-1, 1:-1].reshape(20, -1):
        joined = np.zeros((side**2, side**2))
        for bit, offset in enumerate((-side, 1, side, -1)):
            cells = np.flatnonzero(doors >> bit & 1)
            joined[cells, cells + offset] = 1
        assert (joined == joined.T).all() and joined.sum() == 2 * (side**2 - 1)
        assert connected_components(joined)[0] == 1


class Levels(jaxpg.Environment):
    """One step, which pays its level's number, or for level 3 a large amount of noise."""

    action_space, time_limit = jaxpg.Discrete(2), 1

    def __init__(self, noise=0):
        self.noise = noise

    def reset(self, key, varied):
        level = jnp.int32(jax.random.key_data(key)[-1] % 8)
        return jax.nn.one_hot(level, 8), level

    def step(self, key, level, action, varied):
        reward = jnp.where(level == 3, self.noise * jax.random.normal(key), level + action)
        return jaxpg.Transition(jax.nn.one_hot(level, 8), level, reward, True, info={"level": level})


def test_level_replay_returns_to_the_level_that_its_critic_cannot_predict():
    config = jaxpg.Config(num_envs=16, rollout_length=16, epochs=1, minibatches=1, algo_options={"levels": 8})
    trainer = jaxpg.make_trainer(config, Levels(noise=100), algorithm=REPLAY["LevelReplay"])
    state = trainer.init(jax.random.key(0))
    for _ in range(3):
        state, _ = trainer.step(state)
    shares = np.bincount(trainer.collect(state)[1].info["level"].ravel(), minlength=8) / 256
    assert shares.argmax() == 3 and 0.2 < shares[3] < 0.4 and shares.min() > 0


def test_a_groups_baseline_takes_away_what_its_start_pays():
    config = jaxpg.Config(
        num_envs=32, rollout_length=2, normalize_reward=False, algo_options={"episodes_per_start": 4}
    )
    trainer = jaxpg.make_trainer(config, Levels(), algorithm=GROUPS["GroupBaseline"])
    state, rollout, _ = trainer.collect(trainer.init(jax.random.key(0)))
    batch, levels = trainer.estimate(state, rollout)[1], rollout.obs[0].argmax(-1).reshape(8, 4)
    assert (levels == levels[:, :1]).all() and len(np.unique(levels)) > 2
    paid = rollout.action[0].reshape(8, 4) * (levels != 3)
    np.testing.assert_allclose(
        batch.advantage[0].reshape(8, 4), paid - (paid.sum(1, keepdims=True) - paid) / 3, atol=1e-5
    )
    assert batch.rollout.used.sum() == 32
