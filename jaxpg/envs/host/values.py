"""Between Gymnasium's values and jaxpg's arrays: observations, `info` and actions."""

import dataclasses
import functools
import numbers
import operator
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from jaxpg.envs.host.pool import Entries, EnvFailure
from jaxpg.errors import InputError
from jaxpg.types import Action, PyTree

if TYPE_CHECKING:  # a worker must not load JAX
    from jaxpg.spaces.base import Stored

Keys: TypeAlias = tuple[str | int, ...]
_ArraySpace: TypeAlias = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

_INT32 = np.iinfo(np.int32)


class Leaf(NamedTuple):
    """One array of an observation: the keys that lead to it, and how jaxpg keeps it."""

    path: Keys
    shape: tuple[int, ...]
    dtype: np.dtype


class Reader:
    """Reads the observations of `space` into arrays of 32 bits at most. Bytes stay bytes.

    Args:
        space: Of one environment.
        example: One observation of it. Where it is wider than the space declares, it is believed.
    """

    def __init__(self, space: spaces.Space, example: PyTree) -> None:
        self.leaves: dict[str, Leaf] = {}
        for path, part in _array_spaces(space):
            if (name := ".".join(map(str, path))) in self.leaves:
                raise InputError(f"two entries of the observation are both called '{name}'; rename one")
            self.leaves[name] = Leaf(path, part.shape or (), _kept_as(part, _at(example, path)))
        if not self.leaves:
            raise InputError("the observation holds no array; where there is nothing to see, give a constant")

    def from_each(self, observations: Sequence[PyTree]) -> Entries:
        """From the observations of single environments."""
        return {
            name: _as_array(name, leaf, [_at(obs, leaf.path) for obs in observations], len(observations))
            for name, leaf in self.leaves.items()
        }

    def from_batch(self, batch: PyTree, size: int) -> Entries:
        """From the observation of a vector environment."""
        return {
            name: _as_array(name, leaf, _at(batch, leaf.path), size) for name, leaf in self.leaves.items()
        }


def _array_spaces(space: spaces.Space, path: Keys = ()) -> Iterator[tuple[Keys, _ArraySpace]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _array_spaces(part, (*path, key))
    elif isinstance(space, _ArraySpace):
        yield path, space
    else:
        where = f" at {'.'.join(map(str, path))}" if path else ""
        raise InputError(
            f"cannot observe the {type(space).__name__} space{where}, which is no array of a fixed shape; "
            "wrap the environment, with gymnasium.wrappers.FilterObservation or TransformObservation"
        )


def _at(obs: PyTree, path: Keys) -> PyTree:
    try:
        return functools.reduce(operator.getitem, path, obs) if path else obs
    except (KeyError, IndexError, TypeError) as error:
        name = ".".join(map(str, path))
        raise EnvFailure(f"the observation lacks '{name}', which its space declares") from error


def _kept_as(space: _ArraySpace, example: PyTree) -> np.dtype:
    if isinstance(space, spaces.Discrete):
        return np.dtype(np.int32)
    given = np.asarray(example)
    dtype = np.result_type(space.dtype, given.dtype) if given.dtype.kind in "biuf" else np.dtype(space.dtype)
    if dtype.kind != "f" and dtype.itemsize < 4:
        return dtype
    too_wide = isinstance(space, spaces.Box) and (
        np.any(space.low < _INT32.min) or np.any(space.high > _INT32.max)
    )
    return np.dtype(np.float32 if dtype.kind == "f" or too_wide else np.int32)


def _as_array(name: str, leaf: Leaf, values: PyTree, size: int) -> np.ndarray:
    """Always a copy: an environment may write its next observation into the same array."""
    what = f"the observation {name}".strip()
    try:
        given = np.array(values)
        if _long_axes(given.shape) != _long_axes((size, *leaf.shape)):  # a reshape would scramble it
            raise ValueError(f"it has the shape {given.shape[1:]}")
        given = given.reshape(size, *leaf.shape)
        kept = given.astype(leaf.dtype, copy=False)
    except (TypeError, ValueError) as error:
        raise EnvFailure(
            f"{what} is not an array of the shape {leaf.shape} that its space declares: {error}"
        ) from error
    if kept is not given and leaf.dtype.kind != "f" and (lost := kept != given).any():
        raise EnvFailure(f"{what} holds {given[lost][0]}, but its space declares {leaf.dtype} values")
    return kept


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def flat_info(info: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """The entries of one step's `info`, and those inside them, with nested names joined by dots."""
    found: dict[str, object] = {}
    for key, value in info.items():
        found[f"{prefix}{key}"] = value
        if isinstance(value, Mapping):
            found |= flat_info(value, f"{prefix}{key}.")
    return found


def info_columns(infos: Sequence[Mapping[str, object]], names: Sequence[str] | None) -> dict[str, np.ndarray]:
    """The numbers `names` of each environment's `info`, NaN where it lacks one. None asks for all."""
    if names is not None and not names:
        return {}
    columns = {name: np.full(len(infos), np.nan) for name in names or ()}
    for row, info in enumerate(infos):
        for name, value in flat_info(info).items():
            if value is None or (names and name not in columns):
                continue
            if _is_a_number(value):
                columns.setdefault(name, np.full(len(infos), np.nan))[row] = np.asarray(value).item()
            elif names:
                raise EnvFailure(f"log_info names '{name}', which is {reprlib.repr(value)}, not one number")
    return columns


def _is_a_number(value: object) -> bool:
    if isinstance(value, numbers.Real):
        return True
    return getattr(value, "size", None) == 1 and np.asarray(value).dtype.kind in "biuf"


@dataclass(frozen=True)
class ActionForm:
    """What an environment's own space adds to jaxpg's. Every field can be stored as JSON."""

    kind: str
    """One action is an "int", an "array", a "dict" of `parts`, or a "tuple" of them or else of integers."""
    dtype: str = "int64"
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    """The flat bounds of a box that is not float32, which jaxpg's own bounds only round."""
    parts: Sequence[tuple[str | int, "ActionForm"]] = ()

    @classmethod
    def of(cls, space: spaces.Space, is_part: bool = False) -> "ActionForm":
        """The form of the actions in Gymnasium's `space`."""
        if isinstance(space, spaces.Dict):
            return cls("dict", parts=[(key, cls.of(part, True)) for key, part in space.items()])
        if isinstance(space, spaces.Tuple):
            is_vector = not is_part and all(isinstance(part, spaces.Discrete) for part in space)
            parts = [(index, cls.of(part, True)) for index, part in enumerate(space)]
            return cls("tuple", parts=() if is_vector else parts)
        dtype = np.dtype(space.dtype)
        if not isinstance(space, spaces.Box) or dtype.kind != "f" or dtype == np.float32:
            return cls("int" if isinstance(space, spaces.Discrete) else "array", dtype.name)
        low, high = (np.nan_to_num(bound).ravel().tolist() for bound in (space.low, space.high))
        return cls("array", dtype.name, low, high)

    @classmethod
    def from_stored(cls, stored: "Stored") -> "ActionForm":
        parts = [(key, cls.from_stored(part)) for key, part in stored.get("parts", ())]
        return dataclasses.replace(cls(**stored), parts=parts)

    def batch(self, actions: Action) -> Action:
        """`actions[B, ...]` as a vector environment takes them. It is a copy, which that may change."""
        if self.parts:
            return self._assemble([form.batch(own) for form, own in self._split(actions)])
        batch = actions.astype(self.dtype)
        if self.kind == "tuple":
            return tuple(batch.T)
        if self.low:
            return np.clip(batch, *np.array([self.low, self.high], self.dtype).reshape(2, *batch.shape[1:]))
        return batch

    def each(self, actions: Action) -> Sequence[Action]:
        """`actions[B, ...]` as single environments take them."""
        if self.parts:
            by_part = (form.each(own) for form, own in self._split(actions))
            return [self._assemble(parts) for parts in zip(*by_part, strict=True)]
        if self.kind == "array":
            batch = self.batch(actions)
            return batch if batch.ndim > 1 else [np.asarray(scalar) for scalar in batch]
        return actions.tolist() if self.kind == "int" else [tuple(action) for action in actions.tolist()]

    def _split(self, actions: Action) -> list[tuple["ActionForm", Action]]:
        """In jaxpg's dictionaries every key is text, whatever it is in Gymnasium's."""
        return [(form, actions[str(key) if self.kind == "dict" else key]) for key, form in self.parts]

    def _assemble(self, parts: Sequence[Action]) -> Action:
        return dict(zip(dict(self.parts), parts, strict=True)) if self.kind == "dict" else tuple(parts)


def rows_of(batch: PyTree, rows: np.ndarray | slice | int | None) -> PyTree:
    """Every array in the dictionaries and tuples of `batch`, indexed alike."""
    if isinstance(batch, dict):
        return {key: rows_of(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(rows_of(part, rows) for part in batch)
    return None if batch is None else np.asarray(batch)[rows]
