"""How hard XLA works on each program of a run. On a CPU, compiling takes most of a start-up."""

import os
from typing import Literal, TypeAlias

import jax

from jaxpg.backends.tuning import Tuning

Options: TypeAlias = dict[str, int | bool]

_LEVEL = "xla_backend_optimization_level"
# They compile in half the time, and a small network's loops run up to half as long again. JAX 0.11 has none.
_OLDER_EMITTERS: Options = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

_OPTIONS: dict[str, Options] = {
    "init": {_LEVEL: 0, "xla_cpu_parallel_codegen_split_count": 1, **_OLDER_EMITTERS},  # it runs once
    "advance": {},
    "evaluate": {_LEVEL: 1, **_OLDER_EMITTERS},  # a few percent of a run
}


def options_for(
    program: Literal["init", "advance", "evaluate"], tuning: Tuning, long_step: bool = False
) -> Options:
    """The compiler's options for that program. What `XLA_FLAGS` sets is left as it is."""
    if not tuning.spares_compiler:
        return {}
    # A long step is thousands of small operations, which the higher levels make hardly faster.
    options = ({_LEVEL: 1} if long_step else {}) | _OPTIONS[program]
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
