"""The built-in network for a GPU: one product for the actor's and the critic's layers at each depth."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.backends.elementwise import FEW_TERMS
from jaxpg.math.trees import at
from jaxpg.networks.actor_critic import Torso, as_network_output, image_entries, sizes_of
from jaxpg.networks.base import Head, NetworkOutput, heads_by_torso
from jaxpg.networks.settings import NetworkSettings
from jaxpg.networks.spread import SPREAD_LAYER, bounded_log_std
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import ObservationSpec, entries
from jaxpg.types import Carry, Observation, Params, PyTree


class TopLayers(NamedTuple):
    """The linear layers on each torso, which one product computes side by side."""

    sizes: dict[str, dict[str, int]]
    """For each torso, the size of each of its layers, by that layer's name in the parameters."""
    heads: tuple[str, ...]

    @classmethod
    def of(
        cls, settings: NetworkSettings, heads: Mapping[str, Head], action_space: ActionSpace
    ) -> "TopLayers":
        sizes = {
            torso: {f"{name}_head": heads[name].size for name in names}
            for torso, names in heads_by_torso(heads, settings.shared_torso).items()
        }
        if action_space.continuous_size and settings.state_dependent_std:
            sizes["actor"][SPREAD_LAYER] = action_space.continuous_size
        return cls(sizes, tuple(heads))

    def outputs(
        self, columns: Mapping[str, Array], log_std: Array | None, batch: tuple[int, ...]
    ) -> NetworkOutput:
        """What a `Network` gives, from each torso's `columns[T · B, ...]`, which may have more at the end."""
        by_layer = {}
        for torso, sizes in self.sizes.items():
            start = 0
            for layer, size in sizes.items():
                by_layer[layer] = columns[torso][:, start : (start := start + size)]
        log_std = bounded_log_std(by_layer[SPREAD_LAYER]) if SPREAD_LAYER in by_layer else log_std
        return as_network_output({name: by_layer[f"{name}_head"] for name in self.heads}, log_std, batch)


class JointParams(NamedTuple):
    """Where there are two torsos, each array has the actor's and the critic's stacked."""

    torso: Params
    head: Params
    """One `kernel` and `bias` for a torso's heads side by side, padded with zeros to the wider torso's."""
    log_std: Array | None
    """None too where the spread depends on the observation: its layer is then beside the actor's heads."""


class JointActorCritic:
    """`apply` gives what `ActorCritic` gives, from the parameters as `join` arranges them."""

    def __init__(
        self,
        settings: NetworkSettings,
        heads: Mapping[str, Head],
        obs_spec: ObservationSpec,
        action_space: ActionSpace,
    ) -> None:
        self._torso = Torso(
            settings, settings.hidden_sizes, image_entries(settings, obs_spec), cpu_products=False
        )
        self._tops = TopLayers.of(settings, heads, action_space)
        self._layers = self._tops.sizes

    def join(self, params: Params) -> JointParams:
        width = max(sum(sizes.values()) for sizes in self._layers.values())

        def side_by_side(*arrays: Array) -> Array:
            joined = jnp.concatenate(arrays, -1)
            return jnp.pad(joined, [(0, 0)] * (joined.ndim - 1) + [(0, width - joined.shape[-1])])

        heads = {
            torso: jax.tree.map(side_by_side, *(params[layer] for layer in layers))
            for torso, layers in self._layers.items()
        }
        return JointParams(self._stack(params), self._stack(heads), params.get("log_std"))

    def apply(
        self, params: JointParams, carry: Carry, obs: Observation, episode_start: Array
    ) -> tuple[Carry, NetworkOutput]:
        def torso_and_head(
            torso: Params, head: Params, memory: Carry, obs: Observation
        ) -> tuple[Carry, Array]:
            memory, features = self._torso.apply({"params": torso}, memory, entries(obs), episode_start)
            return memory, features @ head["kernel"] + head["bias"]

        memory = self._stack(carry) if carry else None
        if len(self._layers) == 1:
            memories, columns = at(torso_and_head(params.torso, params.head, memory, obs), None)
        else:
            # A narrow observation is stacked too, or the first layer's result would need transposing.
            narrow = sum(leaf[0, 0].size for leaf in jax.tree.leaves(obs)) <= FEW_TERMS
            obs = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (2, *leaf.shape)), obs) if narrow else obs
            both = jax.vmap(torso_and_head, (0, 0, 0, 0 if narrow else None))
            memories, columns = both(params.torso, params.head, memory, obs)
        carry = dict(zip(self._layers, memories, strict=True)) if carry else ()
        by_torso = {torso: columns[index] for index, torso in enumerate(self._layers)}
        return carry, self._tops.outputs(by_torso, params.log_std, episode_start.shape)

    def _stack(self, by_torso: Mapping[str, PyTree]) -> PyTree:
        trees = [by_torso.get(name, {}) for name in self._layers]
        return trees[0] if len(trees) == 1 else jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


class CarriedBiases(NamedTuple):
    """The biases that a loop of gradient steps carries beside the parameters that they are copies of.

    XLA does a layer's bias and activation inside its product only if the bias is an input of the loop.
    """

    layers: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each layer's name, with the torsos that are deep enough to have it."""
    stacked: bool = False

    @classmethod
    def of(cls, settings: NetworkSettings, heads: Mapping[str, Head], joint: bool) -> "CarriedBiases":
        """The first layer is left out: with few inputs it is no product."""
        depths = {
            torso: len(sizes_of(settings, torso)) for torso in heads_by_torso(heads, settings.shared_torso)
        }
        layers = tuple(
            (f"dense_{depth}", tuple(torso for torso in depths if depth < depths[torso]))
            for depth in range(1, max(depths.values()))
        )
        return cls(layers, stacked=joint and len(depths) > 1)

    def found_in(self, params: Params) -> "CarriedBiases":
        """None of them, if `params` are those of another network."""
        paths = {
            jax.tree_util.keystr(path, simple=True, separator=".")
            for path, _ in jax.tree.leaves_with_path(params)
        }
        ours = {f"{torso}.{layer}.bias" for layer, torsos in self.layers for torso in torsos}
        return self if isinstance(params, dict) and ours <= paths else CarriedBiases()

    def take(self, params: Params) -> list[PyTree]:
        by_layer = [[params[torso][layer]["bias"] for torso in torsos] for layer, torsos in self.layers]
        return [jnp.stack(biases) if self.stacked else biases for biases in by_layer]

    def put(self, params: Params, carried: list[PyTree]) -> Params:
        params = jax.tree.map(lambda leaf: leaf, params)  # a copy to write in
        for (layer, torsos), biases in zip(self.layers, carried, strict=True):
            for index, torso in enumerate(torsos):
                params[torso][layer]["bias"] = biases[index]
        return params


def gains_from_joining(settings: NetworkSettings, heads: Mapping[str, Head], samples: float) -> bool:
    """Whether the torsos are alike, and copying their weights into a stack costs little beside using them."""
    cheap = settings.shared_torso or samples > 2 * max(settings.hidden_sizes, default=0)
    shapes = {sizes_of(settings, torso) for torso in heads_by_torso(heads, settings.shared_torso)}
    return len(heads) > 1 and len(shapes) == 1 and not settings.critic_keys and cheap
