"""Building an environment with its parameters: its constructors' arguments, and its attributes.

A value is in place while the environment is built, so whatever a constructor works out from it follows.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxpg.envs.host.parcels import Template
from jaxpg.envs.host.pool import layers_of
from jaxpg.types import Value, Values

_NOT_OF_THE_TASK = ("render_mode", "max_episode_steps", "max_steps_in_episode")
"""jaxpg decides when to draw, and settles the time limit before a run starts."""


class Parameter(NamedTuple):
    default: Value
    owner: type | None = None
    """The class that has it. None is the function that builds the environment."""
    is_attribute: bool = False
    """Whether it is that, and not an argument."""


class Recipe:
    """Builds environments by `make`, with the parameters `fixed`."""

    def __init__(self, make: Callable[..., gymnasium.Env], fixed: Values | None = None) -> None:
        self.make, self.fixed = make, dict(fixed or {})
        self._read_while_built: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        return Recipe, (self.make, self.fixed)  # another process has its own classes, and finds them itself

    def __call__(self, seed: int | None = None, varied: Values | None = None) -> gymnasium.Env:
        """A new one, with `varied` over the fixed values. `seed` is for the generators of a copy."""
        values = self._as_taken(self.fixed | dict(varied or {}))
        if isinstance(self.make, Template):
            env = self.make(seed)
        else:
            with contextlib.ExitStack() as while_built:
                for name, value in values.items():
                    while_built.enter_context(self._holding(name, value))
                env = self.make(**{name: values[name] for name in values if not self.parameters[name].owner})
        self._set_attributes(env, values)
        return env

    def with_fixed(self, more: Values) -> "Recipe":
        """The same with `more` fixed values."""
        recipe = Recipe(self.make, self.fixed | dict(more))
        recipe.parameters = self.parameters
        return recipe

    def changes(self, env: gymnasium.Env, varied: Values) -> bool:
        """Give `varied` to `env`, which this has built, unless that takes a new one. Say whether it did."""
        if not all(self.parameters[name].is_attribute for name in varied):
            return False
        if not self._read_while_built.isdisjoint(varied):
            return False
        self._set_attributes(env, self._as_taken(varied))
        return True

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """By name. An argument hides an attribute, and an outer one hides an inner one."""
        with contextlib.closing(self.make()) as env:
            layers = layers_of(env)[::-1]
            found = {name: parameter for layer in layers for name, parameter in _attributes_of(layer)}
        if not isinstance(self.make, Template):
            found |= self._arguments([kind for layer in layers for kind in type(layer).__mro__[::-1]])
        public = {name for name in found if not name.startswith("_")}.difference(_NOT_OF_THE_TASK)
        return {name: found[name] for name in sorted(public)}

    def _arguments(self, kinds: list[type]) -> dict[str, Parameter]:
        """Those of the constructors of `kinds` and of `make`, with the values that they usually get."""
        given: dict[type | None, dict[str, Value]] = {}
        with contextlib.ExitStack() as while_built:
            for kind in dict.fromkeys(kinds):
                if inspect.isfunction(vars(kind).get("__init__")):
                    while_built.enter_context(_seeing_arguments(kind, given.setdefault(kind, {}).update))
            self.make().close()
        given[None] = {name: each.default for name, each in inspect.signature(self.make).parameters.items()}
        return {
            name: Parameter(value, owner)
            for owner, arguments in given.items()
            for name, value in arguments.items()
            if value is None or _is_plain(value)
        }

    def _holding(self, name: str, value: Value) -> contextlib.AbstractContextManager[None]:
        """What is built in here has `value` from the start, unless it takes that through a property."""
        _, owner, is_attribute = self.parameters[name]
        if owner is None or (is_attribute and isinstance(getattr(owner, name, None), property)):
            return contextlib.nullcontext()
        if is_attribute:
            return _replaced(owner, name, _Held(value, lambda: self._read_while_built.add(name)))
        return _seeing_arguments(owner, lambda arguments: arguments.update({name: value}))

    def _set_attributes(self, env: gymnasium.Env, values: Values) -> None:
        for name, value in values.items():
            _, owner, is_attribute = self.parameters[name]
            if is_attribute:
                layers = layers_of(env)  # a class that the function defines is a new one each time
                own = (layer for layer in layers if type(layer) is owner or name in vars(layer))
                setattr(next(own, layers[-1]), name, value)

    def _as_taken(self, values: Values) -> dict[str, Value]:
        return {name: _like(self.parameters[name].default, value) for name, value in values.items()}


class _Held:
    """An attribute that keeps `value` whatever is assigned to it, and calls `on_read` when it is read."""

    def __init__(self, value: Value, on_read: Callable[[], None]) -> None:
        self._value, self._on_read = value, on_read

    def __get__(self, instance: object, owner: type) -> Value:
        self._on_read()
        return self._value

    def __set__(self, instance: object, value: Value) -> None:
        """What the constructor would have given it is dropped."""


def _seeing_arguments(
    kind: type, see: Callable[[dict[str, Value]], None]
) -> contextlib.AbstractContextManager[None]:
    """In here, `see` gets the arguments of the constructor of `kind` by name, and may change them."""
    init = vars(kind)["__init__"]

    @functools.wraps(init)
    def seen_first(*values: Any, **keywords: Any) -> None:
        bound = inspect.signature(init).bind(*values, **keywords)
        bound.apply_defaults()
        see(bound.arguments)
        init(*bound.args, **bound.kwargs)

    return _replaced(kind, "__init__", seen_first)


@contextlib.contextmanager
def _replaced(kind: type, name: str, value: object) -> Iterator[None]:
    before = dict(vars(kind))
    setattr(kind, name, value)
    try:
        yield
    finally:
        if name in before:
            setattr(kind, name, before[name])
        else:
            delattr(kind, name)


def _attributes_of(layer: object) -> Iterator[tuple[str, Parameter]]:
    """Its own, its classes', and its properties that can be set."""
    inherited = {name: held for kind in type(layer).__mro__[::-1] for name, held in vars(kind).items()}
    for name, held in (inherited | vars(layer)).items():
        if isinstance(held, property) and held.fset and not hasattr(gymnasium.Wrapper, name):
            with contextlib.suppress(Exception):  # it may have no value before a reset
                held = getattr(layer, name)
        if _is_plain(held):
            yield name, Parameter(held, type(layer), is_attribute=True)


def _is_plain(value: Value) -> bool:
    """Whether a setting could hold it."""
    if type(value) in (tuple, list):
        return all(_is_plain(part) and not isinstance(part, str) for part in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float | str)


def _like(default: Value, value: Value) -> Value:
    """`value` in the form of `default`. The float32 nearest to 9.8 becomes 9.8."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    if isinstance(default, np.ndarray):
        return np.array(
            np.broadcast_to(value, default.shape), default.dtype if default.dtype.kind == "f" else None
        )
    return type(default)(value) if isinstance(default, tuple | list) else value
