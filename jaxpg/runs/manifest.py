"""The spaces of a run as JSON, so that a policy loads without its environment."""

from dataclasses import asdict
from typing import Any

from jaxpg.envs.spaces import ActionSpace, Box, Discrete, Field, MultiDiscrete, ObservationSpec
from jaxpg.errors import InputError
from jaxpg.networks.agent import Agent
from jaxpg.runs.folder import RunFolder


def describe_spaces(agent: Agent) -> dict[str, Any]:
    spec, action = agent.obs_spec, asdict(agent.action_space)
    if isinstance(agent.action_space, Box):  # as text, since a bound may be infinite
        action |= {bound: [repr(value) for value in action[bound]] for bound in ("low", "high")}
    observation = (
        {"entries": {name: asdict(field) for name, field in spec.items()}}
        if isinstance(spec, dict)
        else asdict(spec)
    )
    return {"observation": observation, "action": action}


def stored_spaces(folder: RunFolder) -> tuple[ObservationSpec, ActionSpace]:
    def field(stored: dict[str, Any]) -> Field:
        return Field(tuple(stored["shape"]), stored["dtype"], stored["categories"])

    manifest = folder.manifest()
    obs, action = manifest["observation"], manifest["action"]
    spec = {name: field(entry) for name, entry in obs["entries"].items()} if "entries" in obs else field(obs)
    if "low" in action:
        return spec, Box(
            tuple(map(float, action["low"])), tuple(map(float, action["high"])), tuple(action["shape"])
        )
    return spec, Discrete(action["size"]) if "size" in action else MultiDiscrete(tuple(action["sizes"]))


def check_spaces(folder: RunFolder, obs_spec: ObservationSpec, action_space: ActionSpace) -> None:
    """Refuse an environment that the stored policy cannot act in. Other bounds are fine."""
    spec, space = stored_spaces(folder)
    both_boxes = (
        isinstance(space, Box) and isinstance(action_space, Box) and space.shape == action_space.shape
    )
    if spec != obs_spec:
        raise InputError(f"the env gives observations {obs_spec}, but {folder.path} was trained on {spec}")
    if space != action_space and not both_boxes:
        raise InputError(f"the env takes actions {action_space}, but {folder.path} was trained on {space}")
