"""Actions that consist of others, such as a mode with a set-point. Their parts are drawn independently."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from jax import Array

from jaxpg.errors import InputError
from jaxpg.math.distributions import Joint
from jaxpg.spaces.base import ActionSpace, Stored
from jaxpg.types import Action


@dataclass(frozen=True, init=False, repr=False)
class _Composite(ActionSpace):
    _parts: tuple[tuple[str | int, ActionSpace], ...]

    def __init__(self, parts: Iterable[tuple[str | int, ActionSpace]]) -> None:
        object.__setattr__(self, "_parts", tuple(parts))
        if not self._parts or not all(isinstance(part, ActionSpace) for _, part in self._parts):
            raise InputError(f"{self} needs at least one part, and each must be a space of jaxpg's")

    @abstractmethod
    def _assemble(self, each: Iterable[Action]) -> Action:
        """One thing for each part, in the container of its actions."""

    def __getitem__(self, key: str | int) -> ActionSpace:
        return self.parts[key]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._assemble(self.parts.values())})"

    @property
    def parts(self) -> Mapping[str | int, ActionSpace]:
        return dict(self._parts)

    @property
    def segments(self) -> tuple[tuple[int, bool], ...]:
        return tuple(segment for _, part in self._parts for segment in part.segments)

    def distribution(self, outputs: Array, log_std: Array, squash: bool) -> Joint:
        spreads = self._cut(log_std, lambda part: part.continuous_size)
        each = zip(self._parts, self._cut(outputs, lambda part: part.policy_size), spreads, strict=True)
        return Joint(
            self._assemble(part.distribution(own, spread, squash) for (_, part), own, spread in each)
        )

    def to_environment(self, sample: Action, squash: bool = False) -> Action:
        return self._assemble(part.to_environment(sample[key], squash) for key, part in self._parts)

    def from_environment(self, action: Action, squash: bool = False) -> Action:
        return self._assemble(part.from_environment(action[key], squash) for key, part in self._parts)

    def nearest(self, action: Action) -> Action:
        return self._assemble(part.nearest(action[key]) for key, part in self._parts)

    def from_uniform(self, draws: Array) -> Action:
        each = zip(self._parts, self._cut(draws, lambda part: part.policy_size), strict=True)
        return self._assemble(part.from_uniform(own) for (_, part), own in each)

    def zero(self) -> Action:
        return self._assemble(part.zero() for _, part in self._parts)

    def clipped(self, sample: Action, squash: bool) -> list[Array]:
        return [flags for key, part in self._parts for flags in part.clipped(sample[key], squash)]

    def covers(self, other: ActionSpace) -> bool:
        alike = self.without_bounds() == other.without_bounds()
        return alike and all(part.covers(other.parts[key]) for key, part in self._parts)

    def without_bounds(self) -> object:
        return self._assemble(part.without_bounds() for _, part in self._parts)

    def stored(self) -> Stored:
        return {"kind": type(self).__name__, "parts": [[key, part.stored()] for key, part in self._parts]}

    @classmethod
    def from_fields(cls, fields: Stored) -> Self:
        space = object.__new__(cls)
        _Composite.__init__(space, ((key, cls.from_stored(part)) for key, part in fields["parts"]))
        return space

    def _cut(self, array: Array, size_of: Callable[[ActionSpace], int]) -> list[Array]:
        start, pieces = 0, []
        for _, part in self._parts:
            pieces.append(array[..., start : (start := start + size_of(part))])
        return pieces


class Dict(_Composite):
    """An action that is a dictionary, such as `Dict(mode=Discrete(3), watts=Box.between(0, 400, ()))`.

    Its parts are in the order of their names, whatever order they are given in.
    """

    def __init__(self, spaces: Mapping[str, ActionSpace] | None = None, /, **more: ActionSpace) -> None:
        super().__init__(sorted({**(spaces or {}), **more}.items(), key=lambda item: item[0]))

    def _assemble(self, each: Iterable[Action]) -> Action:
        return dict(zip(self.parts, each, strict=True))


class Tuple(_Composite):
    """An action that is a tuple, such as `Tuple([Discrete(3), Box.between(0, 400, ())])`."""

    def __init__(self, spaces: Iterable[ActionSpace]) -> None:
        super().__init__(enumerate(spaces))

    def _assemble(self, each: Iterable[Action]) -> Action:
        return tuple(each)
