"""Stored policies: loading one, and starting a new run from it."""

import dataclasses
import os
import tomllib

import jax
import jax.numpy as jnp
import numpy as np

from jaxpg.algorithms.learner import Learner
from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import PARAM_PREFIX, as_written
from jaxpg.config.settings import POLICY_SHAPE, RESUMABLE, Config, over
from jaxpg.envs.base import Environment
from jaxpg.envs.registry import Built, EnvSource, make_env
from jaxpg.envs.suites.robots.building import building_for
from jaxpg.errors import InputError
from jaxpg.experience import faults
from jaxpg.kinds import numbers_of
from jaxpg.networks.actor_critic import actor_entries, sizes_of
from jaxpg.networks.agent import make_agent
from jaxpg.networks.base import Head, heads_by_torso
from jaxpg.networks.custom import NetworkSource
from jaxpg.networks.spread import SPREAD_LAYER
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import Field, ObservationSpec, entries
from jaxpg.store import earlier
from jaxpg.store.arrays import Arrays, filled, named, x64_advice
from jaxpg.store.checkpoints import Checkpoint, read_newest, read_step
from jaxpg.store.folder import RunFolder
from jaxpg.store.manifest import (
    IMPL,
    NETWORK_OF_ALGORITHM,
    stored_action_form,
    stored_frames,
    stored_heads,
    stored_previous,
    stored_spaces,
)
from jaxpg.store.members import chosen_member
from jaxpg.store.migration import stored_config
from jaxpg.training import algorithms
from jaxpg.training.build import env_for
from jaxpg.training.policy import Origin, Policy
from jaxpg.training.trainer import Trainer
from jaxpg.types import Values

_WARMUP_ITERATIONS = 25


def load_policy(
    path: str | os.PathLike[str],
    member: int | None = None,
    *,
    checkpoint: str | int = "last",
    network: NetworkSource | None = None,
    algorithm: object = None,
) -> Policy:
    """The policy of one member of a run. It needs neither the environment nor pickle.

    Args:
        path: The run's folder.
        member: Which member of its population. Left out, it is the winner of population-based training,
            the first seed of a sweep's best setting, or else 0.
        checkpoint: "last", "best" by periodic evaluation, or the step of one that is kept.
        network: The run's own network, if it was trained with one.
        algorithm: The run's own, if that has its own `policy_network`. One with other heads is refused.
    """
    return stored_policy(RunFolder.open(path), member, checkpoint, network, algorithm)


def stored_policy(
    folder: RunFolder,
    member: int | None = None,
    checkpoint: str | int = "last",
    network: NetworkSource | None = None,
    algorithm: object = None,
    precision: str | None = None,
) -> Policy:
    """`load_policy`, perhaps in another `precision`."""
    folder.require_own(network=network)
    config, member = folder.config(), chosen_member(folder, member, checkpoint)
    arrays, prefix = member_arrays(folder, member, checkpoint)
    obs_spec, action_space = stored_spaces(folder)
    if frames := stored_frames(folder, config.frame_stack):
        frames = dataclasses.replace(frames, spec=_with_canonical_dtypes(frames.spec))
    heads = stored_heads(folder)
    if algorithm is not None or folder.manifest().get(NETWORK_OF_ALGORITHM):
        folder.require_own(algorithm=algorithm)
        complete, kind = algorithms.resolve(config, algorithm)
        learner = algorithms.build(kind, complete, action_space)
        if learner.heads() != heads:
            raise InputError(f"this algorithm has the heads {learner.heads()}, but {folder.path} has {heads}")
        network = learner.policy_network() if network is None else network
    settings = over(config.settings(), {"precision": precision})
    agent = make_agent(settings, _with_canonical_dtypes(obs_spec), action_space, network, heads=heads)
    shapes = jax.eval_shape(
        lambda: {"params": agent.init(jax.random.key(0)), "obs_moments": agent.empty_moments()}
    )
    stored = jax.tree.map(lambda leaf: jnp.asarray(leaf[0]), filled(prefix, shapes, arrays))
    weights, form = (stored["params"], stored["obs_moments"]), stored_action_form(folder, action_space)
    origin = Origin(config, config.members()[member].seed, run=(folder.path.absolute(), member, checkpoint))
    previous = stored_previous(folder, config)
    return Policy(agent, *weights, config.critic_keys, frames, config.action_repeat, form, previous, origin)


def _with_canonical_dtypes(spec: ObservationSpec) -> ObservationSpec:
    """A run that was trained in JAX's 64-bit mode acts outside it too."""
    canonical = jax.dtypes.canonicalize_dtype
    return jax.tree.map(lambda field: dataclasses.replace(field, dtype=str(canonical(field.dtype))), spec)


def as_trained(folder: RunFolder, env: EnvSource, changed: Values, resuming: bool = False) -> Environment:
    """`env`, or else the run's own, with the parameters `changed`, built as it was for the run."""
    config = folder.config()
    source = config.env if env is None else env
    with building_for(config.num_envs, folder.manifest().get(IMPL, "jax")):
        if folder.first_format() < 3:
            made = earlier.released_env(source, config, changed)
        else:
            made = make_env(source, config.env_params | dict(changed), config.env_options)
    made = earlier.with_encodings_of(made, stored_spaces(folder)[0])
    if earlier.is_of_first_release(folder):
        return earlier.with_skipped_wrappers(folder, made, resuming)
    return made


def with_source(config: Config) -> Config:
    """`config`, with what it leaves open taken from its `init_from`."""
    if not config.init_from:
        return config
    source, given = RunFolder.open(config.init_from), config.given()
    theirs = source.config()
    # A preset's spread is for fresh weights, but its repeat is a fact of the task.
    left_open = {"initial_std"} - config.chosen().keys()
    left_open |= {"action_repeat", "normalize_obs"} - given.keys()
    differing = [name for name in left_open if getattr(theirs, name) != getattr(config, name)]
    changes = {name: getattr(theirs, name) for name in differing}
    changes["init_member"] = chosen_member(source, given.get("init_member"))
    has_new_critic = "value" not in stored_heads(source) or config.critic_keys != theirs.critic_keys
    if config.critic_warmup == "auto" and has_new_critic:
        changes["critic_warmup"] = min(_WARMUP_ITERATIONS * config.batch_size, config.budget // 5)
    return over(given, changes, config.chosen())


def starting_env(config: Config, env: EnvSource, algorithm: type[Learner] | str | None = None) -> Built:
    """What `make_trainer` takes as `env` for a new run, such that the weights of `init_from` fit."""
    made = env_for(*algorithms.resolve(config, algorithm), env)
    if config.init_from:
        made = earlier.with_encodings_of(made, stored_spaces(RunFolder.open(config.init_from))[0])
    return Built(made, env)


def starting_arrays(trainer: Trainer, network: object) -> Arrays:
    """What `init_from` replaces in a fresh state, for every member: the weights and the normalisers.

    With another `initial_std` than the source began with, the policy's spread starts afresh from that.
    """
    config, agent = trainer.config, trainer.setup.agent
    if not config.init_from:
        return {}
    source = RunFolder.open(config.init_from)
    source.require_own(network=network)
    theirs, their_heads = source.config(), stored_heads(source)
    old, new = _policy_shape(theirs, their_heads), _policy_shape(config, agent.heads)
    their_spec = stored_spaces(source)[0]
    seen = _seen_by_actor(agent.obs_spec, config)
    # Then the critic starts afresh.
    has_other_secrets = agent.obs_spec != their_spec and seen == _seen_by_actor(their_spec, theirs)
    if has_other_secrets:
        new = {**new, "critic_keys": None, "critic_hidden_sizes": None}
    for name in POLICY_SHAPE:
        if old[name] != new[name] and None not in (old[name], new[name]):
            raise InputError(f"{name} is {new[name]}, but {source.path} was trained with {old[name]}")
    check_fit(source, their_spec if has_other_secrets else agent.obs_spec, agent.action_space, new_run=True)
    arrays, _ = member_arrays(source, chosen_member(source, config.init_member), "last")
    # A head that only one of the two runs has is left out, or starts fresh; and so is a critic's torso.
    if (acting := next(iter(their_heads))) != next(iter(agent.heads)):
        raise InputError(f"{source.path} acts by a head named {acting}, which this algorithm does not")
    ours = named("state.params", jax.eval_shape(agent.init, jax.random.key(0)))
    stored = {name: array for name, array in arrays.items() if name.startswith("state.params.")}
    if has_other_secrets:
        of_critic = tuple(f"state.params.{part}." for part in _parts_of_critic(agent.heads | their_heads))
        ours, stored = (
            {n: a for n, a in each.items() if not n.startswith(of_critic)} for each in (ours, stored)
        )
        moments = named("state.obs_moments", {n: m for n, m in agent.empty_moments().items() if n in seen})
        arrays = {n: a for n, a in arrays.items() if n in moments or not n.startswith("state.obs_moments.")}
    unmatched = {name for name in ours.keys() & stored.keys() if ours[name].shape != stored[name].shape[1:]}
    if agent.heads.keys() <= their_heads.keys():
        unmatched |= ours.keys() - stored.keys()
    if agent.heads.keys() >= their_heads.keys():
        unmatched |= stored.keys() - ours.keys()
    if unmatched:
        raise InputError(f"the network differs from that of {source.path}, at {min(unmatched)}")
    if "initial_std" in config.given() and config.initial_std != theirs.initial_std:
        spread = ("state.params.log_std", f"state.params.{SPREAD_LAYER}.")
        ours = {name: array for name, array in ours.items() if not name.startswith(spread)}
    return {
        name: np.broadcast_to(array, (config.num_members, *array.shape[1:]))
        for name, array in arrays.items()
        if name in ours or name.startswith(("state.obs_moments.", "state.return_moments."))
    }


def _seen_by_actor(spec: ObservationSpec, config: Config) -> dict[str, Field]:
    return {name: entries(spec)[name] for name in actor_entries(entries(spec), config.critic_keys)}


def _parts_of_critic(heads: dict[str, Head]) -> list[str]:
    return ["critic", *(f"{name}_head" for name, head in heads.items() if head.torso == "critic")]


def _policy_shape(config: Config, heads: dict[str, Head]) -> Values:
    """The settings of `POLICY_SHAPE`. None is one that does not apply, and so fits any other."""
    has_critic = "critic" in heads_by_torso(heads, config.shared_torso)
    critic_sizes = sizes_of(config, "critic") if has_critic else None
    return {name: getattr(config, name) for name in POLICY_SHAPE} | {"critic_hidden_sizes": critic_sizes}


def check_unchanged(folder: RunFolder, saved: Checkpoint, config: Config) -> None:
    """Refuse a `config.toml` that was edited into another run than the checkpoint's."""
    original = stored_config(tomllib.loads(saved.notes["config"]))
    for name in SETTINGS:
        if name not in RESUMABLE and (new := getattr(config, name)) != (old := getattr(original, name)):
            raise InputError(
                f"{name} is {new} in {folder.path / 'config.toml'}, but the checkpoint was trained with {old}"
            )


def check_fit(
    folder: RunFolder, obs_spec: ObservationSpec, action_space: ActionSpace, new_run: bool = False
) -> None:
    """Refuse an environment that the stored policy cannot act in. Other bounds are fine."""
    spec, space = stored_spaces(folder)
    same_obs, same_actions = spec == obs_spec, space.without_bounds() == action_space.without_bounds()
    if earlier.is_of_first_release(folder) and earlier.shapes_in(spec) == earlier.shapes_in(obs_spec):
        if not new_run:
            earlier.refuse_misread_spaces(folder, obs_spec, action_space)
        same_obs = True
        same_actions |= new_run and space.segments == action_space.segments
    if not same_obs:
        stacks = "; both are stacks of frames (frame_stack)" if "frame" in folder.manifest() else ""
        advice = x64_advice(*(str(jax.tree.leaves(each)) for each in (spec, obs_spec)))
        raise InputError(
            f"the env gives observations {obs_spec}, but {folder.path} was trained on {spec}{stacks}{advice}"
        )
    if not same_actions:
        raise InputError(f"the env takes actions {action_space}, but {folder.path} was trained on {space}")


def final_env_params(folder: RunFolder, member: int, checkpoint: str | int = "last") -> dict[str, float]:
    """The member's values of the parameters that were swept, adjusted or scheduled: those at their ends."""
    config, values = folder.config(), {}
    arrays = member_arrays(folder, member, checkpoint)[0] if config.traced_env_params() else {}
    for name in config.traced_env_params():
        schedule = config.schedules.get(PARAM_PREFIX + name)
        (stored,) = named("state.hyper.env_params", {name: np.zeros(1)})
        values[name] = numbers_of(schedule)[-1] if schedule else as_written(arrays[stored][0])
    return values


def member_arrays(folder: RunFolder, member: int, checkpoint: str | int) -> tuple[Arrays, str]:
    """The arrays of a `chosen_member`, and the prefix of the chosen policy among them."""
    at_step = str(checkpoint).isdecimal()
    saved = read_step(folder.checkpoints, int(checkpoint)) if at_step else read_newest(folder.checkpoints)
    if saved is None:
        raise InputError(f"{folder.path} has no whole checkpoint yet")
    check_unchanged(folder, saved, folder.config())
    arrays = {name: array[member : member + 1] for name, array in saved.arrays.items()}
    if checkpoint == "best" and not np.isfinite(arrays.get("best.score", np.nan)).all():
        raise InputError(
            f"member {member} of {folder.path} has no best checkpoint: it was never evaluated (eval_every)"
        )
    if checkpoint != "best" and (kind := arrays["state.fault.kind"][0]):
        raise InputError(
            f"member {member} of {folder.path} failed with {faults.describe(kind)}; try its best checkpoint"
        )
    return arrays, "best" if checkpoint == "best" and not arrays.get("best.is_last", [False])[0] else "state"
