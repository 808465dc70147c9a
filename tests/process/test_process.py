"""What `configure` asks of XLA, on machines other than this one."""

import os
import sys
import types

import pytest

from jaxpg import Config, Hosts, InputError
from jaxpg.cli.main import main
from jaxpg.process import machine
from jaxpg.runs import configure as process


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Empty, in a process that has not imported JAX, and with nothing set that would outlast the test."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine, "sys", types.SimpleNamespace(modules=sys.modules.copy()))
    machine.sys.modules.pop("jax", None)
    monkeypatch.setattr(process, "use_compilation_cache", lambda: None)
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(process, "put_on_own_devices", lambda: None)
    monkeypatch.setattr(Hosts, "join", lambda hosts: None)


def test_xla_flags_may_name_a_file(tmp_path):
    (file := tmp_path / "flags.txt").write_text("--xla_cpu_prefer_vector_width=128\n--xla_dump_to=here\n")
    os.environ |= {"XLA_FLAGS": str(file), "JAX_PLATFORMS": "cpu"}
    process.configure(Config())
    flags = os.environ["XLA_FLAGS"].split()
    assert flags[:2] == file.read_text().split() and all(flag.startswith("--") for flag in flags)
    assert "--xla_force_host_platform_device_count=1" in flags
    assert "--xla_cpu_prefer_vector_width=512" not in flags

    os.environ["XLA_FLAGS"] = str(tmp_path / "absent")
    with pytest.raises(InputError, match="XLA_FLAGS must"):
        process.configure(Config())


@pytest.mark.parametrize(
    ("settings", "cores", "threads"),
    [({}, 8, 1), ({"encoder": "cnn"}, 8, 8), ({"algo": "sac"}, 8, 2), ({"algo": "sac"}, 1, 1)],
)
def test_on_the_host_only_a_large_update_gets_threads(monkeypatch, settings, cores, threads):
    monkeypatch.setattr(process, "usable_cores", lambda: cores)
    os.environ["JAX_PLATFORMS"] = "cpu"
    process.configure(Config(env="gym/Any-v0", **settings))
    assert os.environ["PJRT_NPROC"] == str(threads)


@pytest.mark.parametrize(
    ("settings", "devices", "threads"), [({"num_seeds": 128}, 2, 1), ({"devices": 1}, 1, 2)]
)
def test_a_quota_bounds_devices_and_threads(monkeypatch, settings, devices, threads):
    monkeypatch.setattr(process, "visible_cores", lambda: 192)
    monkeypatch.setattr(process, "usable_cores", lambda: 2)
    os.environ["JAX_PLATFORMS"] = "cpu"
    process.configure(Config(num_envs=4096, **settings))
    assert f"--xla_force_host_platform_device_count={devices}" in os.environ["XLA_FLAGS"].split()
    assert os.environ["PJRT_NPROC"] == str(threads)


@pytest.mark.parametrize(
    ("has_gpu", "variables", "backend"),
    [
        (True, {}, "gpu"),
        (True, {"CUDA_VISIBLE_DEVICES": "1", "JAX_PLATFORMS": "cuda,cpu"}, "gpu"),
        (False, {}, "cpu"),
        (False, {"JAX_PLATFORMS": "cuda,cpu"}, "cpu"),
        (True, {"CUDA_VISIBLE_DEVICES": ""}, "cpu"),
        (True, {"JAX_PLATFORMS": "cpu"}, "cpu"),
    ],
)
def test_the_cuda_plugin_counts_only_with_a_gpu(tmp_path, monkeypatch, has_gpu, variables, backend):
    plugins = [types.SimpleNamespace(name="xla_cuda13")]
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: plugins)
    monkeypatch.setattr(machine, "_NVIDIA_DEVICES", [tmp_path if has_gpu else tmp_path / "absent"])
    os.environ |= variables
    process.configure(Config())
    assert ("xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")) == (backend == "cpu")


@pytest.mark.parametrize(
    "set_up", [lambda: process.configure(Config()), lambda: main(["plot", "absent"], own_process=True)]
)
def test_a_gpu_s_memory_is_taken_as_needed_unless_the_user_says_otherwise(set_up):
    set_up()
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
    set_up()
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "true"


@pytest.mark.parametrize("has_folder", [False, True])
def test_among_several_processes_none_waits_for_another_s_cache(monkeypatch, has_folder):
    monkeypatch.setattr(process, "likely_backend", lambda: "gpu")
    monkeypatch.setattr(process, "has_cache_folder", lambda: has_folder)
    monkeypatch.setattr(process, "use_compilation_cache", lambda: pytest.fail("only process 0 would fill it"))
    process.configure(Config(), Hosts("127.0.0.1:9", 2, 0))
    assert ("--xla_gpu_shard_autotuning=false" in os.environ.get("XLA_FLAGS", "")) == has_folder


@pytest.mark.parametrize(
    "pod",
    [
        {"TPU_WORKER_HOSTNAMES": "a.invalid,b.invalid"},
        {"TPU_PROCESS_ADDRESSES": "a.invalid:1,b.invalid:1"},
        {"TPU_HOST_BOUNDS": "1,1,2"},
        {"TPU_HOST_BOUNDS": "1,1,1", "MEGASCALE_NUM_SLICES": "2"},
    ],
)
def test_a_pod_trains_only_with_its_cluster_and_other_commands_take_its_cpu(pod):
    os.environ |= pod | {"TPU_LIBRARY_PATH": "absent.so"}
    with pytest.raises(InputError, match=r"TPU pod.*--cluster auto"):
        process.configure(Config())
    process.configure(Config(), Hosts(cluster="auto"))
    assert "TPU_PROCESS_BOUNDS" not in os.environ
    machine.share_the_devices()
    assert os.environ["JAX_PLATFORMS"] == "cpu"
    os.environ["JAX_PLATFORMS"] = "tpu,cpu"
    with pytest.raises(InputError, match="TPU pod"):
        machine.share_the_devices()


@pytest.mark.parametrize("variables", [{}, {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_PROCESS_BOUNDS": "1,1,1"}])
def test_a_tpu_without_a_cluster_is_kept_to_its_own_host(variables):
    os.environ |= variables | {"JAX_PLATFORMS": "tpu"}
    process.configure(Config())
    assert os.environ["TPU_PROCESS_BOUNDS"] == os.environ["TPU_HOST_BOUNDS"] == "1,1,1"
