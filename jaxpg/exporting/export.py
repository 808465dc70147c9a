"""`jaxpg.export`: which policy is written, and in which format."""

import importlib.util
import logging
import os
from pathlib import Path

from jaxpg.errors import InputError, how_to_install, unknown
from jaxpg.exporting.onnx_model import to_onnx, uses_bfloat16
from jaxpg.exporting.portable import to_jax
from jaxpg.networks.custom import NetworkSource
from jaxpg.store.folder import RunFolder
from jaxpg.store.members import deployed_checkpoint
from jaxpg.store.output import check_links, local_path, writing
from jaxpg.store.policies import stored_policy
from jaxpg.training.policy import Policy
from jaxpg.types import Value


def export(
    path: str | os.PathLike[str] | Policy,
    out: str | os.PathLike[str],
    member: int | None = None,
    *,
    checkpoint: str | int | None = None,
    sample: bool | None = None,
    format: str | None = None,
    network: NetworkSource | None = None,
    algorithm: object = None,
) -> Path:
    """Write a policy as one file, which takes raw observations `[batch, ...]` of any batch size.

    Args:
        path: A run folder, or a `Policy` in memory. A `Policy` takes only `out`, `sample` and `format`.
        out: The file to write.
        member: As in `load_policy`.
        checkpoint: Likewise. Left out, it is the last, or the best of a run with `cost_limits`.
        sample: Sample the actions, by a further input of noise, or take the greedy ones. Left out, it is
            the run's `eval_sample`; a `Policy` is then greedy.
        format: "jax" or "onnx". Left out, it is "onnx" for a name that ends in .onnx.
        network: The run's own network, if it was trained with one.
        algorithm: As in `load_policy`.

    Returns:
        The path of the file.
    """
    check_links(out := local_path(out))  # before anything slow
    format = _choose_format(out, format)
    choices = {"member": member, "checkpoint": checkpoint, "network": network, "algorithm": algorithm}
    given: dict[str, Value] = {name: value for name, value in choices.items() if value is not None}
    if isinstance(path, Policy):
        policy = path
        if given:
            raise InputError(f"a Policy is exported as it is; leave out {' and '.join(given)}")
        if format == "onnx" and uses_bfloat16(policy):
            raise InputError(
                "ONNX Runtime cannot run this policy's bfloat16 layers; export the same weights in float32: "
                'make_trainer(config.replace(precision="float32")).policy(state)'
            )
    else:
        folder = RunFolder.open(path)
        precision = "float32" if format == "onnx" else None  # ONNX Runtime has no bfloat16 layers for CPUs
        given.setdefault("checkpoint", deployed_checkpoint(folder))
        policy = stored_policy(folder, **given, precision=precision)
        _warn_of_broken_limits(folder, policy)
        sample = folder.config().eval_sample if sample is None else sample
    with writing(out) as file:
        file.write((to_onnx if format == "onnx" else to_jax)(policy, bool(sample)))
    return out


def _warn_of_broken_limits(folder: RunFolder, policy: Policy) -> None:
    assert policy.origin and policy.origin.run
    _, member, checkpoint = policy.origin.run
    key = {"last": "keeps_limits", "best": "best_keeps_limits"}.get(str(checkpoint))
    if (summary := folder.summary()) and summary["members"][member].get(key) is False:
        logging.getLogger("jaxpg").warning("warning: this policy does not keep the run's cost_limits")


def _choose_format(out: Path, format: str | None) -> str:
    """The format to write, if it is installed and the name of `out` does not belie it."""
    named = "onnx" if out.suffix.lower() == ".onnx" else None
    format = format or named or "jax"
    if format not in ("jax", "onnx"):
        raise unknown("format", format, ("jax", "onnx"))
    if out.suffix.lower() in (".toml", ".json", ".jsonl"):  # a slip must not overwrite a file of the run
        raise InputError(f"{out} is named as a text file; end the name in .{format}")
    if named and format != named:
        raise InputError(f"{out} is named as an ONNX model, but the format is {format}")
    if format == "onnx" and importlib.util.find_spec("jax2onnx") is None:
        raise InputError(f"ONNX export is not installed; {how_to_install('onnx')}")
    return format
