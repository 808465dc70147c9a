"""Tasks whose returns are known from their parameters."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import jaxpg

TINY = jaxpg.Config(
    env="tests.evaluating.plants:Wage",
    total_steps=128,
    num_envs=4,
    rollout_length=8,
    minibatches=1,
    epochs=1,
    hidden_sizes=[8],
    log_every=32,
    eval_every=64,
    periodic_episodes=8,
    eval_episodes=16,
    devices=1,
)


class Wage(jaxpg.Environment):
    """Each of 4 steps pays `pay` + `tip` + the episode's luck, and `bonus` for action 1."""

    action_space, time_limit = jaxpg.Discrete(2), 4
    params = {"pay": 1.0, "tip": 0.0, "bonus": 0.0, "luck": 0.0, "level": 0, "width": 1}

    def __init__(self, fee=0.0):
        self.fee = fee

    def reset(self, key, varied):
        state = jax.random.uniform(key), jnp.int32(0)
        return self.observe(state), state

    def step(self, key, state, action, varied):
        params, state = self.params | varied, (state[0], state[1] + 1)
        pay = jnp.full(params["width"], params["pay"]).sum() + params["tip"] - self.fee
        reward = pay + params["bonus"] * action + params["luck"] * state[0]
        info = {"cost": action * 2.0, "t": state[1], "odd": params["level"] % 2, "pair": jnp.ones(2)}
        return jaxpg.Transition(self.observe(state), state, reward, False, info=info | {"tip": params["tip"]})

    def observe(self, state):
        return {"own": {"luck": state[0]}, "t": jnp.float32(state[1])}


class Salary(Wage):
    params = Wage.params | {"pay": 100.0}


class Uneven(jaxpg.Environment):
    """A walk that pays its action, and ends after 1 to 9 steps or at the limit of 7."""

    action_space, time_limit = jaxpg.Box.between(2.0, 6.0, (1,)), 7

    def reset(self, key, varied):
        length = jax.random.randint(key, (), 1, 10)
        return jnp.float32(jnp.array([0, length])), (jnp.int32(0), length)

    def step(self, key, state, action, varied):
        t, length = state[0] + 1, state[1]
        obs, info = jnp.float32(jnp.array([t, length])), {"spent": action[0], "t": t}
        return jaxpg.Transition(obs, (t, length), action[0], t == length, info=info)

    def render(self, state):
        return np.zeros((4, 4, 3), np.uint8)


class HostUneven(gymnasium.Env):
    """`Uneven` in Python, with a `rate` of pay."""

    action_space = gymnasium.spaces.Box(2.0, 6.0, (1,))
    observation_space = gymnasium.spaces.Box(0.0, 9.0, (2,))

    def __init__(self, rate=1.0):
        self.rate = rate

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, int(self.np_random.integers(1, 10))
        return np.float32([0, self.length]), {}

    def step(self, action):
        self.t += 1
        obs, info = np.float32([self.t, self.length]), {"spent": action[0], "t": self.t}
        return obs, self.rate * action[0], self.t == self.length, self.t == 7, info


def always_one(obs):
    return 1
