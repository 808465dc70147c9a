"""One action for several steps of the environment."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.envs.base import Transition, Varied
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import Wrapped, Wrapper
from jaxpg.envs.wrappers.info import info_shapes
from jaxpg.types import Action, EnvState, PyTree


class Repeated(Wrapper):
    """The rewards add up. An episode that ends on the way, or meets its time limit, goes no further.

    It takes the environment as a `VectorEnv`, whose steps have the steady dtypes that a loop needs.
    """

    def __init__(self, steady: VectorEnv, times: int) -> None:
        super().__init__(steady.env)
        self._steady, self._times = steady, times
        self.time_limit = math.ceil(steady.env.time_limit / times)
        self._info_shapes = info_shapes(steady.env) if steady.reported_names else {}
        self._summed = [name for name, summary in self.step_summaries.items() if summary == "sum"]

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self._steady.start(key, varied)
        return obs, Wrapped(state, jnp.int32(0))

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        def once(before: Transition, key: Array) -> tuple[Transition, None]:
            moved = self._steady.transition(key, before.state.inner, action, varied)
            time = before.state.own + 1
            sums = {name: before.info[name] + _or_zero(moved.info[name]) for name in self._summed}
            after = moved._replace(
                state=Wrapped(moved.state, time),
                reward=before.reward + moved.reward,
                info={**moved.info, **sums},
                truncated=moved.truncated | (time >= self.inner.time_limit),
            )
            ended = before.terminated | before.truncated
            return jax.tree.map(lambda old, new: jnp.where(ended, old, new), before, after), None

        obs, info = jax.tree.map(jnp.zeros_like, (self._steady.start_shapes.obs, self._info_shapes))
        no_reward = jnp.zeros(self.reward_shape, jnp.float32)
        first = Transition(obs, state, no_reward, jnp.array(False), jnp.array(False), info)
        return lax.scan(once, first, jax.random.split(key, self._times))[0]


def _or_zero(entry: Array) -> Array:
    """A step that gives NaN is left out of a sum, as it is in `Logged`."""
    return jnp.where(jnp.isnan(entry), 0, entry)
