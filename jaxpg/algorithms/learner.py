"""The protocol of every algorithm: its first state, how it acts, and how it updates."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
from jax import Array

from jaxpg.algorithms.iteration import Iteration
from jaxpg.errors import InputError
from jaxpg.experience.records import Rollout, Situation
from jaxpg.experience.starts import Starts
from jaxpg.math.distributions import Distribution
from jaxpg.networks.base import Head, Outputs, actor_critic_heads
from jaxpg.networks.custom import NetworkSource
from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Action, Params, PyTree, State, Values


class Learner:
    """Any way to learn a policy from experience. Define `update`, and override whatever else differs.

    Each iteration calls `choose_starts`, plays a rollout by `act`, and calls `update`. All are pure functions
    of arrays. `params` is the weights of the policy's network, which is what gets evaluated and exported.
    `state` is whatever else the algorithm keeps, such as critics or a replay buffer. The trainer saves it and
    copies it over members. Over devices it splits what is marked `PerEnv`, and copies the rest.

    Attributes:
        settings: The values of `default_settings` that set a shape or a branch. The numbers that can be
            swept are in `now.hyper`.
        options: The values of `default_options` that are not floats. The floats are in `now.options`.
        action_space: The environment's.
        policy_size: How many logits and means that space needs.
    """

    default_settings: ClassVar[dict[str, Any]] = {}
    """The settings of jaxpg that it uses, such as `epochs`, and any other default that it changes."""

    default_options: ClassVar[dict[str, Any]] = {}
    """Its own settings, which `algo_options` sets. A float is traced, and so can be swept."""

    option_ranges: ClassVar[dict[str, tuple[float, float]]] = {}
    """The least and the most that some of those may be."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that a run may not change from their defaults, since the algorithm has no use for that."""

    action_spaces: ClassVar[tuple[type[ActionSpace], ...]] = (ActionSpace,)
    """The kinds of space that it can act in."""

    keeps_next_obs: ClassVar[bool] = False
    """Whether a rollout should store `next_obs`."""

    keeps_info: ClassVar[Mapping[str, str]] = {}
    """The entries for `Rollout.info`. Each says whether a repeated action gets their "sum" or the "last"."""

    differentiates_env: ClassVar[bool] = False
    """Whether `update` calls `now.replay`, for gradients through the simulator."""

    adam_decays: ClassVar[tuple[float, float] | None] = None
    """β₁ and β₂ for the optimiser "adam", where the usual ones do not suit it."""

    true_float32: ClassVar[bool] = False
    """Whether `precision` float32 means highest, in the rollout and the update alike."""

    def __init__(self, settings: Values, options: Values, action_space: ActionSpace) -> None:
        self.settings, self.options = settings, options
        self.action_space, self.policy_size = action_space, action_space.policy_size

    def heads(self) -> dict[str, Head]:
        """The network's outputs: a dictionary of `Head`s by name.

        The first must be `policy_size` wide and on the actor. The greedy action is its largest, or its mean.
        A `Learner` has a policy, and an `Algorithm` a value too.
        """
        return actor_critic_heads(self.policy_size, critic=False)

    def policy_network(self) -> NetworkSource | None:
        """A network in place of the built-in one, of any kind that `network=` takes, or None.

        A run with one needs `algorithm=` again to load its policy.
        """
        return None

    def init(self, key: Array, params: Params, now: Iteration) -> State:
        """The first `state`. Unless overridden, it is the optimiser's."""
        return now.init_optimizer(params)

    def choose_starts(
        self, key: Array, params: Params, state: State, now: Iteration
    ) -> tuple[State, Starts | None]:
        """The new state, and the `starts` of this iteration's rollout. None leaves them to chance."""
        return state, None

    def explore(self, outputs: Outputs, state: State, now: Iteration) -> Distribution:
        """The distribution that training draws actions from, given the network's `outputs[B]`."""
        return outputs.policy

    def act(
        self, params: Params, state: State, situation: Situation, now: Iteration
    ) -> tuple[Action, dict[str, PyTree]]:
        """An action for each environment, in the form of the policy's samples, and `Rollout.extras`.

        Unless overridden, it draws from `explore`. If you draw otherwise, give the extra `log_prob` for
        `Rollout.log_prob`.
        """
        return self.explore(situation.outputs, state, now).from_noise(situation.noise), {}

    def update(
        self, key: Array, params: Params, state: State, rollout: Rollout, now: Iteration
    ) -> tuple[Params, State, dict[str, Array]]:
        """The new weights and state, and scalars to log by name."""
        raise NotImplementedError(f"{type(self).__name__} must define update")


def overrides(algorithm: Learner, method: str, base: type = Learner) -> bool:
    """Whether `algorithm` has another `method` than `base`. What it leaves alone is to cost nothing."""
    return getattr(type(algorithm), method) is not getattr(base, method)


class PerEnv(NamedTuple):
    """Marks arrays whose first axis is the environments, `now.num_envs` of them or a multiple of that.

    Each device holds the rows of its own environments, and a checkpoint holds them all.
    """

    value: PyTree
    """The tree of those arrays."""


def is_per_env(part: object) -> bool:
    return isinstance(part, PerEnv)


def check_split(whole: PyTree, share: PyTree, devices: int) -> None:
    """Refuse a state whose shapes on one of `devices` are not the `share` of the `whole` that it declares."""
    for (path, part), own in zip(
        jax.tree.leaves_with_path(whole, is_leaf=is_per_env),
        jax.tree.leaves(share, is_leaf=is_per_env),
        strict=True,
    ):
        for leaf, held in zip(jax.tree.leaves(part), jax.tree.leaves(own), strict=True):
            name = f"the algorithm's state{jax.tree_util.keystr(path)}"
            if not is_per_env(part) and leaf.shape != held.shape:
                raise InputError(f"{name} depends on the number of environments; wrap it in jaxpg.PerEnv")
            if is_per_env(part) and (
                not held.shape or leaf.shape != (held.shape[0] * devices, *held.shape[1:])
            ):
                raise InputError(
                    f"{name} is PerEnv, so the first axis of its arrays must follow now.num_envs"
                )
