"""A name for an object of the user's, which is the same in another process and differs for another object.

The settings say nothing about an environment or an algorithm that was given as an object, so `compare` tells
those apart by this.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import logging
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

from jaxpg.math.keys import is_key
from jaxpg.store.modules import is_own_module

_CALLED_IN_PLAY = ("reset", "step", "seed", "render", "close", "spec")
_INCIDENTAL = ("seed", "_seed", "_id")  # Flax numbers its modules


def identify(part: object) -> str:
    """Such as `Maze #3f9a1c`: its name, and a digest of its attributes and of the user's code in it."""
    digest, waiting = hashlib.sha256(), [part]
    seen: dict[int, tuple[int, object]] = {}  # it holds each value, so that no other gets its id
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | str | bytes | enum.Enum | PurePath | np.dtype | range | None):
            digest.update(ascii(value).encode())
        elif isinstance(value, tuple):  # Python may share equal tuples or not, so they are never `seen`
            waiting += [len(value), *value]
        elif id(value) in seen:
            digest.update(f"<{seen[id(value)][0]}>".encode())
        else:
            seen[id(value)] = len(seen), value
            with contextlib.suppress(Exception):  # an object that cannot be looked into still trains
                waiting += _contents(value)
    return f"{_name(part)} #{digest.hexdigest()[:6]}"


def _name(part: Any) -> str:
    if isinstance(part, str):
        return part
    if type(part) is tuple:  # gymnax's environment and its parameters
        return _name(part[0])
    if isinstance(part, functools.partial):
        return _name(part.func)
    part = getattr(part, "unwrapped", part) if not isinstance(part, type) else part
    return str(getattr(part, "__name__", type(part).__name__))


def _contents(value: object) -> Sequence[object]:
    """What makes `value` what it is. A library's classes and functions count by their names."""
    if isinstance(value, jax.Array) and is_key(value):
        return [jax.random.key_data(value)]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        content = array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).digest()
        return [array.shape, content]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | set | frozenset):
        return [len(value), *(value if isinstance(value, list) else sorted(value, key=str))]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.ModuleType | logging.Logger):
        return [str(getattr(value, "__name__", ""))]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        return [value.__qualname__, value.__defaults__, value.__kwdefaults__, *_used_by(value)]
    if isinstance(value, type):
        code = [value.__bases__, _members(value)] if is_own_module(value.__module__) else []
        return [value.__qualname__, *code]
    if (function := _function_in(value)) is not value:
        return [function]
    return [type(value), getattr(value, "__name__", None) if callable(value) else None, _settings(value)]


def _members(kind: type) -> dict[str, object]:
    """Its methods and constants, without Python's own notes, such as the line on which it starts."""
    return {name: m for name, m in vars(kind).items() if not name.startswith("__") or inspect.isfunction(m)}


def _used_by(function: types.FunctionType) -> Iterator[object]:
    """What it closes over. Of the user's own function, also its code and the globals that it names."""
    words = _words(function.__code__)
    used = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a cell may be empty
            used.append(cell.cell_contents)
    if is_own_module(function.__globals__.get("__name__", "")):
        yield function.__code__
        used += [function.__globals__[word] for word in sorted(words & function.__globals__.keys())]
    for value in used:
        # Of a script's arguments, those that it reads: the others, such as the seed, do not concern it.
        is_library = isinstance(value, types.ModuleType) and not is_own_module(value.__name__)
        entries = {} if is_library or callable(value) else _entries(value)
        yield {word: entries[word] for word in words if word in entries} or value


def _words(code: types.CodeType) -> set[str]:
    """The names and the strings in `code`."""
    inner = [_words(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    return {*code.co_names, *(const for const in code.co_consts if isinstance(const, str))}.union(*inner)


def _settings(instance: object) -> dict[str, object]:
    """Its attributes, less its state: those that playing assigns, and those that it caches."""
    kind, state, names = type(instance), set(_INCIDENTAL), list(_CALLED_IN_PLAY)
    for name in names:  # which grows by the methods that these call
        for method in (_function_in(vars(base).get(name)) for base in kind.__mro__):
            if inspect.isfunction(method):
                state |= {op.argval for op in dis.get_instructions(method) if op.opname == "STORE_ATTR"}
                names += [other for other in method.__code__.co_names if other not in names]
    entries = _entries(instance)
    if kind.__module__.startswith("gymnasium.vector"):  # which fill their buffers in place
        state |= {name for name in entries if name.startswith("_")}
    return {
        name: value
        for name, value in entries.items()
        if name not in state and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def _entries(value: object) -> Mapping[str, object]:
    if isinstance(value, dict):
        return value
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    return {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))


def _function_in(value: object) -> object:
    """The function that a property or a decorator holds, or else `value` itself."""
    if isinstance(value, property | functools.cached_property):
        return value.fget if isinstance(value, property) else value.func
    is_decorated = callable(value) or isinstance(value, classmethod)
    return getattr(value, "__wrapped__", value) if is_decorated else value
