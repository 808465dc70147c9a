"""Several processes as one run, through `jax.distributed`."""

import atexit
import contextlib
import ipaddress
import itertools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxpg.errors import InputError, RunError, describe

DEATH_NOTICE_SECONDS = 30
"""How long the others wait for a silent process before they exit."""

_PATIENT_SECONDS = 7 * 24 * 3600  # a dead process is noticed by its silence, so a live one may take its time
_FAILING_SECONDS = 3 * DEATH_NOTICE_SECONDS  # enough for process 0 to finish its trackers
_GATHER_BYTES = 2**24  # the most of other processes' data that passes through a device at once
_EXITED = "has exited"
_meeting_numbers = itertools.count()
_out_of_step = threading.Event()


class _PeerLeft(RunError):
    """Another process has failed or exited, and has said so."""


class Hosts(NamedTuple):
    """This process's place among several: either the first three fields, or `cluster`."""

    coordinator: str | None = None
    """The `host:port` at which process 0 listens."""
    num_processes: int | None = None
    """How many processes train together."""
    process_id: int | None = None
    """Which one this is, from 0."""
    cluster: str | None = None
    """"slurm" or "auto", to let JAX find the other three."""

    def check(self) -> None:
        if self.cluster or not any(value is not None for value in self):
            return
        if self.coordinator is None or self.num_processes is None or self.process_id is None:
            raise InputError("give coordinator, num_processes and process_id together, or cluster")
        if not 0 <= self.process_id < self.num_processes:
            raise InputError(f"process_id must be from 0 to num_processes - 1, not {self.process_id}")
        host, _, port = self.coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"coordinator must be HOST:PORT, not '{self.coordinator}'")

    def join(self) -> None:
        """Wait for the other processes. Nothing looks for a cluster unless asked to."""
        if not any(self):
            return
        import jax

        if "JAX_ENABLE_PREEMPTION_SERVICE" not in os.environ:  # it takes SIGTERM, and only makes a note of it
            jax.config.update("jax_enable_preemption_service", False)
        detection = {None: "deactivate", "auto": None}.get(self.cluster, self.cluster)
        try:
            with _ended_by_ctrl_c():
                jax.distributed.initialize(
                    self.coordinator,
                    self.num_processes,
                    self.process_id,
                    cluster_detection_method=detection,
                    coordinator_bind_address=self.coordinator if self._on_loopback() else None,
                    heartbeat_timeout_seconds=DEATH_NOTICE_SECONDS,
                    shutdown_timeout_seconds=_PATIENT_SECONDS,
                )
        except ValueError as error:
            raise InputError(f"cannot join the cluster: {error}") from error
        except RuntimeError as error:
            raise RunError(f"cannot join the other processes: {describe(error)}") from error
        atexit.register(_exit_together)  # later than JAX's own shutdown, so it runs first

    def _on_loopback(self) -> bool:
        host = (self.coordinator or "").rpartition(":")[0].strip("[]")
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def has_peers() -> bool:
    """Whether this process has joined others. It starts no backend, and imports nothing."""
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def is_primary() -> bool:
    """Whether this is the one process that writes logs."""
    import jax

    return jax.process_index() == 0


def to_host(tree: Any) -> Any:
    """Whole NumPy copies of arrays, wherever their parts are. Every process has to call it."""
    import jax
    import numpy as np

    if has_peers():
        barrier()
        tree = jax.tree.map(_gathered, tree)
    if jax.default_backend() == "cpu":
        # There, `device_get` keeps a view of the buffer, which then cannot be donated.
        return jax.tree.map(np.array, tree)
    # `device_get` starts every transfer before it waits. Only what does not own its memory is copied.
    return jax.tree.map(lambda leaf: np.require(leaf, requirements="O"), jax.device_get(tree))


def largest(*values: float) -> list[float]:
    """The largest of each value over the processes, so that all decide alike."""
    if not has_peers():
        return list(values)
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    barrier()
    return process_allgather(np.array([values], np.float32), tiled=True).max(0).tolist()


def barrier() -> None:
    """Wait until every process is here, or raise `RunError` if one has left.

    A collective cannot do that: on a CPU it gives up after 30 s, and on a GPU it waits for ever.
    """
    for process, news in _meet(None, _PATIENT_SECONDS).items() if has_peers() else ():
        raise _PeerLeft(f"process {process} {news}")


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """An error in here fails the other processes at their next barrier, unless they have failed too."""
    import jax

    try:
        yield
    except BaseException as error:
        if not has_peers() or isinstance(error, _PeerLeft):
            raise
        if isinstance(error, jax.errors.JaxRuntimeError) or type(error) is KeyboardInterrupt:
            _out_of_step.set()
        elif not isinstance(error, KeyboardInterrupt):  # its subclass is a stop on which they have agreed
            cause = error if isinstance(error, InputError | RunError) else describe(error)
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                _meet(f"failed: {cause}", _FAILING_SECONDS)
        raise


def is_out_of_step() -> bool:
    """Whether the others may be in a collective that waits for this process, until it dies."""
    return _out_of_step.is_set()


def _meet(news: str | None, seconds: int) -> dict[str, str]:
    """Wait at the coordinator, and give the news that any process has brought, by its number."""
    from jax._src.distributed import global_state  # JAX has no public barrier

    client: Any = global_state.client
    folder = f"jaxpg/{next(_meeting_numbers)}/"
    try:
        if news:
            client.key_value_set(f"{folder}{global_state.process_id}", news.encode(errors="replace").decode())
        client.wait_at_barrier("jaxpg", 1000 * seconds)
        return {key.removeprefix(folder): value for key, value in client.key_value_dir_get(folder)}
    except RuntimeError:
        _out_of_step.set()
        raise


def _exit_together() -> None:
    """Stay until every process exits, since one that is gone counts as dead. One that crashed is dead."""
    if not has_peers():
        return
    has_crashed = isinstance(getattr(sys, "last_value", None), Exception) or is_out_of_step()
    seconds = DEATH_NOTICE_SECONDS if has_crashed else _PATIENT_SECONDS
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    from jax._src.distributed import global_state

    try:
        with _ended_by_ctrl_c():
            while list(_meet(_EXITED, seconds).values()) != [_EXITED] * global_state.num_processes:
                pass  # one that was still in a run has now heard of this exit
    except RuntimeError:
        os._exit(1)  # JAX's shutdown would wait for processes that are not coming


def _gathered(array: object) -> object:
    """An array that is spread over processes, in host memory. No device has to hold a large one whole."""
    import jax
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    if not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated:
        return array
    if array.nbytes <= _GATHER_BYTES:
        return np.array(process_allgather(array, tiled=True))
    places = array.sharding.devices_indices_map(array.shape)
    row_each = jax.NamedSharding(jax.sharding.Mesh(np.array(list(places)), ("devices",)), jax.P("devices"))
    ours = {shard.device: np.asarray(shard.data).reshape(1, -1) for shard in array.addressable_shards}
    whole = np.empty(array.shape, array.dtype)
    stride = max(1, _GATHER_BYTES // (len(places) * whole.itemsize))
    for start in range(0, next(iter(ours.values())).size, stride):
        piece = slice(start, start + stride)
        rows = [jax.device_put(row[:, piece], device) for device, row in ours.items()]
        spread = jax.make_array_from_single_device_arrays((len(places), rows[0].size), row_each, rows)
        for place, row in zip(places.values(), process_allgather(spread, tiled=True), strict=True):
            whole[place].flat[piece] = row
    return whole


@contextlib.contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """JAX waits for the others in C++, for minutes, and a handler written in Python would wait with it."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
