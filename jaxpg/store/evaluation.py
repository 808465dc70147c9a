"""Playing a stored policy on its task."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpg.backends.selection import tuning_for
from jaxpg.config.fields import SETTINGS
from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN, evaluated_name, result_names
from jaxpg.envs.overflow import unless_overflowed
from jaxpg.envs.player import Deal
from jaxpg.envs.registry import EnvSource
from jaxpg.envs.vector import VectorEnv
from jaxpg.errors import InputError
from jaxpg.kinds import switch, text
from jaxpg.math.keys import root_of
from jaxpg.networks.custom import NetworkSource
from jaxpg.store.folder import RunFolder
from jaxpg.store.manifest import code_of
from jaxpg.store.members import chosen_member
from jaxpg.store.policies import as_trained, check_fit, final_env_params, load_policy
from jaxpg.store.rivals import stored_opponents
from jaxpg.store.sources import check_unedited
from jaxpg.training.evaluation import FINAL, Contestant, Evaluator
from jaxpg.training.policy import Policy
from jaxpg.training.task import make_task
from jaxpg.types import Values

_EPISODES_AT_ONCE = 1024


class StoredTask(NamedTuple):
    """What one member of a run is evaluated on."""

    vector: VectorEnv
    env_params: dict[str, Any]
    """The values of the traced ones, for `vector.draw_varied`."""


def check_code(folder: RunFolder, env: object, network: object, allow_edits: bool) -> None:
    """Refuse to play a run on code that is missing, is not trusted, or was edited since."""
    folder.require_own(env=env, network=network)
    if not allow_edits:
        check_unedited(folder, **code_of(folder.config(), {"env": env, "network": network}))


def stored_task(
    folder: RunFolder, member: int, checkpoint: str | int, env: EnvSource, changed: Values
) -> StoredTask:
    """On `env`, or else the run's own, with the parameters `changed`. Schedules are at their ends."""
    made = as_trained(folder, env, changed)
    vector = make_task(folder.config(), made, changed)
    check_fit(folder, vector.obs_spec, made.action_space)
    final = final_env_params(folder, member, checkpoint)
    return StoredTask(vector, {name: np.float32(final[name]) for name in vector.shared})


def evaluate(
    path: str | os.PathLike[str],
    member: int | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    sample: bool | None = None,
    checkpoint: str | int = "last",
    env_params: Values | None = None,
    metric: str | Sequence[str] | None = EVAL_RETURN,
    opponent: str | os.PathLike[str] | Policy | None = None,
    env: EnvSource = None,
    network: NetworkSource | None = None,
    algorithm: object = None,
    allow_edits: bool = False,
) -> Any:
    """The returns of whole episodes in raw reward units, as an array.

    Without `episodes` and `seed`, these are the starts of the run's own final evaluation.

    Args:
        path: The run's folder.
        member: As in `load_policy`; so is `checkpoint`.
        episodes: How many to play, which is the length of the result.
        seed: Of their random draws.
        sample: Sample the actions, or take the greedy ones; as the run's `eval_sample` unless given.
        env_params: Changes to the environment's parameters.
        metric: An entry of `log_info`, such as "info/won", or a game's "win_rate", in place of the returns.
            A list of them gives a dictionary of arrays, from the same episodes; None gives all there are.
        opponent: In a game, "random", "past", a run folder or a `Policy`, in place of `eval_opponents`.
        env: The run's own environment, if it was trained with one, or another that fits.
        network: As in `load_policy`; so is `algorithm`.
        allow_edits: Go on although the code of the environment or the network was edited since the run.
    """
    listed = metric if isinstance(metric, list | tuple) else [metric]
    if not listed:
        raise InputError("metric is an empty list; name one at least")
    metrics = [] if metric is None else [text("metric", name) for name in listed]
    folder = RunFolder.open(path)
    config, member = folder.config(), chosen_member(folder, member, checkpoint)
    sample = config.eval_sample if sample is None else switch("sample", sample)
    count = config.eval_episodes if episodes is None else SETTINGS["eval_episodes"].kind("episodes", episodes)
    check_code(folder, env, network, allow_edits)
    policy = load_policy(path, member, checkpoint=checkpoint, network=network, algorithm=algorithm)
    seed = config.members()[member].seed if seed is None else SETTINGS["seed"].kind("seed", seed)
    changed = SETTINGS["env_params"].kind("env_params", env_params or {})
    vector, traced = stored_task(folder, member, checkpoint, env, changed)
    opponents, pool = stored_opponents(folder, member, policy, vector, opponent, checkpoint)
    names = (*vector.info_names, *result_names(opponents.names))
    wanted = {name: evaluated_name("metric", name, names) for name in metrics}
    play = vector.loops.jit(
        Evaluator(policy.agent_in(vector), vector, sample, tuning_for(config.backend), opponents).play
    )
    contestant, key = Contestant(policy.params, policy.obs_moments, pool), _final_key(np.uint32(seed))
    width = vector.episodes_at_once(min(count, _EPISODES_AT_ONCE), config.num_envs)
    with contextlib.closing(vector):
        numbers: Any = np.arange(math.ceil(count / width) * width, dtype=np.int32).reshape(-1, width)
        calls = [play(contestant, Deal(key, each, each < count, traced)) for each in numbers]
    results = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float64)[:count], *calls)
    results = unless_overflowed(results, EVAL_PREFIX)
    results = {name: results[in_a_row] for name, in_a_row in wanted.items()} or results
    return results[metric] if isinstance(metric, str) else results


@jax.jit
def _final_key(seed: ArrayLike) -> jax.Array:
    return FINAL.key(root_of(jax.random.key(seed)))
