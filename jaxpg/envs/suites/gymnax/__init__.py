"""The adapter for gymnax's environments, and for a user's own in the same style."""

import contextlib
import copy
import dataclasses
import inspect
import operator
from collections.abc import Iterable, Mapping
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.params import LIMIT, checked_params
from jaxpg.envs.player import Deal, Player, random_player
from jaxpg.envs.suites.gymnax.core import FINAL, GYMNAX_BASE, Core, GymnaxEnv, Step
from jaxpg.envs.suites.gymnax.layer import Layer
from jaxpg.envs.suites.gymnax.stack import without_resets
from jaxpg.envs.vector import VectorEnv
from jaxpg.errors import InputError, unknown
from jaxpg.math.trees import at
from jaxpg.process.imports import without_matplotlib
from jaxpg.spaces import declared
from jaxpg.spaces.base import ActionSpace
from jaxpg.types import Action, EnvState, PyTree, Value, Values

_OF_GYMNAX = (FINAL, "terminated", "truncated")  # what its `step` adds to any info
_TIME_LIMIT = 10_000  # for parameters that have none, as was usual before gymnax 1
_FORMULAS = {
    "total_mass": (operator.add, ("masscart", "masspole")),
    "polemass_length": (operator.mul, ("masspole", "length")),
}
"""By the names that gymnax gives such fields, in its own classes and in users' copies of them."""
_LONGEST = 100_000
_FIRST_STEPS = 64


class GymnaxEnvironment(Environment):
    """`env`, wrappers and all, with the parameters `native_params`, of which `overrides` replaces some."""

    def __init__(self, env: GymnaxEnv, native_params: PyTree, overrides: Values) -> None:
        fields = _fields(native_params)
        own_limit = fields.get(LIMIT, getattr(native_params, LIMIT, None))
        defaults = fields | {LIMIT: _TIME_LIMIT if own_limit is None else own_limit}
        changes = checked_params(defaults, overrides)
        self.env, self._defaults, self._changes = env, fields, changes
        self.params = defaults | changes
        self._changed_params = with_changes(native_params, {n: v for n, v in changes.items() if n in fields})
        self.time_limit = int(self.params[LIMIT])
        self.action_space = self._action_space_with({})
        self.stack = without_resets(env, self.native_params)
        self.core: Core | Layer = self.stack.layers()[-1]

        self.obs_entries = dict(declared.observation_entries(self.observation_space()))
        self.obs_categories, self.obs_starts = declared.labels_of(self.obs_entries)

        self.built_with = _static_fields(native_params).union(
            followed_by_hand(fields, changes),
            (name for name in changes.keys() & fields.keys() if self._shapes_spaces({name: fields[name]})),
        )
        is_set = LIMIT in overrides
        self._inherits_limit = not is_set and self.time_limit == 1 and _inherits_limit(native_params)
        with contextlib.suppress(InputError):  # whoever traces it next reports the fault
            if own_limit is None and not is_set:
                self.time_limit = max(_TIME_LIMIT, 2 * own_length(self))
            elif LIMIT in fields and self._outlasts_limit():
                self.time_limit = max(_TIME_LIMIT, 10 * self.time_limit, self._longest_trial())

    @property
    def native_params(self) -> PyTree:
        """What `env` is called with where nothing varies."""
        return self._params_with({})

    @native_params.setter
    def native_params(self, params: PyTree) -> None:
        self._changed_params = params

    def observation_space(self) -> declared.Declared:
        """The declared space, or None: shapes come from `reset`, so an author may leave it out."""
        return self.stack.observation_space(self.native_params)

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        return self.stack.reset(key, self._params_with(varied))

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        moved = self.stack.step(key, state, action, self._params_with(varied))
        given = moved.info if isinstance(moved.info, Mapping) else {}
        info = {name: value for name, value in given.items() if name not in _OF_GYMNAX}
        return Transition(*moved[:5], info)

    def needs_building(self, name: str, value: object) -> bool:
        return super().needs_building(name, value) or name in _FORMULAS or self._shapes_spaces({name: value})

    def refuse_inherited_limit(self) -> None:
        """gymnax's base class has a limit of one step, which an author rarely means."""
        if self._inherits_limit and not ends_at_once(self):
            raise InputError(
                f"the parameters of {type(self.core.env).__name__} only inherit {LIMIT} from gymnax's "
                f"EnvParams, so every episode would be cut after 1 step; give them a field "
                f"`{LIMIT}: int = N` with the horizon, or pass --env-params {LIMIT}=N"
            )

    def refuse_other_actions(self, name: str, values: Iterable[float]) -> None:
        """A policy has one action space, so `values` of the parameter `name` must not ask for more."""
        for value in values if name in self._defaults and name not in self.as_released else ():
            needed = self._action_space_with(checked_params(self._defaults, {name: value}))
            if not self.action_space.covers(needed):
                raise InputError(
                    f"with {name} = {value:g} the actions are {needed}, but the policy's are "
                    f"{self.action_space}; also give env_params the {name} whose bounds are widest"
                )

    def _params_with(self, varied: Varied) -> PyTree:
        changes = {name: new for name, new in {**self._changes, **varied}.items() if name in self._defaults}
        unmoved = self.as_released & changes.keys()
        following = derived(self._defaults, {name: changes[name] for name in changes.keys() - unmoved})
        following = {name: value for name, value in following.items() if name not in unmoved}
        return with_changes(self._changed_params, following | dict(varied))

    def _action_space_with(self, changes: Values) -> ActionSpace:
        return declared.action_space(self.env.action_space(with_changes(self.native_params, changes)))

    def _shapes_spaces(self, changes: Values) -> bool:
        """Whether the actions, or the labels among the observations, are others with these `changes`."""
        try:
            space = self.stack.observation_space(with_changes(self.native_params, changes))
            usual = (
                self._action_space_with(changes),
                *declared.labels_of(dict(declared.observation_entries(space))),
            )
        except Exception:  # a default may be no value at all, such as None
            return True
        return usual != (self.action_space, self.obs_categories, self.obs_starts)

    def _longest_trial(self) -> int:
        """The steps of a wrapper's episode, from how they grow with the limit of those inside it."""

        def length_at(limit: int) -> int:
            short = copy.copy(self)
            short.native_params = with_changes(self.native_params, {LIMIT: limit})
            return own_length(short)

        shortest = length_at(1)
        return shortest and shortest + (length_at(2) - shortest) * (self.time_limit - 1)

    def _outlasts_limit(self) -> bool:
        """Whether a wrapper hides or moves the limit, as for a trial of several episodes."""
        if self.stack is self.core or not self.stack.overrides_step:
            return False
        params, action = with_changes(self.native_params, {LIMIT: 1}), self.action_space.zero()

        def first_step(layer: Core | Layer, key: Array) -> Step:
            return layer.step(key, layer.reset(key, params)[1], action, params)

        @jax.jit
        def outlasts(key: Array) -> Array:
            return first_step(self.core, key).truncated & ~first_step(self.stack, key).ended

        return bool(outlasts(jax.random.key(0)))


def names() -> list[str]:
    """Every id that gymnax knows."""
    return list(_gymnax().registered_envs)


def _gymnax() -> ModuleType:
    with without_matplotlib():
        import gymnax
    return gymnax


def make(name: str, params: Values, options: Values) -> Environment:
    """The gymnax environment `name`; `options` go to its constructor."""
    if name not in names():
        raise unknown("environment", name, names())
    env, native_params = _gymnax().make(name, **options)
    return GymnaxEnvironment(env, native_params, params)


def _fields(params: PyTree) -> dict[str, Value]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    if params is None or isinstance(params, Mapping):
        return dict(params or {})
    if hasattr(params, "_asdict"):
        return dict(params._asdict())
    raise InputError(
        f"cannot read parameters of type {type(params).__name__}: "
        "use a dataclass, a named tuple or a dictionary"
    )


def with_changes(params: PyTree, changes: Values) -> PyTree:
    if not changes:
        return params
    if isinstance(params, Mapping):
        return type(params)({**params, **changes})  # type: ignore[call-arg]
    return params._replace(**changes) if isinstance(params, tuple) else dataclasses.replace(params, **changes)  # type: ignore[attr-defined]


def _static_fields(params: PyTree) -> frozenset[str]:
    """Those that JAX is told never to trace."""
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return frozenset(
        f.name for f in fields if f.metadata.get("static") or not f.metadata.get("pytree_node", 1)
    )


def _inherits_limit(params: PyTree) -> bool:
    """Whether the limit is declared by gymnax's base class alone."""
    declaring = (kind for kind in type(params).__mro__ if LIMIT in inspect.get_annotations(kind))
    return next(declaring, object).__module__ == GYMNAX_BASE


def derived(defaults: Values, changes: Values) -> dict[str, Value]:
    """The values that follow from `changes`, which may be traced.

    A formula counts only where `defaults` obey it, and a value that is among `changes` is left as it is.
    """
    values, following = {**defaults, **changes}, {}
    for name, (formula, sources) in _FORMULAS.items():
        if name in changes or changes.keys().isdisjoint(sources) or not defaults.keys() >= {name, *sources}:
            continue
        if np.allclose(defaults[name], formula(*(np.asarray(defaults[source]) for source in sources))):
            following[name] = formula(*(values[source] for source in sources))
    return following


def followed_by_hand(defaults: Values, changes: Values) -> set[str]:
    """The sources of each value that `changes` itself sets to what would follow."""
    sources: set[str] = set()
    for name in changes.keys() & _FORMULAS.keys():
        following = derived(defaults, {other: changes[other] for other in changes.keys() - {name}})
        if name in following and np.allclose(following[name], changes[name]):
            sources.update(_FORMULAS[name][1])
    return sources


def own_length(env: Environment) -> int:
    """The steps after which `env` itself ends an episode of one constant action; 0 if it goes on and on."""
    patient, actions = copy.copy(env), at(env.action_space.zero(), jnp.newaxis)
    patient.time_limit = _LONGEST + 1
    player = Player(VectorEnv(patient, {}), lambda weights, carry, envs, keys: (carry, actions))
    length = int(jax.jit(player.finish)(Deal(jax.random.key(0), jnp.arange(1))).time)
    return length if length <= _LONGEST else 0


def ends_at_once(env: Environment) -> bool:
    """Whether every first step of random play terminates, as in a bandit. The time limit must be 1."""
    _, (_, moved) = random_player(env).watch(Deal(jax.random.key(0), jnp.arange(_FIRST_STEPS)))
    return bool(moved.terminated.all())
