"""The task that a question is asked about, from a run, a policy or settings; and who plays it."""

import functools
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from jax.typing import ArrayLike

from jaxpg.backends.tuning import Tuning
from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import PARAM_PREFIX, under
from jaxpg.config.results import PAST, check_opponents
from jaxpg.config.settings import Config
from jaxpg.envs.base import Environment
from jaxpg.envs.host.task import HostTask
from jaxpg.envs.player import Deal
from jaxpg.envs.registry import EnvSource, import_object, make_env
from jaxpg.envs.settings import ObservationSettings
from jaxpg.envs.suites.robots.building import building_for
from jaxpg.envs.vector import VectorEnv
from jaxpg.errors import InputError
from jaxpg.kinds import numbers_of, switch
from jaxpg.networks.custom import NetworkSource
from jaxpg.store.folder import RunFolder
from jaxpg.store.manifest import IMPL, code_of
from jaxpg.store.members import chosen_member
from jaxpg.store.policies import as_trained, check_fit, final_env_params, load_policy
from jaxpg.store.rivals import load_rivals, stored_pool
from jaxpg.store.sources import check_unedited
from jaxpg.training.acting import Opponents, opponents_in
from jaxpg.training.arenas import Arena, Keeping, arenas_of, check_spaces
from jaxpg.training.evaluation import Contestant, Evaluator
from jaxpg.training.policy import Origin, Policy
from jaxpg.training.presets import preset
from jaxpg.training.rules import Rule, rule_actor
from jaxpg.types import Values

Subject: TypeAlias = str | os.PathLike[str] | Policy | Rule
"""A run folder, a `Policy`, or a plain function."""
Opponent: TypeAlias = str | os.PathLike[str] | Policy | None


class Stage(NamedTuple):
    """A task, and the seed of its official episodes."""

    config: Config
    seed: int
    env: EnvSource
    """The user's own, or None."""
    env_params: Mapping[str, ArrayLike]
    """The values of the traced ones. Schedules are at their ends."""
    run: tuple[RunFolder, int, str | int] | None = None
    """The folder, the member and the checkpoint that it comes from."""
    is_in_training: bool = False
    """Whether `env` is the very object that a trainer holds."""

    def arenas(
        self,
        player: Policy | Rule,
        variants: Mapping[Hashable, Values],
        log_info: Mapping[str, str] | None = None,
        keeping: Keeping = lambda env: {},
    ) -> list[Arena[Hashable]]:
        """A policy sees the task, and holds its actions, as it did in its own training."""
        changes: dict[str, object] = {"log_info": self.config.log_info | dict(log_info or {})}
        origin = player.origin if isinstance(player, Policy) else None
        if origin:
            changes |= {
                name: getattr(origin.config, name)
                for name in (*ObservationSettings.declared, "action_repeat")
            }
        with building_for(
            self.config.num_envs, self.run[0].manifest().get(IMPL, "jax") if self.run else None
        ):
            arenas = arenas_of(self.config, variants, self.env, self._build, changes, keeping)
        for arena in arenas if isinstance(player, Policy) else ():
            if self.is_in_training and isinstance(arena.vector, HostTask) and arena.vector.host.is_one_object:
                raise InputError(
                    "playing would reset the vector environment that this policy is training in; give env="
                )
            if origin and origin.run and (folder := RunFolder(origin.run[0])).holds_run():
                check_fit(folder, arena.vector.obs_spec, arena.vector.env.action_space)
            else:
                check_spaces(player.agent, arena)  # type: ignore[union-attr]
        return arenas

    def deal(self, key: ArrayLike, numbers: np.ndarray, wanted: np.ndarray) -> Deal:
        traced = {name: np.float32(value) for name, value in self.env_params.items()}  # type: ignore[arg-type]
        return Deal(key, numbers, wanted, traced)  # type: ignore[arg-type]

    def entrant(
        self,
        player: Policy | Rule,
        vector: VectorEnv,
        sample: bool | None,
        opponent: Opponent,
        tuning: Tuning,
    ) -> tuple[Evaluator, Contestant]:
        """What plays `player` in `vector`, and its arrays."""
        opponents = self._opponents(vector, opponent)
        home = isinstance(player, Policy) and player.origin and player.origin.run
        is_own = self.run and home and home[0].resolve() == self.run[0].path.resolve()
        if PAST in opponents.names and not is_own:  # the past plays through the player's network
            raise InputError(f"only a stored run's own policy can play its {PAST}; give another opponent")
        if not isinstance(player, Policy):
            return Evaluator(rule_actor(player, vector), vector, False, tuning, opponents), Contestant((), {})
        pool = stored_pool(*self.run, player) if self.run and PAST in opponents.names else None
        evaluator = Evaluator(player.agent, vector, samples(player, sample), tuning, opponents)
        return evaluator, Contestant(player.params, player.obs_moments, pool)

    def _build(self, changed: Values) -> Environment:
        if self.run:
            return as_trained(self.run[0], self.env, changed)
        source = self.config.env if self.env is None else self.env
        return make_env(source, self.config.env_params | dict(changed), self.config.env_options)

    def _opponents(self, game: VectorEnv, chosen: Opponent) -> Opponents:
        names = opponents_in(self.config, game)
        if chosen is not None and not names:
            raise InputError("opponent has no effect unless two players take turns; leave it out")
        if isinstance(chosen, Policy):
            if (chosen.agent.obs_spec, chosen.action_space) != (game.obs_spec, game.env.action_space):
                raise InputError("the opponent is a policy of another game than this one")
            return Opponents(["given"], {"given": chosen})
        if chosen is not None:
            names = SETTINGS["eval_opponents"].kind("opponent", [chosen])
            check_opponents(names, self.config.opponent_pool)
        return Opponents(
            names, load_rivals(names, game, self.run[0] if self.run and chosen is None else None)
        )


def samples(player: Policy | Rule, sample: bool | None) -> bool:
    """Whether `player` samples its actions: as asked, or else as its run was evaluated."""
    if sample is not None:
        return switch("sample", sample)
    return bool(isinstance(player, Policy) and player.origin and player.origin.config.eval_sample)


def staged(
    subject: Subject,
    member: int | None,
    checkpoint: str | int,
    policy: Subject | None,
    config: Config | None = None,
    env: EnvSource = None,
    network: NetworkSource | None = None,
    algorithm: object = None,
    allow_edits: bool = False,
) -> tuple[Stage, Policy | Rule]:
    """The task and its player, from the arguments that `evaluate` and `render` share."""
    if not isinstance(config, Config | None):
        raise InputError(f"config must be a jaxpg.Config, not {config!r}")
    if isinstance(subject, str | os.PathLike):
        folder = RunFolder.open(subject)
        if config is not None:
            raise InputError(f"config has no effect with a run, whose settings are in {folder.path}")
        if policy is not None and checkpoint != "last":
            raise InputError(
                f"checkpoint has no effect with policy, which plays in place of {folder.path}'s own; to play "
                "a checkpoint of another run, give jaxpg.load_policy(folder, checkpoint=...) as the policy"
            )
        member = chosen_member(folder, member, checkpoint)
        code = {"env": env} | ({"network": network} if policy is None else {})
        stage = _of_run(folder, member, checkpoint, code, allow_edits)
        if policy is None:
            policy = load_policy(subject, member, checkpoint=checkpoint, network=network, algorithm=algorithm)
        return stage, player_of(policy, stage, network, algorithm)
    of_a_run = {"member": member, "policy": policy, "network": network, "algorithm": algorithm}
    for name, value in (of_a_run | {"checkpoint": None if checkpoint == "last" else checkpoint}).items():
        if value is not None:
            raise InputError(f"{name} has no effect unless the first argument is a run folder")
    origin = subject.origin if isinstance(subject, Policy) and config is None else None
    if origin and origin.run and (env is None or RunFolder(origin.run[0]).holds_run()):
        stage = _of_run(RunFolder.open(origin.run[0]), *origin.run[1:], {"env": env}, allow_edits)
    elif origin:
        stage = _of_settings(origin._replace(env=origin.env if env is None else env))
        stage = stage._replace(is_in_training=env is None)
    elif config is None and env is None:
        raise InputError("give the task to play: env=, or a config=; or name a run, with this as its policy=")
    else:
        config = config or (preset(env) if isinstance(env, str) else Config())
        swept = config.members()[0].settings
        params = {name: swept[PARAM_PREFIX + name] for name in under(PARAM_PREFIX, swept)}
        stage = _of_settings(Origin(config, config.seed, env, params))
    return stage, player_of(subject, stage)


def player_of(
    given: Subject, stage: Stage, network: NetworkSource | None = None, algorithm: object = None
) -> Policy | Rule:
    """Text is a run folder, `module:name`, or a checkpoint of the stage's own run."""
    if isinstance(given, str | os.PathLike | int):
        load = functools.partial(load_policy, network=network, algorithm=algorithm)
        name = str(given)
        if stage.run and not Path(name).is_dir() and (name in ("last", "best") or name.isdecimal()):
            return load(stage.run[0].path, stage.run[1], checkpoint=name)
        given = import_object(name) if ":" in name and not Path(name).is_dir() else load(name)
    if not (isinstance(given, Policy) or callable(given)) or isinstance(given, type):
        raise InputError(f"a policy is a run folder, a jaxpg.Policy or a function, not {given!r}")
    return given  # type: ignore[return-value]


def _of_run(folder: RunFolder, member: int, checkpoint: str | int, code: Values, allow_edits: bool) -> Stage:
    """Refuses to play on `code` that is missing, is not trusted, or was edited since."""
    config = folder.config()
    folder.require_own(**code)
    if not allow_edits:
        check_unedited(folder, **code_of(config, code))
    traced = final_env_params(folder, member, checkpoint)
    return Stage(config, config.members()[member].seed, code["env"], traced, (folder, member, checkpoint))


def _of_settings(origin: Origin) -> Stage:
    schedules = origin.config.schedules
    ends = {name: numbers_of(schedules[PARAM_PREFIX + name])[-1] for name in under(PARAM_PREFIX, schedules)}
    return Stage(origin.config, origin.seed, origin.env, {**origin.env_params, **ends})
