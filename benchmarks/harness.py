"""Running jaxpg and its peers in processes of their own, and reporting what they measure."""

import contextlib
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import tomli_w

from benchmarks.workloads import Workload


def run_jaxpg(
    settings: Mapping[str, Any], environment: Mapping[str, str] | None = None, checkout: Path | None = None
) -> dict[str, Any]:
    """The summary of one `jaxpg train --no-preset`, with its `rows` and the process's `peak_mb`.

    With `checkout` it runs the jaxpg in that folder.
    """
    with tempfile.TemporaryDirectory() as folder:
        config, out = Path(folder, "settings.toml"), Path(folder, "run")
        config.write_text(tomli_w.dumps(settings))
        command = [sys.executable, "-m", "jaxpg", "train", "--no-preset", "--config", config, "--out", out]
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env={**os.environ, **(environment or {})}, cwd=checkout
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise RuntimeError(f"jaxpg train exited {process.returncode} with {dict(settings)}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        return json.loads((out / "summary.json").read_text()) | {"peak_mb": peak_bytes / 1e6, "rows": rows}


@contextlib.contextmanager
def peer(
    name: str,
    workload: Workload,
    environment: Mapping[str, str] | None = None,
    module: str = "benchmarks.peers",
) -> Iterator[Callable[[], dict[str, float]]]:
    """Compile a peer, and give the function that times one run of it. It sleeps in between."""
    command = [sys.executable, "-m", module, name, json.dumps(workload._asdict())]
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
    ) as process:
        assert process.stdin and process.stdout
        requests, answers = process.stdin, process.stdout

        def answer() -> dict[str, float]:
            if not (line := answers.readline()):
                raise RuntimeError(f"{name} stopped; is its extra installed?")
            return json.loads(line)

        def timed_run() -> dict[str, float]:
            print(file=requests, flush=True)
            return ready | answer()

        try:
            ready = answer()
            yield timed_run
        finally:
            process.kill()


@contextlib.contextmanager
def empty_cache() -> Iterator[dict[str, str]]:
    """The environment variables of a compilation cache that starts cold."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def median_and_range(values: Sequence[float], form: str = ".2f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    names = (
        [line for line in cpuinfo.read_text().splitlines() if "model name" in line]
        if cpuinfo.exists()
        else []
    )
    return {
        "processor": names[0].split(": ")[1] if names else platform.processor(),
        "cores": psutil.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jaxpg", "jax", "jaxlib", "gymnax", "rejax")},
    }


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine(), **content}, indent=1) + "\n")
