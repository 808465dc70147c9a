"""A game's pool of past policies: the last `opponent_pool` snapshots, taken every `opponent_every` steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.config.settings import Config
from jaxpg.math.trees import at
from jaxpg.networks.agent import ObsMoments
from jaxpg.types import Params


class Pool(NamedTuple):
    """The weights have a first axis of places, which are filled in turn."""

    params: Params
    obs_moments: ObsMoments
    snapshots: Array
    """How many have been taken."""

    @classmethod
    def empty(cls, size: int, params: Params, obs_moments: ObsMoments) -> "Pool":
        params, obs_moments = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), (params, obs_moments)
        )
        return cls(params, obs_moments, jnp.int32(0))

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.params)[0])

    @property
    def filled(self) -> Array:
        return jnp.clip(self.snapshots, 1, self.size)

    def refreshed(self, config: Config, iteration: Array, params: Params, obs_moments: ObsMoments) -> "Pool":
        """With these weights in place of the oldest, if a snapshot is due as `iteration` begins."""
        period = min(max(config.opponent_every // config.batch_size, 1), 2**31 - 1)
        due, place = iteration % period == 0, self.snapshots % self.size
        params, obs_moments = jax.tree.map(
            lambda kept, new: kept.at[place].set(jnp.where(due, new, kept[place])),
            (self.params, self.obs_moments),
            (params, obs_moments),
        )
        return Pool(params, obs_moments, self.snapshots + due)

    def draw(self, key: Array) -> tuple[Params, ObsMoments]:
        place = jax.random.randint(key, (), 0, self.filled)
        return at((self.params, self.obs_moments), place)
