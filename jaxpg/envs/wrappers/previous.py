"""The previous action and reward as further entries of the observation. At an episode's start they are 0."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import Wrapper, wrapper_in
from jaxpg.errors import InputError
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import ObservationSpec, entries, flat_names
from jaxpg.types import Action, EnvState, PyTree, Tree

ACTION, REWARD = "previous_action", "previous_reward"


@dataclasses.dataclass(frozen=True)
class Previous:
    """Which of the two, by `names`, join observations of `spec`. Training and a `Policy` both go by it."""

    names: tuple[str, ...]
    spec: ObservationSpec

    def of_step(self, space: ActionSpace, action: Action, reward: ArrayLike) -> dict[str, ArrayLike]:
        """The entries that follow an environment's `action` and its `reward`."""
        return {name: space.features(action) if name == ACTION else reward for name in self.names}

    def at_start(self, space: ActionSpace, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
        shapes = {ACTION: (*batch, space.policy_size), REWARD: batch}
        return {name: np.zeros(shapes[name], np.float32) for name in self.names}

    def removed(self, obs: Mapping[str, Tree]) -> Tree | dict[str, Tree]:
        """The environment's own observation, or as much of it as `obs` has."""
        own = {name: entry for name, entry in obs.items() if name not in self.names}
        return own if isinstance(self.spec, dict) else own["obs"]


class WithPrevious(Wrapper):
    """The state is `inner`'s own."""

    def __init__(self, inner: Environment, names: tuple[str, ...]) -> None:
        super().__init__(inner)
        self.previous = Previous(names, VectorEnv(inner, {}).obs_spec)
        for name in entries(self.previous.spec).keys() & names:
            raise InputError(f"the observation has an entry {name} already; leave that setting off")
        self.obs_categories = {name or "obs": count for name, count in inner.obs_categories.items()}
        self.obs_starts = {name or "obs": starts for name, starts in inner.obs_starts.items()}

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self.inner.reset(key, varied)
        return entries(flat_names(obs)) | self.previous.at_start(self.action_space, self.agent_axis), state

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state, action, varied)
        reward = jnp.asarray(moved.reward, jnp.float32).reshape(self.reward_shape)
        added = self.previous.of_step(self.action_space, action, reward)
        return moved._replace(obs=entries(flat_names(moved.obs)) | added)


def previous_of(vector: VectorEnv) -> Previous | None:
    """What the task adds to its observations; None if nothing."""
    env = wrapper_in(vector.env, WithPrevious)
    return None if env is None else env.previous
