"""What a run asks of an MJX environment that is built for it, through whatever source names that."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Needs(NamedTuple):
    """Each is None outside a run."""

    num_envs: int | None = None
    impl: str | None = None
    """The implementation to take, unless the options name one. None leaves it to the machine."""


_NEEDS: ContextVar[Needs | None] = ContextVar("needs", default=None)


@contextlib.contextmanager
def building_for(num_envs: int, impl: str | None = None) -> Iterator[None]:
    """Within it, `needs` gives these."""
    token = _NEEDS.set(Needs(num_envs, impl))
    try:
        yield
    finally:
        _NEEDS.reset(token)


def needs() -> Needs:
    return _NEEDS.get() or Needs()
