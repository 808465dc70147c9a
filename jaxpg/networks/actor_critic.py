"""The built-in network: an encoder, dense layers and an optional memory cell under each head."""

import functools
import math
from collections.abc import Iterable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.backends.tuning import Tuning
from jaxpg.errors import InputError, unknown
from jaxpg.networks.base import Head, Network, NetworkOutput, heads_by_torso
from jaxpg.networks.layers import KERNEL, Convolution, Dense, activate, as_features, with_batch_last
from jaxpg.networks.memory import CELLS, stacked
from jaxpg.networks.settings import NetworkSettings
from jaxpg.networks.spread import SPREAD_LAYER, bounded_log_std, raw_for
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import Field, ObservationSpec, entries
from jaxpg.types import Carry, Observation, Params


class Torso(nn.Module):
    """From entries `[T, B, ...]` to features `[T · B, width]`. Memory sits after the first dense layer."""

    settings: NetworkSettings
    sizes: tuple[int, ...]
    images: tuple[str, ...]
    """The entries to convolve."""
    cpu_products: bool

    @nn.compact
    def __call__(self, carry: Carry, obs: dict[str, Array], episode_start: Array) -> tuple[Carry, Array]:
        settings = self.settings
        hidden = jnp.concatenate(
            [self._encode(index, obs[name], name in self.images) for index, name in enumerate(sorted(obs))],
            -1,
        )
        dense = functools.partial(Dense, dtype=settings.layer_dtype, cpu_products=self.cpu_products)
        only_images = set(obs) <= set(self.images)
        layers = [
            dense(size, batch_last=only_images and i == 0, name=f"dense_{i}")
            for i, size in enumerate(self.sizes)
        ]
        for layer in layers[:1]:
            hidden = self._activate(layer(hidden))
        if settings.memory != "none":
            names = ["memory", *(f"memory_{depth}" for depth in range(1, settings.memory_layers))]
            cells = [
                CELLS[settings.memory][0](settings.memory_size, self.cpu_products, name=name)
                for name in names
            ]
            carry, remembered = stacked(cells, carry, hidden.reshape(*episode_start.shape, -1), episode_start)
            hidden = jnp.concatenate([hidden, lax.collapse(remembered, 0, 2)], -1)
        for layer in layers[1:]:
            hidden = self._activate(layer(hidden))
        return carry, hidden

    def _encode(self, index: int, entry: Array, is_image: bool) -> Array:
        return (self._convolve(index, entry) if is_image else entry).reshape(math.prod(entry.shape[:2]), -1)

    def _convolve(self, index: int, entry: Array) -> Array:
        settings, count = self.settings, len(self.settings.conv_channels)
        images = jnp.moveaxis(entry, 2, 4) if settings.channels_first and entry.ndim > 4 else entry
        images = images.reshape(-1, *images.shape[2:4], math.prod(images.shape[4:]))
        exporting = jax.export.is_symbolic_dim(images.shape[0])  # other runtimes want the plain form
        batch_last = self.cpu_products and not exporting
        images = with_batch_last(images) if batch_last else images
        layers = (
            settings.conv_channels,
            settings.conv_kernels or [None] * count,
            settings.conv_strides or [None] * count,
        )
        for depth, (channels, side, stride) in enumerate(zip(*layers, strict=True)):
            name = f"conv_{index}_{depth}"
            convolve = Convolution(channels, settings.layer_dtype, batch_last, side, stride, name=name)
            images = self._activate(convolve(images), feature_axis=2 if batch_last else -1)
        return as_features(images) if batch_last else images

    def _activate(self, hidden: Array, feature_axis: int = -1) -> Array:
        if self.settings.layer_norm:
            hidden = nn.LayerNorm(
                dtype=self.settings.layer_dtype,
                use_fast_variance=False,  # one pass cancels badly over a few nearly equal channels
                reduction_axes=feature_axis,
                feature_axes=feature_axis,
            )(hidden)
        return activate(self.settings.activation, hidden, self.cpu_products)


class ActorCritic(nn.Module):
    """Linear heads on the actor's torso and the critic's, or all on one that they share."""

    settings: NetworkSettings
    heads: tuple[tuple[str, Head], ...]
    images: tuple[str, ...]
    continuous_size: int
    cpu_products: bool

    @nn.compact
    def __call__(self, carry: Carry, obs: Observation, episode_start: Array) -> tuple[Carry, NetworkOutput]:
        settings, heads, everything = self.settings, dict(self.heads), entries(obs)
        seen = {name: everything[name] for name in actor_entries(everything, settings.critic_keys)}
        carry, features, outputs = dict(carry), {}, {}
        for torso, names in heads_by_torso(heads, settings.shared_torso).items():
            carry[torso], features[torso] = Torso(
                settings, sizes_of(settings, torso), self.images, self.cpu_products, name=torso
            )(carry[torso], seen if torso == "actor" else everything, episode_start)
            for name in names:
                layer = Dense(
                    heads[name].size, heads[name].gain, cpu_products=self.cpu_products, name=f"{name}_head"
                )
                outputs[name] = layer(features[torso])
        log_std = self._log_std(features["actor"]) if self.continuous_size else None
        return carry, as_network_output(outputs, log_std, episode_start.shape)

    def _log_std(self, features: Array) -> Array:
        size, initial = self.continuous_size, self.settings.initial_std
        if not self.settings.state_dependent_std:
            return self.param("log_std", nn.initializers.constant(math.log(initial)), (size,), jnp.float32)
        # Weights of zero start every observation at the same spread.
        layer = Dense(
            size, 0.0, cpu_products=self.cpu_products, first_bias=raw_for(initial), name=SPREAD_LAYER
        )
        return bounded_log_std(layer(features))


def sizes_of(settings: NetworkSettings, torso: str) -> tuple[int, ...]:
    """The widths of the dense layers of the "actor" or the "critic"."""
    own = settings.critic_hidden_sizes if torso == "critic" else None
    return settings.hidden_sizes if own is None else own


def as_network_output(rows: dict[str, Array], log_std: Array | None, batch: tuple[int, ...]) -> NetworkOutput:
    """Each head's `[T · B, size]`, the first head first, as the `(policy, value, others)` of a `Network`.

    `log_std` is `[size]`, or `[T · B, size]` where it depends on the observation.
    """
    if log_std is not None and log_std.ndim > 1:
        log_std = log_std.reshape(*batch, -1)
    others = {name: output.reshape(*batch, -1) for name, output in rows.items()}
    policy = others.pop(next(iter(others)))
    value = others.pop("value")[..., 0] if "value" in others else jnp.zeros(batch, jnp.float32)
    return (policy if log_std is None else (policy, log_std)), value, others


def actor_entries(names: Iterable[str], critic_keys: tuple[str, ...]) -> list[str]:
    """The entries that the actor sees. A critic's key also covers what is nested under it."""
    return [name for name in names if not any(f"{name}.".startswith(f"{key}.") for key in critic_keys)]


def actor_critic(
    settings: NetworkSettings,
    obs_spec: ObservationSpec,
    action_space: ActionSpace,
    tuning: Tuning,
    heads: Mapping[str, Head],
) -> Network:
    """The network that `settings` describe."""
    _check_images(settings, obs_spec)
    continuous = action_space.continuous_size
    if continuous and settings.state_dependent_std:
        raw_for(settings.initial_std)  # refuses one that is out of range now, and not while tracing
    module = ActorCritic(
        settings, tuple(heads.items()), image_entries(settings, obs_spec), continuous, tuning.cpu_products
    )
    torsos = tuple(heads_by_torso(heads, settings.shared_torso))

    def initial_carry(batch_size: int) -> Carry:
        if settings.memory == "none":
            return ()
        width = settings.memory_layers * settings.memory_size * CELLS[settings.memory][1]
        return {torso: jnp.zeros((batch_size, width), jnp.float32) for torso in torsos}

    def init(key: Array, obs: Observation) -> Params:
        carry = initial_carry(1) or dict.fromkeys(torsos)
        return module.init(key, carry, obs, jnp.ones((1, 1), bool))["params"]

    def apply(
        params: Params, carry: Carry, obs: Observation, episode_start: Array
    ) -> tuple[Carry, NetworkOutput]:
        result: tuple[Carry, NetworkOutput] = module.apply(  # type: ignore[assignment]
            {"params": params}, carry or dict.fromkeys(torsos), obs, episode_start
        )
        return (result[0] if carry else ()), result[1]

    return Network(init, initial_carry, apply)


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image is more likely channels × height × width, as in PyTorch and in stacks of frames."""
    return len(shape) >= 3 and (2 * shape[0] <= min(shape[1:3]) or shape[0] < shape[1] == shape[2])


def image_entries(settings: NetworkSettings, obs_spec: ObservationSpec) -> tuple[str, ...]:
    """The entries that the encoder convolves."""

    def shape(field: Field) -> tuple[int, ...]:
        # One-hot labels have one more axis, but a stack of them over time is no picture.
        is_one_hot = field.categories and settings.frame_stack == 1
        return (*field.shape, field.categories) if is_one_hot else field.shape

    fields = entries(obs_spec) if settings.encoder == "cnn" else {}
    return tuple(name for name, field in fields.items() if _is_image(shape(field), settings))


def _is_image(shape: tuple[int, ...], settings: NetworkSettings) -> bool:
    sides = shape[1:3] if settings.channels_first and len(shape) > 2 else shape[:2]
    return len(sides) == 2 and min(sides) >= KERNEL


def check_critic_keys(settings: NetworkSettings, obs_spec: ObservationSpec) -> None:
    fields = entries(obs_spec)
    if settings.critic_keys and not isinstance(obs_spec, dict):
        raise InputError("critic_keys needs dictionary observations, and this environment gives one array")
    for key in settings.critic_keys:
        if len(actor_entries(fields, (key,))) == len(fields):
            raise unknown("observation entry in critic_keys:", key, fields)
    if not actor_entries(fields, settings.critic_keys):
        raise InputError("critic_keys leaves the actor nothing to see")


def _check_images(settings: NetworkSettings, obs_spec: ObservationSpec) -> None:
    fields = entries(obs_spec)
    if settings.encoder == "cnn" and not any(_is_image(field.shape, settings) for field in fields.values()):
        shapes = ", ".join(str(field.shape) for field in fields.values())
        raise InputError(
            f"encoder cnn needs an image, height × width × channels; the observation is {shapes}"
        )
