"""Refusing a parameter that changes nothing. With no trace to prove it by, play and the code tell."""

import contextlib
import dis
import inspect
import itertools
import logging
import pickle
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from jaxpg.envs.host.environment import random_steps, repeats
from jaxpg.envs.host.parcels import Template
from jaxpg.envs.host.pool import EnvFailure, layers_of
from jaxpg.errors import InputError
from jaxpg.types import Value, Values

if TYPE_CHECKING:
    from jaxpg.envs.host.adapting import Single

_COMPARED_STEPS = 500

_log = logging.getLogger("jaxpg")


def refuse_without_effect(host: "Single", name: str, values: Sequence[Value], others: Values) -> None:
    """Raise `InputError` if the parameter `name` changes nothing, at its `values` and beside the `others`.

    One that the code reads is kept though random play shows no change, since a reward may be rarely reached.
    """
    if not (pair := _two_of(values, host.make.parameters[name].default)):
        return
    variants = [{**others, name: value} for value in pair]
    if _play_differs(host, variants):
        return
    refusal = f"environment parameter {name} has no effect"
    for switch, is_on in {**host.params, **others}.items():
        if isinstance(is_on, bool) and switch != name:
            flipped = [variant | {switch: not is_on} for variant in variants]
            if not _play_differs(host, flipped[:1] * 2) and _play_differs(host, flipped):
                raise InputError(f"{refusal} unless {switch} is {str(not is_on).lower()}")
    with contextlib.ExitStack() as afterwards:
        envs = [afterwards.enter_context(contextlib.closing(host.make(0, each))) for each in variants]
        first, second = (dict(_after_reset(env)) for env in envs)
    changed = {attribute for _, attribute in dict(first.items() ^ second.items())}
    if "action_space" in changed:
        return
    if changed.isdisjoint(_attributes_read(envs[0], "reset", "step")):
        raise InputError(
            f"{refusal}: the reset of {host.label} overwrites it, or neither that nor its step reads it; "
            "leave it out"
        )
    _log.warning(
        "warning: %s steps of random play in %s were the same with %s at %s and at %s; "
        "it is kept, since the environment's code reads it",
        *(_COMPARED_STEPS, host.label, name, *pair),
    )


def refuse_if_worked_from(host: "Single", name: str) -> None:
    """The copy of a built environment is not constructed again, so nothing would follow the parameter."""
    if not isinstance(host.make.make, Template):
        return
    with contextlib.closing(host.make.make()) as env:
        uses = [
            sum(loaded == name for loaded in _loaded(code, "LOAD_FAST", "LOAD_DEREF"))
            for code in _methods(env, "__init__")
        ]
        if max(uses, default=0) > 1 or name in _attributes_read(env, "__init__"):  # one use stores it
            raise InputError(
                f"{host.label} is built already, and what its constructor has worked out from {name} "
                "would not follow a change; give its class, or a function that builds it"
            )


def _two_of(values: Sequence[Value], default: Value) -> tuple[Value, ...]:
    """Two that differ: of `values`, or else with the `default`, or else with one that is made up."""
    first = values[0] if values else default
    for other in (*values[::-1], default):
        if not np.array_equal(first, other):
            return first, other
    if first is None or isinstance(first, str):
        return () if first is None else (first, f"not {first}")
    return first, ~np.asarray(first) if np.asarray(first).dtype == bool else 2 * np.abs(first) + 1


def _play_differs(host: "Single", variants: Sequence[Values]) -> bool:
    """Whether the same seed and actions give other steps. A value that it fails with has an effect too."""
    with contextlib.ExitStack() as afterwards:
        pools = [afterwards.enter_context(contextlib.closing(host.variant(each))) for each in variants]
        plays = [random_steps(host.action_space, pool, 1, host.limits.cut) for pool in pools]
        try:
            return not all(repeats([step], plays[1]) for step in itertools.islice(plays[0], _COMPARED_STEPS))
        except EnvFailure:
            return True


def _after_reset(env: gymnasium.Env) -> Iterator[tuple[tuple[int, str], bytes]]:
    """What each layer holds, by the layer's number and the attribute's name."""
    env.reset(seed=0)
    layers = layers_of(env)
    for number, layer in enumerate(layers):
        for name, held in vars(layer).items():
            if not any(held is other for other in layers):
                with contextlib.suppress(Exception):
                    yield (number, name), pickle.dumps(held)


def _attributes_read(env: gymnasium.Env, *methods: str) -> set[str]:
    """By these `methods` of its layers, and by those that they call. Drawing is no part of the task."""
    read, pending = {"render"}, list(methods)
    while pending:
        for code in _methods(env, pending.pop()):
            found = set(_loaded(code, "LOAD_ATTR", "LOAD_METHOD")) - read
            read |= found
            pending += found
    return read


def _methods(env: gymnasium.Env, name: str) -> Iterator[CodeType]:
    """The code of every method or property of that name, in any class of any layer."""
    for kind in {kind for layer in layers_of(env) for kind in type(layer).__mro__}:
        held = vars(kind).get(name)
        if inspect.isfunction(function := held.fget if isinstance(held, property) else held):
            yield inspect.unwrap(function).__code__


def _loaded(code: CodeType, *operations: str) -> Iterator[str]:
    """The names that those `operations` load in `code`, once for each time."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _loaded(instruction.argval, *operations)
        elif instruction.opname.startswith(operations):
            yield from instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
