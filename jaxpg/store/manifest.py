"""What a run's policy is made of, as JSON, so that it loads without its environment and its algorithm."""

import contextlib
import dataclasses
import hashlib
import math
from collections.abc import Mapping

from jaxpg.algorithms.settings import GIVEN_AS_A_CLASS, names_a_function
from jaxpg.config.settings import Config
from jaxpg.envs.host.values import ActionForm
from jaxpg.envs.wrappers.frames import Frames, frames_of
from jaxpg.envs.wrappers.previous import ACTION, REWARD, Previous, previous_of
from jaxpg.networks.agent import Agent
from jaxpg.networks.base import Head, actor_critic_heads
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.box import Box
from jaxpg.spaces.discrete import Discrete, MultiDiscrete
from jaxpg.spaces.observations import Field, ObservationSpec
from jaxpg.store.folder import Manifest, RunFolder
from jaxpg.store.identity import identify
from jaxpg.store.sources import describe_sources
from jaxpg.training.trainer import Trainer
from jaxpg.types import Values

DEMONSTRATIONS = "demonstrations_digest"
NETWORK_OF_ALGORITHM = "network_of_algorithm"
"""In the manifest of a run whose policy does not load without its algorithm."""
IMPL = "impl"
"""In the manifest of a run on MuJoCo Warp. Any other run of an MJX environment is on JAX."""
WRAPPERS_APPLIED = "wrappers_applied"
"""In every manifest but those of jaxpg 0.1.0, which skipped wrappers and misread some spaces."""


def describe_run(trainer: Trainer) -> Manifest:
    """The spaces and the heads, which parts were the user's own objects, and digests of the user's code."""
    config, agent = trainer.config, trainer.setup.agent
    own = {name: part for name, part in trainer.given._asdict().items() if part is not None}
    if config.algo == GIVEN_AS_A_CLASS:
        own["algorithm"] = type(trainer.algorithm)
    manifest = describe_spaces(agent) | {
        "heads": {name: head._asdict() for name, head in agent.heads.items()},
        "params": _finite_numbers(trainer.vector.env.params),
        "own": list(own),
        "identities": {name: identify(part) for name, part in own.items()},
    }
    if frames := frames_of(trainer.vector):
        manifest["frame"] = _spec_to_json(frames.spec)  # "observation" is then the stack
    if previous := previous_of(trainer.vector):
        manifest["without_previous"] = _spec_to_json(previous.spec)
    if config.demonstrations:
        manifest[DEMONSTRATIONS] = demonstrations_digest(config)
    if form := trainer.vector.action_form:
        manifest["action_form"] = dataclasses.asdict(form)
    if trainer.vector.on_warp:
        manifest[IMPL] = "warp"
    if trainer.algorithm.policy_network() is not None:
        manifest[NETWORK_OF_ALGORITHM] = True
    parts = trainer.given._asdict() | {"algorithm": type(trainer.algorithm)}
    return manifest | describe_sources(**code_of(config, parts))


def code_of(config: Config, given: Mapping[str, object]) -> dict[str, object]:
    """Each part that is `given` as an object, and the names that `config` has for the others."""
    named = {"env": config.env, "algorithm": config.algo}
    code = {part: named.get(part) if value is None else value for part, value in given.items()}
    if "algorithm" in given and names_a_function(config.teacher or ""):
        code["teacher"] = str(config.teacher)
    return code


def demonstrations_digest(config: Config) -> str | None:
    """None if the run has no such file, or it cannot be read."""
    with contextlib.suppress(OSError), open(config.demonstrations or "", "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _finite_numbers(params: Values) -> dict[str, float]:
    """`compare` sees by these that two runs reached the same task by different settings."""
    numbers: dict[str, float] = {}
    for name, value in params.items():
        with contextlib.suppress(TypeError, ValueError):  # an array, a key or text
            numbers |= {name: float(value)} if math.isfinite(value) else {}
    return numbers


def stored_heads(folder: RunFolder) -> dict[str, Head]:
    """A run that began in format 1 lists none, and its heads follow from its settings."""
    with folder.reading_manifest() as manifest:
        heads = {name: Head(**head) for name, head in (manifest.get("heads") or {}).items()}
    return heads or actor_critic_heads(stored_spaces(folder)[1].policy_size, folder.config().has_critic)


def stored_action_form(folder: RunFolder, space: ActionSpace) -> ActionForm | None:
    """How the run's environment on the host took its actions; None for one in JAX."""
    with folder.reading_manifest() as manifest:
        if "action_form" in manifest:
            return ActionForm.from_stored(manifest["action_form"])
    # Format 2 did not note it.
    if "env" in folder.own_parts() or not folder.config().env.startswith(("gym/", "envpool/")):
        return None
    if isinstance(space, Discrete):
        return ActionForm("int")
    return ActionForm("array", getattr(space, "dtype", "float32"))


def stored_frames(folder: RunFolder, depth: int) -> Frames | None:
    """How a run with a `frame_stack` of `depth` stacks its observations; None if it does not."""
    with folder.reading_manifest() as manifest:
        return Frames(depth, _spec_from_json(manifest["frame"])) if depth > 1 else None


def stored_previous(folder: RunFolder, config: Config) -> Previous | None:
    """Which of the previous action and reward a run's policy sees; None for neither."""
    names = tuple(name for name in (ACTION, REWARD) if getattr(config, name))
    with folder.reading_manifest() as manifest:
        return Previous(names, _spec_from_json(manifest["without_previous"])) if names else None


def describe_spaces(agent: Agent) -> Manifest:
    return {
        "observation": _spec_to_json(agent.obs_spec),
        "action": agent.action_space.stored(),
        WRAPPERS_APPLIED: True,
    }


def stored_spaces(folder: RunFolder) -> tuple[ObservationSpec, ActionSpace]:
    with folder.reading_manifest() as manifest:
        spec, action = manifest["observation"], manifest["action"]
        usual = Box if "low" in action else Discrete if "size" in action else MultiDiscrete  # before format 3
        return _spec_from_json(spec), ActionSpace.from_stored({"kind": usual.__name__} | action)


def _spec_to_json(spec: ObservationSpec) -> Manifest:
    if isinstance(spec, dict):
        return {"entries": {name: dataclasses.asdict(field) for name, field in spec.items()}}
    return dataclasses.asdict(spec)


def _spec_from_json(stored: Manifest) -> ObservationSpec:
    def field(entry: Manifest) -> Field:
        starts = tuple(entry.get("starts", ()))
        return Field(tuple(entry["shape"]), entry["dtype"], entry["categories"], starts)

    if "entries" in stored:
        return {name: field(entry) for name, entry in stored["entries"].items()}
    return field(stored)
