"""Whole episodes as an .npz file, with a row for each step, one episode after another."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import jax
import numpy as np

from jaxpg.envs.base import Environment
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.host.task import HostTask, info_names
from jaxpg.envs.player import Deal, Move
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import is_game
from jaxpg.envs.wrappers.info import info_shapes, of_each_step, summaries_of
from jaxpg.envs.wrappers.seats import seats_in
from jaxpg.errors import InputError
from jaxpg.spaces.observations import flat_names
from jaxpg.store.output import check_links, check_suffix, streaming
from jaxpg.training.evaluation import Contestant, Evaluator
from jaxpg.training.rules import as_observed

EPISODES_AT_ONCE = 32
"""Only these are in memory."""


def checked_path(out: str | os.PathLike[str], demonstrations: str | None) -> Path:
    check_links(path := check_suffix(out, (".npz",)))
    if demonstrations and os.path.exists(path) and os.path.realpath(path) == os.path.realpath(demonstrations):
        raise InputError(f"{path} has the run's demonstrations, of which it keeps no copy; record to another")
    return path


def kept_info(env: Environment, log_info: Mapping[str, str], action_repeat: int) -> dict[str, str]:
    """Every number in the info. Under a held action each adds up, unless it is logged as "last"."""
    names = info_names(env) if isinstance(env, HostEnvironment) else sorted(info_shapes(env))
    if isinstance(env, HostEnvironment):  # where an entry may come only with success
        seen = {name.replace("-", "_") for name in names}
        names += [name for name in log_info if "*" not in name and name.replace("-", "_") not in seen]
    logged = summaries_of(log_info, names)
    usual = "sum" if action_repeat > 1 else "last"
    return {name: "last" if logged.get(name, usual) == "last" else "sum" for name in names}


def record(
    out: Path, vector: VectorEnv, evaluator: Evaluator, contestant: Contestant, deals: Iterable[Deal]
) -> list[dict[str, jax.Array]]:
    """Write the episodes of `deals` to `out`, and give the results of each."""
    if len(opponents := evaluator.opponents.names) > 1:
        raise InputError(f"record takes one opponent, but the run has {', '.join(opponents)}; give opponent")
    results, columns = [], dict[str, _Column]()
    with streaming(out) as file, contextlib.ExitStack() as spools:
        for deal in deals:
            steps = []
            for move in evaluator.moves(contestant, deal):
                steps.append(_rows(vector, move, deal))
            results.append(evaluator.checked(evaluator.results([move.after], deal)))
            order = np.argsort(np.concatenate([step["episode"] for step in steps]), kind="stable")
            for name in list(steps[0]):
                if name not in columns:  # beside the file, since the system's temporary folder may be memory
                    spool = spools.enter_context(tempfile.TemporaryFile(dir=out.parent))
                    columns[name] = _Column(spool, steps[0][name])
                columns[name].append(np.concatenate([step.pop(name) for step in steps])[order])
        with zipfile.ZipFile(file, "w") as archive:
            for name, column in columns.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    column.write_to(entry)
    return results


def _rows(vector: VectorEnv, move: Move, deal: Deal) -> dict[str, np.ndarray]:
    """One step of the episodes that are still on. The names of a dictionary's entries follow a dot."""
    before, outcome = move.before, move.outcome
    step = {"action": move.action, "reward": outcome.reward, "info": of_each_step(outcome.info)}
    step |= {"terminated": outcome.terminated, "truncated": outcome.truncated, "episode": deal.numbers}
    if is_game(vector.env):
        step["player"] = seats_in(before.envs.state).player
    elif vector.agent_axis:
        step["alive"] = before.envs.state if isinstance(vector, HostTask) else seats_in(before.envs.state)
    step, seen, playing = jax.device_get((step, (before.envs.obs, outcome.final_obs), before.playing))
    step |= {"obs": as_observed(vector, seen[0]), "next_obs": as_observed(vector, seen[1])}
    step["truncated"] = step["truncated"] & ~step["terminated"]
    step["reward"] = step["reward"].astype(np.float32)
    return {name: rows[playing] for name, rows in flat_names(step).items()}


class _Column:
    """An array that grows in a file."""

    def __init__(self, spool: IO[bytes], like: np.ndarray) -> None:
        self._spool, self._shape, self._length = spool, like.shape[1:], 0
        self._dtype = np.dtype(np.float32) if like.dtype.kind == "V" else like.dtype  # .npy lacks bfloat16

    def append(self, rows: np.ndarray) -> None:
        self._spool.write(np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8).data)
        self._length += len(rows)

    def write_to(self, file: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._length, *self._shape)}
        np.lib.format.write_array_header_1_0(file, header)
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, file)
        self._spool.close()
