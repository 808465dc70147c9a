"""Fitting a run into the devices and the memory that this machine has."""

import math
from collections.abc import Sequence

import jax

from jaxpg.config.settings import Config
from jaxpg.errors import InputError
from jaxpg.math.trees import size_in_bytes
from jaxpg.process.hosts import largest
from jaxpg.process.limits import usable_memory
from jaxpg.process.machine import refuse_a_pod
from jaxpg.training.footprint import footprint
from jaxpg.training.layout import Layout, choose_layout
from jaxpg.training.trainer import Trainer

_HEADROOM = 2  # automatic groups leave room for the estimate's error


def check_joined() -> None:
    """Refuse the workers of a TPU pod that have not joined, if possible before the TPU starts."""
    refuse_a_pod()
    refuse_a_pod(is_known=jax.process_count() > 1)


def place(trainer: Trainer) -> tuple[Layout, int]:
    """The layout of the run, and how many episodes a member can play at once on a device; or a refusal."""
    config, tuning = trainer.config, trainer.setup.tuning
    machine = jax.device_count(), jax.process_count()
    if reason := trainer.vector.one_device_because:
        config = _on_one_device(config, reason, on_host=not trainer.vector.loops.are_compiled)
    layout = choose_layout(config, tuning, *machine)
    env_devices = layout.devices // layout.member_devices
    # The least of all hosts', or they would choose different groups.
    room = -int(largest(-_device_memory(layout.devices // jax.process_count()))[0])
    need = footprint(trainer)
    members_on_a_device = math.ceil(config.num_members / layout.member_devices)
    resident = (need.state // env_devices + need.shared) * members_on_a_device
    if jax.default_backend() == "cpu":  # the host's copies are in the same memory
        resident += need.saving * config.num_members * jax.process_count() // layout.devices
    working = need.working // env_devices
    fitting = max(1, (room - resident) // (_HEADROOM * working))
    layout = choose_layout(config, tuning, *machine, fitting=fitting)
    if (total := resident + working * layout.group_size) > room:
        *others, last = _culprits(config, trainer.vector.env.time_limit)
        params, own = map(size_in_bytes, trainer.shapes)
        if own > max(10 * params, total / (4 * config.num_members)):  # far more than an optimiser's state
            others.insert(0, f"the size of the algorithm's state ({own / 1e9:,.1f} GB)")
        raise InputError(
            f"this run needs about {total / 1e9:,.1f} GB of memory on each device, "
            f"which has {room / 1e9:,.1f} GB;\nlower {', '.join(others)}{' or ' if others else ''}{last}"
        )
    return layout, (room - resident) // (_HEADROOM * layout.group_size * need.episode)


def describe_devices(layout: Layout, backend: str) -> str:
    device = jax.local_devices()[0]
    spread = f", sharding {layout.shard}" if layout.devices > 1 else ""
    hosts = f", in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    model = "" if device.device_kind == device.platform else f" ({device.device_kind})"
    path = "" if backend == "auto" else f", on the {backend} path"
    return f"Devices: {layout.devices} × {device.platform}{model}{spread}{hosts}{path}"


def _on_one_device(config: Config, reason: str, on_host: bool) -> Config:
    advice = "; env_workers sets the cores that step it" if on_host else ""
    spread = {name: getattr(config, name) for name in ("devices", "group_size")}
    for name, count in (spread | {"the number of processes": jax.process_count()}).items():
        if count not in ("auto", 1):
            raise InputError(
                f"{name} is {count}, but {reason}, and is trained on one device, one member at a time{advice}"
            )
    return config.replace(devices=1, group_size=1)


def _culprits(config: Config, time_limit: int) -> list[str]:
    """The settings that have grown the run most, against their defaults."""
    usual = Config(algo=config.algo, memory=config.memory, encoder=config.encoder)

    def weights(widths: Sequence[int] | None) -> int:
        return max(1, sum(width**2 for width in widths or ()))

    growth = {
        "num_envs": config.num_envs / usual.num_envs,
        "rollout_length": config.rollout_length / usual.rollout_length,
        "hidden_sizes": weights(config.hidden_sizes) / weights(usual.hidden_sizes),
        "critic_hidden_sizes": weights(config.critic_hidden_sizes) / weights(usual.hidden_sizes),
        "frame_stack": config.frame_stack,
        "memory_size": (config.memory_size / usual.memory_size) ** 2 if config.memory_size else 0,
        "memory_layers": config.memory_layers or 0,
        "conv_channels": weights(config.conv_channels) / weights(usual.conv_channels),
        "reset_pool": config.reset_pool / usual.batch_size,
        "periodic_episodes": config.periodic_episodes / usual.periodic_episodes,
        "max_steps_in_episode": time_limit / usual.rollout_length if config.whole_episodes else 0,
        "num_seeds": config.num_seeds,
        "the sweep": config.num_members / config.num_seeds,
        "group_size": min(config.group_size, config.num_members) if isinstance(config.group_size, int) else 0,
    }
    threshold = max(1, math.sqrt(max(growth.values())))
    grown = sorted((name for name in growth if growth[name] > threshold), key=lambda name: -growth[name])
    if "num_envs" in grown and "rollout_length" not in grown:  # a wide batch can be kept by making it short
        grown.insert(grown.index("num_envs") + 1, "rollout_length")
    return grown or ["num_envs", "rollout_length", "hidden_sizes"]


def _device_memory(local_devices: int) -> int:
    """A GPU's limit is the same whether its memory is taken at once or as it is needed."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or usable_memory() // local_devices
