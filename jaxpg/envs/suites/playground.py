"""The adapter for MuJoCo Playground's raw environments, without the wrappers that replay one cached start."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict
from mujoco import MjModel, mjx
from mujoco_playground import MjxEnv, State, dm_control_suite, locomotion, registry
from mujoco_playground.config import dm_control_suite_params, locomotion_params, manipulation_params

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.effects import unread
from jaxpg.envs.overflow import Bounded
from jaxpg.envs.suites.robots import warp
from jaxpg.envs.suites.robots.building import needs
from jaxpg.envs.suites.robots.physics import MJX_FIELDS, Pose, loading, pose_of
from jaxpg.envs.suites.robots.randomizer import Randomizer, own_randomizer, split_options
from jaxpg.envs.suites.robots.simulated import SimulatedEnvironment
from jaxpg.envs.suites.robots.unwrapping import Episodes, checked_repeat
from jaxpg.envs.suites.robots.worlds import count_of, gathered, in_batches
from jaxpg.errors import InputError, unknown
from jaxpg.kinds import Choice
from jaxpg.types import PyTree, Value, Values

_EPISODE_LENGTH = 1000  # the default of wrap_for_brax_training
_SMALLEST_BATCH = 1024  # that Playground trains any task with


class PlaygroundEnvironment(SimulatedEnvironment):
    """Any `MjxEnv`, with the `episode_length` and `action_repeat` that its configuration asks for."""

    def mj_model(self) -> MjModel:
        return self.core.mj_model

    def pose(self, state: State) -> Pose:
        return pose_of(state.data)

    def _own_model(self) -> mjx.Model | None:
        return self.core.mjx_model if isinstance(self.core.mjx_model, mjx.Model) else None

    def _own_episodes(self) -> Episodes:
        config = getattr(self.core, "_config", {})
        repeat = checked_repeat(config.get("action_repeat", 1))
        return Episodes(config.get("episode_length", _EPISODE_LENGTH) // repeat, repeat)


class WarpEnvironment(PlaygroundEnvironment):
    """An `MjxEnv` on MuJoCo Warp, whose worlds share their buffers of contacts.

    Args:
        room_for: How many worlds the class's own buffers are meant for, if that is known. A larger batch
            steps with buffers that are larger in proportion. The class makes them itself in a reset, so
            that takes this many worlds at a time.
    """

    def __init__(
        self, env: MjxEnv, overrides: Values, randomizer: Randomizer | None, room_for: int | None
    ) -> None:
        super().__init__(env, overrides, randomizer)
        self._room_for, self._rendered = room_for, warp.rendered_worlds(self.core)
        if self._rendered:
            self.one_device_because = "MuJoCo Warp's renderer holds the scenes of one batch"
        name, model = type(self.core).__name__, self.core.mjx_model
        if not (data := warp.data_in(jax.eval_shape(self.env.reset, jax.random.PRNGKey(0)))):
            raise InputError(
                f"the state of {name} holds no mjx.Data made with impl=warp, so an overflow could not be "
                "seen; keep one there, or give the environment option impl=jax"
            )
        self._like = data[0]
        if warp.has_contacts(model) and not self._like.naconmax:  # Warp would not even count them
            raise InputError(f"naconmax is 0, so MuJoCo Warp would skip all the contacts of {name}; raise it")
        if self._models:
            warp.refuse_shared_differences(self._models(0), self._models(1))
        # A trace cannot look into Warp, so a factor shows as having no effect only if it is kept out.
        factors = {name: 1.0 for name in MJX_FIELDS if name in self.params}
        self._idle = unread(self.model_for, factors)
        self._idle += [] if warp.has_contacts(model) else ["friction_scale"]
        self._reset, self._step = gathered(self._reset_all), gathered(self._step_all)

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, Bounded]:
        return self._reset((key, self._with_effect(varied)))

    def step(self, key: Array, state: Bounded, action: Array, varied: Varied) -> Transition:
        return self._step((key, state, action, self._with_effect(varied)))

    def pose(self, state: Bounded) -> Pose:
        return super().pose(state.inner)

    def _scaled(self, model: mjx.Model, params: Values) -> mjx.Model:
        return warp.quiet(super()._scaled(model, params))

    def _with_effect(self, varied: Varied) -> Varied:
        return {name: value for name, value in varied.items() if name not in self._idle}

    def _reset_all(self, worlds: PyTree) -> tuple[PyTree, Bounded]:
        def reset(world: tuple[Array, Varied]) -> tuple[PyTree, Bounded]:
            obs, state = PlaygroundEnvironment.reset(self, *world)
            return obs, Bounded(warp.without_buffers(state), warp.overflow_of(state))

        count = count_of(worlds)
        return in_batches(reset, worlds, self._rendered or min(count, self._room_for or count))

    def _step_all(self, worlds: PyTree) -> Transition:
        def step(world: tuple[Array, Bounded, Array, Varied]) -> Transition:
            key, before, action, varied = world
            state = warp.with_buffers(before.inner, self._like, math.ceil(size / (self._room_for or size)))
            moved = PlaygroundEnvironment.step(self, key, state, action, varied)
            overflow = jnp.where(before.overflow > 0, before.overflow, warp.overflow_of(moved.state))
            return moved._replace(state=Bounded(warp.without_buffers(moved.state), overflow))

        size = self._rendered or count_of(worlds)
        return in_batches(step, worlds, size)


def names() -> list[str]:
    """The control suite, then the robots, whose models Playground downloads on first use."""
    return list(registry.ALL_ENVS)


def make(name: str, params: Values, options: Values) -> Environment:
    """The environment `name`; `options` replace entries of its configuration, by their dotted names."""
    if name not in names():
        raise unknown("playground environment", name, names())
    label, (randomizes, options) = f"playground/{name}", split_options(options)
    overrides = with_implementation(registry.get_default_config(name), options)
    room_for = _playgrounds_batch(name)
    if "naconmax" in options:  # the user chose it for their own batch
        room_for = min(room_for, needs().num_envs or room_for)
    with loading():
        # Asked before the task is loaded, which may download its robot.
        randomizer = (
            (registry.get_domain_randomizer(name) or own_randomizer(None, label)) if randomizes else None
        )
        return _adapted(registry.load(name, config_overrides=overrides), params, randomizer, room_for)


def construct(kind: Callable[..., MjxEnv], options: Values) -> MjxEnv:
    """An instance of the class `kind`. Options that its constructor lacks go to its `config_overrides`."""
    parameters, arguments = inspect.signature(kind).parameters, dict(options)
    if "config_overrides" in parameters:
        given = {name: arguments.get(name, parameter.default) for name, parameter in parameters.items()}
        overrides = dict(given["config_overrides"]) if isinstance(given["config_overrides"], Mapping) else {}
        overrides |= {name: arguments.pop(name) for name in options if name not in parameters}
        if isinstance(config := given.get("config"), ConfigDict):
            arguments["config"] = copy.deepcopy(config)  # overrides are written into it, and would last
            overrides = with_implementation(config, overrides)
        arguments["config_overrides"] = overrides
    if options.get("impl") == "warp":
        warp.start()
    with loading():
        return kind(**arguments)


def adapt(env: MjxEnv, params: Values, randomizes: bool, label: str) -> Environment:
    """The object `env`, which errors call `label`."""
    return _adapted(env, params, own_randomizer(env, label) if randomizes else None, needs().num_envs)


def with_implementation(config: ConfigDict, overrides: Values) -> dict[str, Value]:
    """`overrides` of `config`, with the `impl` that they name, that the run needs, or that suits the machine.

    Warp is never the default of a class that has no `naconmax`, since its buffers would then fit one world.
    """
    if "impl" not in config:
        return dict(overrides)
    sees = overrides.get("vision", config.get("vision"))
    is_ready = config.impl == "warp" and "naconmax" in config
    impl = overrides.get("impl", needs().impl)
    if impl is None:
        impl = "warp" if sees or (is_ready and warp.suits_this_machine()) else "jax"
    if Choice(("jax", "warp"))("environment option impl", impl) == "warp":
        warp.start()
    elif sees:
        raise InputError("vision needs MuJoCo Warp's renderer, and so cannot go with impl=jax or a gradient")
    chosen: dict[str, Value] = {"impl": impl}
    if sees and "nworld" in config.get("vision_config", {}) and (worlds := needs().num_envs):
        chosen["vision_config.nworld"] = worlds
    return chosen | dict(overrides)


def _adapted(env: MjxEnv, params: Values, randomizer: Randomizer | None, room_for: int | None) -> Environment:
    impl = getattr(env.mjx_model, "impl", mjx.Impl.JAX)
    if impl == mjx.Impl.JAX:
        return PlaygroundEnvironment(env, params, randomizer)
    Choice(("jax", "warp"))("the impl of the environment's model", impl.value)
    if jax.config.values["jax_enable_x64"]:
        raise InputError("MuJoCo Warp computes in float32; unset JAX_ENABLE_X64, or give impl=jax")
    warp.start()
    return WarpEnvironment(env, params, randomizer, room_for)


def _playgrounds_batch(name: str) -> int:
    """How many worlds Playground trains the task `name` with, which its `naconmax` was chosen for."""
    if name in dm_control_suite.ALL_ENVS:
        return dm_control_suite_params.brax_ppo_config(name).num_envs
    tuned = locomotion_params if name in locomotion.ALL_ENVS else manipulation_params
    try:
        return tuned.brax_ppo_config(name).num_envs
    except ValueError:  # it has no settings for this task
        return _SMALLEST_BATCH
