"""Everything that is tuned by backend, and the settings that choose. It changes only rounding."""

from typing import Literal, NamedTuple

from jaxpg.kinds import Choice
from jaxpg.setting import Group, Setting, Word

Backend = Literal["auto", "cpu", "gpu", "fused", "tpu", "plain"]


class Tuning(NamedTuple):
    """How to lay the same arithmetic out on one kind of device. The defaults are the plain path."""

    cpu_products: bool = False
    """Write the layers for XLA's CPU kernels: `cpu.py`."""

    cheap_branches: bool = False
    """Branch on the data to skip work. On a GPU, each such branch would wait for the host."""

    few_launches: bool = False
    """Spend arithmetic to save kernel launches: `fusion.py`, `packing.py`, `networks/joint.py`."""

    kernels: bool = False
    """Train the built-in dense network through kernels of our own: `kernels/`, `networks/fused.py`."""

    fixed_loops: bool = False
    """Spend arithmetic to avoid loops whose length depends on the data: each turn waits for the host."""

    differentiable: bool = False
    """Give every loop a fixed length, whatever that costs, so that `grad` can pass it."""

    unroll: int = 1
    """Steps of the rollout in each turn of its loop."""

    descent_unroll: int = 1
    """Gradient steps in each turn of their loop, with `few_launches`."""

    piece_samples: int | None = None
    """Samples that a network sees at a time, so that activations stay in cache. None is all."""

    shard_samples: int = 16384
    """The fewest samples of a minibatch for which a device of their own pays."""

    group_envs: int | None = None
    """Environments, over all members, that a device steps at once. None is as many as fit."""

    xla_flags: tuple[str, ...] = ()

    spares_compiler: bool = False
    """Optimise less where that saves more time than it costs: `compiling.py`."""


TUNING = {
    "plain": Tuning(),
    "cpu": Tuning(
        cpu_products=True,
        cheap_branches=True,
        piece_samples=512,
        shard_samples=512,
        group_envs=1,  # batched matrix products are slower than one member after another
        xla_flags=(
            "--xla_cpu_prefer_vector_width=512",
            # A loop that touches less than this, such as a narrow rollout, becomes one kernel.
            "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=262144",
        ),
        spares_compiler=True,
    ),
    "gpu": Tuning(few_launches=True, fixed_loops=True, unroll=2),
    "fused": Tuning(few_launches=True, kernels=True, fixed_loops=True, unroll=2, descent_unroll=2),
    "tpu": Tuning(),
}


DIFFERENTIABLE = Tuning(fixed_loops=True, differentiable=True)

# With a plus, a kind of command joins XLA's own list instead of replacing it.
_OVER_LOOPS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL", "--xla_gpu_graph_min_graph_size=1"

GPU_CANDIDATES = {
    "command buffers": _OVER_LOOPS,
    "unrolled command buffers": (*_OVER_LOOPS, "--xla_gpu_command_buffer_unroll_loops=true"),
}
"""XLA's flags that only a timing can judge. They are off, and `jaxpg bench` tries them."""


class ArithmeticSettings(Group):
    """The arithmetic. See [Scaling](scaling.md)."""

    backend: Word[Backend] = Setting(
        Choice(),
        "auto",
        "the kind of device that the [arithmetic is laid out for](scaling.md#the-tuned-paths); auto is the "
        "one that runs it, and fused adds kernels of our own for an H100",
        "resumable",
    )
    precision: Word[Literal["float32", "bfloat16", "highest"]] = Setting(
        Choice(),
        "float32",
        "the [precision](scaling.md#precision) of the layers' products; an accelerator rounds float32's "
        "inputs, and highest is true float32",
    )

    @property
    def layer_dtype(self) -> str:
        return "bfloat16" if self.precision == "bfloat16" else "float32"
