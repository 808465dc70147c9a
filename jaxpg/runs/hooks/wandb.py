"""The settings, the logged rows and the final scores again, as a run of Weights & Biases."""

import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path

import wandb

from jaxpg.config.settings import Config
from jaxpg.store.folder import WANDB_ID, Summary
from jaxpg.store.logs import Row
from jaxpg.store.output import replace_file
from jaxpg.types import Value

_PATIENCE_SECONDS = 60  # for a server that does not answer; wandb's own has no end


class WandbLog:
    """One W&B run for a run folder, which keeps its id. The `WANDB_` variables say where it goes.

    Each row is a W&B step. A resume writes every row from the first, and those that the server has
    are left out, so none is doubled or lost, wherever the run was killed.
    """

    def __init__(self, folder: Path | None, config: Config) -> None:
        self._several = config.num_members > 1
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "jaxpg"),
            name=os.environ.get("WANDB_NAME", folder.resolve().name if folder else None),
            dir=folder,
            id=_stored_id(folder) if folder else None,
            resume="allow",
            reinit="create_new",  # the caller may have a run of their own
            config=_shareable(config),
            settings=wandb.Settings(
                console="off",
                finish_timeout=_PATIENCE_SECONDS,
                # These would send the command line, the script and paths of this machine.
                x_disable_meta=True,
                x_save_requirements=False,
                disable_git=True,
                save_code=False,
                program="jaxpg",
            ),
        )
        self._run.define_metric("*", step_metric="step")
        self._rows_seen, self._rows_on_server = 0, self._run.step

    def write(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if self._rows_seen >= self._rows_on_server:
                self._run.log({"step": row["step"]} | self._named(row, ""), step=self._rows_seen, commit=True)
            self._rows_seen += 1

    def finish(self, summary: Summary | None) -> None:
        for entry in summary["members"] if summary else ():
            self._run.summary.update(self._named(entry | entry["settings"], "final/"))
        self._run.finish(exit_code=0 if summary else 1)

    def _named(self, entries: Row, prefix: str) -> dict[str, float]:
        """The numbers of a member's row or result. A missing value is left out."""
        prefix += f"member_{entries['member']}/" if self._several else ""
        return {
            prefix + name: value
            for name, value in entries.items()
            if name not in ("step", "member") and isinstance(value, int | float)
        }


def _shareable(config: Config) -> dict[str, Value]:
    """The settings, less what may be a secret or a path: a constructor's arguments, and other free text."""
    settings = config.settings()
    del settings["env_options"]
    for table in ("env_params", "algo_options"):
        settings[table] = {name: value for name, value in settings[table].items() if _is_numeric(value)}
    settings["eval_tasks"] = list(config.eval_tasks)
    opponents = [Path(name).name for name in config.eval_opponents]
    paths = {
        name: Path(settings[name]).name
        for name in ("init_from", "teacher", "demonstrations")
        if name in settings
    }
    return settings | paths | {"eval_opponents": opponents}


def _is_numeric(value: object) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list | tuple) else isinstance(value, int | float)


def _stored_id(folder: Path) -> str:
    """W&B names files after it, so one that is not as we write them is replaced."""
    path = folder / WANDB_ID
    if not (path.exists() and re.fullmatch(rb"[\w-]+", path.read_bytes().strip())):
        replace_file(path, uuid.uuid4().hex.encode())
    return path.read_text("utf-8").strip()
