"""Small Brax and Playground classes, as a user would write them. Importing this needs both suites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from brax import envs
from brax.io import mjcf
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground import MjxEnv, State
from mujoco_playground._src import mjx_env

DT = 0.01
PUCK = f"""
<mujoco>
  <option timestep="{DT}"/>
  <custom><numeric name="spring_mass_scale" data="0"/></custom>
  <worldbody>
    <light pos="0 0 3" dir="0 0 -1" directional="true"/>
    <geom type="plane" size="1 1 1" rgba="0 0 1 1" contype="0" conaffinity="0"/>
    <camera name="post" pos="0 -2 0.3" xyaxes="1 0 0 0 0 1"/>
    <body pos="0 0 0.3">
      <joint name="x" type="slide" axis="1 0 0"/>
      <geom size="0.1" mass="1" rgba="1 0 0 1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
"""
"""A red ball of one kilogram on an endless rail: a force of 1 gives it a speed of DT / mass in a step."""


class Tally(envs.Env):
    """No physics. It adds up its actions, and is done while the sum lies between 2.5 and 3.5."""

    observation_size, action_size, backend = 1, 1, "none"

    def __init__(self, bonus=1.0):
        self.bonus = bonus

    def reset(self, rng):
        zero = jnp.float32(0)
        metrics = {"reward_sum": zero, "reward_bonus": zero}
        return envs.State(zero, {"state": jnp.zeros(1)}, zero, zero, metrics, {"rng": rng})

    def step(self, state, action):
        total = state.pipeline_state + action[0]
        state.metrics.update(reward_sum=total, reward_bonus=jnp.float32(self.bonus))
        done = jnp.float32(abs(total - 3) < 0.5)
        return state.replace(
            pipeline_state=total, obs={"state": total[None]}, reward=total + self.bonus, done=done
        )


class BraxPuck(envs.PipelineEnv):
    def __init__(self, backend="generalized", flattening=0):
        super().__init__(mjcf.loads(PUCK).replace(spring_mass_scale=flattening), backend)

    def reset(self, rng):
        physics = self.pipeline_init(jnp.zeros(1), jnp.zeros(1))
        return envs.State(physics, physics.qd, jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        physics = self.pipeline_step(state.pipeline_state, action)
        return state.replace(pipeline_state=physics, obs=physics.qd, reward=physics.qd[0])


class Doubled(envs.Wrapper):
    def step(self, state, action):
        return self.env.step(state, 2 * action)


_CONFIG = config_dict.create(
    ctrl_dt=DT, sim_dt=DT, episode_length=6, action_repeat=1, impl="warp", speed=0.0, blows_up_at=1e9
)


class Data(NamedTuple):
    """The little of `mjx.Data` that a puck needs, which compiles many times faster."""

    time: jax.Array
    qpos: jax.Array
    qvel: jax.Array


class Puck(MjxEnv):
    """It starts at `speed`, and its state turns to NaN once the time passes `blows_up_at`."""

    xml_path, action_size = "", 1

    def __init__(self, config=_CONFIG, config_overrides=None):
        super().__init__(config, config_overrides)
        self._mj_model = mujoco.MjModel.from_xml_string(PUCK)
        self._model = mjx.put_model(self._mj_model, impl=self._config.impl)

    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._model)

    def reset(self, rng):
        data = Data(jnp.float32(0), jnp.zeros(1), jnp.full(1, self._config.speed, jnp.float32))
        zero = jnp.float32(0)
        return State(data, self._obs(data), zero, zero, {"reward/speed": zero, "reward/alive": zero}, {})

    def step(self, state, action):
        force = jnp.where(state.data.time > self._config.blows_up_at, jnp.nan, action)
        qvel = state.data.qvel + DT * force / self.mjx_model.body_mass[1]
        data = Data(state.data.time + DT, state.data.qpos + DT * qvel, qvel)
        state.metrics.update({"reward/speed": data.qvel[0], "reward/alive": jnp.float32(1)})
        done = jnp.float32(jnp.isnan(data.qvel).any())
        return state.replace(data=data, obs=self._obs(data), reward=data.qvel[0] + 1, done=done)

    def _obs(self, data):
        return {"state": data.qvel, "privileged_state": self.mjx_model.body_mass[1:]}

    def domain_randomize(self, model, rng):
        # The randomisers of Playground's hands load their task too, to look up an index.
        ball = Puck(_CONFIG.copy_and_resolve_references(), {"impl": "jax"}).mj_model.nbody - 1

        @jax.vmap
        def masses(rng):
            return model.body_mass.at[ball].set(jax.random.uniform(rng, minval=2, maxval=3))

        in_axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": masses(rng)}), in_axes


SLED = f"""
<mujoco>
  <option timestep="{DT}"><flag eulerdamp="disable"/></option>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.1">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 0 1"/>
      <geom size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="20"/></actuator>
</mujoco>
"""
"""A ball that cannot roll. On the floor it has one contact, which is four constraints."""

_SLED_CONFIG = config_dict.create(
    ctrl_dt=2 * DT, sim_dt=DT, episode_length=12, impl="warp", naconmax=4, njmax=4, height=0.0
)


class Sled(MjxEnv):
    """It starts at `height` and at a random speed, and is done once it has slid 0.1 from the start."""

    xml_path, action_size = "", 1

    def __init__(self, config=_SLED_CONFIG, config_overrides=None):
        super().__init__(config, config_overrides)
        self._mj_model = mujoco.MjModel.from_xml_string(SLED)
        self._model = mjx.put_model(self._mj_model, impl=self._config.impl)

    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._model)

    def reset(self, rng):
        data = mjx_env.make_data(
            self.mj_model,
            qpos=jnp.array([0, self._config.height - 1e-3]),
            qvel=jnp.array([jax.random.uniform(rng, minval=1, maxval=3), 0]),
            impl=self._config.impl,
            naconmax=self._config.naconmax,
            njmax=self._config.njmax,
        )
        return self._state(mjx.forward(self.mjx_model, data))

    def step(self, state, action):
        return self._state(mjx_env.step(self.mjx_model, state.data, action, self.n_substeps))

    def _state(self, data):
        obs = jnp.concatenate([data.qpos, data.qvel])
        return State(data, obs, data.qvel[0], jnp.float32(abs(data.qpos[0]) > 0.1), {}, {})

    def domain_randomize(self, model, rng, field="body_mass", row=1):
        values = getattr(model, field)
        drawn = jax.vmap(lambda key: values.at[row].add(jax.random.uniform(key)))(rng)
        in_axes = jax.tree.map(lambda _: None, model).tree_replace({field: 0})
        return model.tree_replace({field: drawn}), in_axes
