"""Tuning the process for a run, before JAX starts."""

import os

from jaxpg.backends.tuning import TUNING
from jaxpg.config.settings import Config
from jaxpg.process.cache import has_cache_folder, use_compilation_cache
from jaxpg.process.hosts import Hosts, has_peers
from jaxpg.process.limits import GPU_MEMORY_AS_NEEDED, usable_cores, visible_cores
from jaxpg.process.machine import (
    compute_in_the_callers_thread,
    default_xla_flag,
    keep_freed_memory,
    keep_to_this_host,
    likely_backend,
    put_on_own_devices,
    set_defaults,
)
from jaxpg.training.layout import choose_layout

_SUITES_ON_THE_HOST = ("gym/", "envpool/")


def configure(config: Config, hosts: Hosts | None = None) -> None:
    """Tune this process for `config` as the command line does. Call it before JAX first computes.

    On a CPU it makes a device of each core that the run can use, with one thread each, and
    asks XLA for wide vectors. On a GPU it takes memory only as it is needed. In a single process it
    also turns on the compilation cache. Whatever you have set in the environment wins.
    """
    hosts = hosts or Hosts()
    hosts.check()
    backend, is_alone = likely_backend(), not (any(hosts) or has_peers())
    if is_alone:
        keep_to_this_host()
    set_defaults(GPU_MEMORY_AS_NEEDED)
    for flag in TUNING[backend].xla_flags:
        default_xla_flag(flag)
    if backend == "cpu":
        _divide_cores(config, hosts.num_processes or 1)
        keep_freed_memory()
        if config.env.startswith(_SUITES_ON_THE_HOST) or ":" in config.env:
            compute_in_the_callers_thread()
    if is_alone:
        use_compilation_cache()
        return
    # JAX writes its cache only in process 0, which would then skip its share of a GPU's autotuning.
    if backend == "gpu" and has_cache_folder():
        default_xla_flag("--xla_gpu_shard_autotuning=false")
    hosts.join()
    put_on_own_devices()


def _divide_cores(config: Config, processes: int) -> None:
    cores = usable_cores()
    if config.env.startswith(_SUITES_ON_THE_HOST):  # one device, with threads only for large products
        threads = cores if config.encoder == "cnn" else 2 if config.algo == "sac" else 1  # SAC: one a critic
        os.environ.setdefault("PJRT_NPROC", str(min(threads, cores)))
        return
    available = config.devices if isinstance(config.devices, int) else cores * processes
    devices = choose_layout(config, TUNING["cpu"], available, processes).devices // processes
    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        default_xla_flag(f"--xla_force_host_platform_device_count={devices}")
    small = config.steps_per_minibatch < 2 * TUNING["cpu"].shard_samples
    if small or devices > 1:  # handing small operations between threads costs more than it gains
        os.environ.setdefault("PJRT_NPROC", "1")
    elif cores < visible_cores():  # XLA would start a thread for each, whatever the quota
        os.environ.setdefault("PJRT_NPROC", str(cores))
