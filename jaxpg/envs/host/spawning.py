"""Starting an environment's processes afresh. A fork would copy JAX's threads in mid-flight."""

import contextlib
import functools
import os
import signal
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from multiprocessing import reduction, resource_tracker
from typing import Any

import cloudpickle
import gymnasium

from jaxpg.envs.host.parcels import Packed, Parcel
from jaxpg.envs.host.wrappers import OwnFinalObservation
from jaxpg.errors import InputError, describe
from jaxpg.process.limits import GPU_MEMORY_AS_NEEDED

ENDINGS = frozenset({"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"})


@contextlib.contextmanager
def starting_workers(ignored_signals: Collection[str] = ENDINGS) -> Iterator[None]:
    """Processes that are spawned in here only serve this one."""
    # They start as `python -c`, which would import `signal.py` and the like from the current folder.
    added = {"PYTHONSAFEPATH": "1"} | GPU_MEMORY_AS_NEEDED
    added = {name: value for name, value in added.items() if name not in os.environ}
    os.environ.update(added)
    resource_tracker.ensure_running()  # starting it would unblock the signals
    # Ctrl-C reaches them too, but the run needs them until it has saved.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [getattr(signal, name) for name in ignored_signals])
    # They would run the script again, and so train. What it defines is pickled by value.
    script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        sys.modules["__main__"] = script
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def without_forks() -> Iterator[None]:
    """An `AsyncVectorEnv` that the user's code builds in here spawns its processes."""
    kind: Any = gymnasium.vector.AsyncVectorEnv
    before = vars(kind)["__init__"]
    if not isinstance(before, functools.partialmethod):  # this may be nested
        kind.__init__ = functools.partialmethod(_init_by_spawning, before)
    try:
        yield
    finally:
        kind.__init__ = before


def _init_by_spawning(
    env: gymnasium.vector.AsyncVectorEnv,
    init: Callable[..., None],
    env_fns: Sequence[Callable[[], gymnasium.Env]],
    shared_memory: bool = True,
    copy: bool = True,
    context: str | None = None,
    *others: object,
    **options: object,
) -> None:
    if context == "fork":
        raise InputError("an AsyncVectorEnv must not fork a process that runs JAX; leave out its context")
    try:
        recipes = [_Recipe(make) for make in env_fns]
    except Exception as error:
        raise InputError(
            f"the function of an AsyncVectorEnv cannot be sent to its process ({describe(error)}); "
            "make what it needs inside it, or use a SyncVectorEnv"
        ) from error
    with starting_workers(ENDINGS - {"SIGTERM"}):  # by which Gymnasium closes them
        init(env, recipes, shared_memory, copy, context or "spawn", *others, **options)
    env.env_fns = env_fns


class _Recipe:
    """Calls `make`, in this process or a new one."""

    def __init__(self, make: Callable[[], gymnasium.Env]) -> None:
        self._make, self._parcel = make, Parcel(make)

    def __call__(self) -> gymnasium.Env:
        return self._make()

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial, (_build_in_a_worker, self._parcel)


def _build_in_a_worker(parcel: Parcel[Callable[[], gymnasium.Env]]) -> gymnasium.Env:
    # An answer may hold a class that came by value, and so has no name here.
    reduction.ForkingPickler.dumps = staticmethod(cloudpickle.dumps)  # type: ignore[assignment,method-assign]
    return OwnFinalObservation(open_in_a_worker(parcel)())


def open_in_a_worker(parcel: Parcel[Packed], seed: int | None = None) -> Packed:
    os.environ.pop("PYTHONSAFEPATH", None)  # a script that the environment runs may import its neighbours
    # The parcel brings every id, and a package such as ale_py registers its own again when imported.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    return parcel.open(seed)
