"""Where the wide workload's time goes, and what share of the machine's matrix-product rate it reaches."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jaxpg
from benchmarks import harness
from benchmarks.workloads import WORKLOADS

_ROUNDS = 9
_SIDE = 1024


def flops_per_step(epochs: int, sizes: tuple[int, ...] = (4, 64, 64), outputs: int = 2 + 1) -> int:
    """Of both networks: one forward pass to collect, and a forward and backward pass in each epoch."""
    first, rest = 2 * sizes[0] * sizes[1], 2 * sizes[1] * sizes[2] + sizes[2] * outputs
    return 2 * (first + rest + epochs * (2 * first + 3 * rest))


def main() -> None:
    wide = WORKLOADS["wide"]
    rate = statistics.median(harness.run_jaxpg(wide.settings())["steps_per_second"] for _ in range(3))
    product_seconds = wide.batch_size / rate
    config = jaxpg.Config(**wide.settings())
    jaxpg.configure(config)
    import jax

    # Each device works on its own share with no exchange, so the sum leaves the waiting out.
    devices = jax.devices()
    trainer = jaxpg.make_trainer(config.replace(num_envs=wide.num_envs // len(devices)))
    state = trainer.init(jax.random.key(0))
    rollout = jax.jit(trainer.collect)(state)[1]
    batch = jax.jit(trainer.estimate)(state, rollout)[1]
    square = jax.random.normal(jax.random.key(0), (_SIDE, _SIDE))

    def on_every_device(function: Callable[..., Any], *inputs: Any) -> Callable[[], float]:
        compiled, copies = jax.jit(function), [jax.device_put(inputs, device) for device in devices]

        def seconds() -> float:
            started = time.perf_counter()
            jax.block_until_ready([compiled(*copy) for copy in copies])
            return time.perf_counter() - started

        return seconds

    timers = {
        "rollout": on_every_device(trainer.collect, state),
        "estimate": on_every_device(trainer.estimate, state, rollout),
        "update": on_every_device(trainer.improve, state, batch),
        "products": on_every_device(lambda matrix: matrix @ matrix @ matrix @ matrix @ matrix, square),
    }
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(_ROUNDS)]
    parts = {name: statistics.median(one[name] for one in rounds) for name in timers}
    peak = len(devices) * 4 * 2 * _SIDE**3 / parts.pop("products")
    reached = flops_per_step(wide.epochs) * wide.batch_size / product_seconds
    parts["host, evaluation and waiting between devices"] = product_seconds - sum(parts.values())
    rows = [
        (name, f"{1e3 * seconds:.1f}", f"{seconds / product_seconds:.0%}") for name, seconds in parts.items()
    ]
    harness.print_table(("part", "ms an iteration", "share"), rows)
    print(f"\n{reached / 1e9:.0f} GFLOP/s, {reached / peak:.0%} of the {peak / 1e9:.0f} of large products")


if __name__ == "__main__":
    main()
