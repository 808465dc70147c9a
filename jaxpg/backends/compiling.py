"""How hard XLA works on each program of a run. On a CPU, a simulator's step takes most of a start-up."""

import os
from typing import Literal, TypeAlias

import jax

from jaxpg.backends.tuning import Tuning

Options: TypeAlias = dict[str, int | bool]

_LEVEL = "xla_backend_optimization_level"
# They compile in half the time, and a small network's loops run up to half as long again. JAX 0.11 has none.
_OLDER_EMITTERS: Options = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

_RUNS_ONCE: Options = {_LEVEL: 0, "xla_cpu_parallel_codegen_split_count": 1, **_OLDER_EMITTERS}
# A long step is thousands of small operations, which the higher levels make no faster.
_WITH_A_LONG_STEP: dict[str, Options] = {"advance": {_LEVEL: 1}, "evaluate": {_LEVEL: 1, **_OLDER_EMITTERS}}


def options_for(
    program: Literal["init", "advance", "evaluate"], tuning: Tuning, long_step: bool = False
) -> Options:
    """The compiler's options for that program. What `XLA_FLAGS` sets is left as it is."""
    if not tuning.spares_compiler:
        return {}
    options = _RUNS_ONCE if program == "init" else _WITH_A_LONG_STEP[program] if long_step else {}
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
