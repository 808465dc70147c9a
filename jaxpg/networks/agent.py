"""The one path from raw observations to a distribution over actions and a value."""

import contextlib
import dataclasses
import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxpg.backends.selection import tuning_for
from jaxpg.backends.tuning import Tuning
from jaxpg.errors import InputError
from jaxpg.math.distributions import Distribution, mask_logits
from jaxpg.math.moments import Moments
from jaxpg.math.trees import at
from jaxpg.networks.actor_critic import actor_critic, check_critic_keys
from jaxpg.networks.base import (
    Arrangement,
    Head,
    Network,
    Outputs,
    actor_critic_heads,
    check_heads,
    heads_by_torso,
)
from jaxpg.networks.custom import NetworkSource, as_network, with_private_critic
from jaxpg.networks.joint import CarriedBiases, JointActorCritic, gains_from_joining
from jaxpg.networks.settings import NetworkSettings
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import MASK_KEY, Field, ObservationSpec, entries, is_mask
from jaxpg.types import Action, Carry, Observation, Params, PyTree

ObsMoments: TypeAlias = dict[str, Moments]
"""The moments of each observation entry that is normalised; empty when none is."""

OBS_CLIP = 10.0


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """A network with what surrounds it. It holds no weights."""

    settings: NetworkSettings
    network: Network
    obs_spec: ObservationSpec
    action_space: ActionSpace
    heads: dict[str, Head]
    true_float32: bool = False
    """Whether an accelerator may not round the inputs of the network's products."""
    joint: JointActorCritic | None = None
    carried_biases: CarriedBiases = dataclasses.field(default_factory=CarriedBiases)

    def through(self, form: Arrangement, params: Params) -> tuple["Agent", Params]:
        """This agent and its parameters, with the built-in network in another `form`."""
        network = self.network._replace(apply=form.apply)
        return dataclasses.replace(self, network=network, joint=None), form.join(params)

    @property
    def squashes(self) -> bool:
        return self.settings.action_bounds == "tanh"

    @functools.cached_property
    def recurrent(self) -> bool:
        return bool(jax.tree.leaves(jax.eval_shape(lambda: self.network.initial_carry(1))))

    def init(self, key: Array) -> Params:
        return self.network.init(key, self.features({}, self.example_obs()))

    def policy_parameters(self) -> np.ndarray:
        """Which entries of the flattened parameters the policy reads, as opposed to the critic alone."""

        def policy(params: Params) -> Distribution:
            carry = self.network.initial_carry(1)
            return self.outputs(params, {}, carry, self.example_obs(), jnp.zeros((1, 1), bool))[1].policy

        program = jax.make_jaxpr(policy)(jax.eval_shape(self.init, jax.random.key(0)))
        _, read = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals))
        return np.repeat(read, [leaf.size for leaf in program.in_avals])

    def empty_moments(self) -> ObsMoments:
        """Labels and masks are never normalised."""
        return {
            name: Moments.empty(field.shape)
            for name, field in entries(self.obs_spec).items()
            if self.settings.normalize_obs
            and not field.categories
            and not is_mask(name)
            and not self.scales(name)
        }

    def scales(self, name: str) -> bool:
        """Whether that entry is divided by 255, in place of being normalised."""
        field = entries(self.obs_spec)[name]
        is_bytes = field.dtype == "uint8" and not field.categories and not is_mask(name)
        return self.settings.scale_bytes and is_bytes

    def features(self, moments: ObsMoments, obs: Observation) -> Observation:
        """What the network sees."""
        fields = entries(self.obs_spec)
        seen = {
            name: _feature(fields[name], moments.get(name), raw, self.scales(name))
            for name, raw in entries(obs).items()
        }
        return seen if isinstance(obs, dict) else seen["obs"]

    def outputs(
        self, params: Params, moments: ObsMoments, carry: Carry, obs: Observation, episode_start: Array
    ) -> tuple[Carry, Outputs]:
        """For raw `obs[T, B]`. XLA drops whichever outputs the caller does not use."""
        features = self.features(moments, obs)
        with jax.default_matmul_precision("highest") if self.true_float32 else contextlib.nullcontext():
            carry, (output, value, *others) = self.network.apply(params, carry, features, episode_start)
        heads: dict[str, Array] = dict(*others)
        self._check_outputs(output, heads, episode_start.shape)
        space, batch = self.action_space, episode_start.shape
        first, log_std = output if isinstance(output, tuple) else (output, 0.0)
        first, log_std = jnp.asarray(first, jnp.float32), jnp.asarray(log_std, jnp.float32)
        if (legal := space.legal(obs, batch)) is not None:
            first = mask_logits(first, legal)
        if (name := next(iter(self.heads))) != "policy":
            heads[name] = first
        policy = space.distribution(
            first, jnp.broadcast_to(log_std, (*batch, space.continuous_size)), self.squashes
        )
        value = jnp.zeros(batch, jnp.float32) if value is None else jnp.float32(value).reshape(batch)
        return carry, Outputs(policy, value, heads)

    def step_outputs(
        self, params: Params, moments: ObsMoments, carry: Carry, obs: Observation, episode_start: Array
    ) -> tuple[Carry, Outputs]:
        """`outputs` for one step, `obs[B]`."""
        obs, episode_start = at((obs, episode_start), None)
        carry, outputs = self.outputs(params, moments, carry, obs, episode_start)
        return carry, at(outputs, 0)

    def environment_action(self, sample: Action) -> Action:
        return self.action_space.to_environment(sample, self.squashes)

    def example_obs(self) -> Observation:
        return jax.tree.map(lambda field: jnp.zeros((1, 1, *field.shape), field.dtype), self.obs_spec)

    def _check_outputs(self, output: PyTree, others: dict[str, Array], batch: tuple[int, ...]) -> None:
        size, means = self.action_space.policy_size, self.action_space.continuous_size
        first = output[0] if isinstance(output, tuple) else output
        if isinstance(output, tuple) != bool(means) or jnp.shape(first) != (*batch, size):
            wanted = f"(mean, log_std), with {size} means" if means else f"{size} logits"
            if 0 < means < size:
                wanted = f"(outputs, log_std), with {size} logits and means, and {means} log_std"
            raise InputError(f"the network must give {wanted} for each observation")
        for name, head in list(self.heads.items())[1:]:
            if name != "value" and getattr(others.get(name), "shape", None) != (*batch, head.size):
                raise InputError(
                    f"the algorithm has a head {name} of size {head.size}, so the network must give "
                    f"(policy, value, {{'{name}': ...}})"
                )


def make_agent(
    settings: NetworkSettings,
    obs_spec: ObservationSpec,
    action_space: ActionSpace,
    network: NetworkSource | None = None,
    tuning: Tuning | None = None,
    heads: dict[str, Head] | None = None,
    minibatch_size: float = math.inf,
) -> Agent:
    """The agent that `settings` describe, with the algorithm's `heads`."""
    if any(map(is_mask, settings.critic_keys)):
        raise InputError(f"critic_keys cannot hide {MASK_KEY} from the actor")
    if network is not None and settings.memory != "none":
        raise InputError("memory shapes the built-in network; with your own, build it into the network")
    check_critic_keys(settings, obs_spec)
    if fault := action_space.mask_fault({name: field.shape for name, field in entries(obs_spec).items()}):
        raise InputError(fault)
    tuning = tuning or tuning_for(settings.backend)
    heads = actor_critic_heads(action_space.policy_size) if heads is None else dict(heads)
    check_heads(heads, action_space.policy_size)
    if network is None:
        built = actor_critic(settings, obs_spec, action_space, tuning, heads)
    elif settings.critic_keys:
        of_actor = heads_by_torso(heads, shared=False)["actor"]
        built = with_private_critic(as_network(network), settings.critic_keys, of_actor)
    else:
        built = as_network(network)
    agent = Agent(settings, built, obs_spec, action_space, heads, settings.precision == "highest")
    if settings.conv_kernels:  # one that is too large is refused now, and not while compiling
        jax.eval_shape(agent.init, jax.random.key(0))
    if network is not None or not tuning.few_launches or tuning.kernels:
        return agent
    joins = gains_from_joining(settings, heads, minibatch_size)
    joint = JointActorCritic(settings, heads, obs_spec, action_space) if joins else None
    return dataclasses.replace(agent, joint=joint, carried_biases=CarriedBiases.of(settings, heads, joins))


def _feature(field: Field, moments: Moments | None, raw: Array, scaled: bool) -> Array:
    if field.categories:
        return field.one_hot(raw)
    feature = raw.astype(jnp.float32) * (1 / 255) if scaled else raw.astype(jnp.float32)
    if moments is None:
        return feature
    # What has never varied has no scale, and the network has learned nothing about it.
    scale = jnp.where(moments.var == 0, 0, 1 / moments.spread())
    return jnp.clip((feature - moments.mean) * scale, -OBS_CLIP, OBS_CLIP)
