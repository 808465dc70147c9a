"""`evaluate`: whole episodes of a policy or a function, on a task or on a grid of its variants."""

import contextlib
import itertools
import math
import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpg.backends.compiling import options_for
from jaxpg.backends.selection import tuning_for
from jaxpg.config.fields import SETTINGS
from jaxpg.config.numbers import PARAM_PREFIX, checked_axis, dotted
from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN, evaluated_name, result_names
from jaxpg.config.settings import Config
from jaxpg.config.variants import checked_variant, overlaid
from jaxpg.envs.player import Deal
from jaxpg.envs.registry import EnvSource
from jaxpg.errors import InputError, unknown
from jaxpg.evaluating import recording
from jaxpg.evaluating.scores import Scores, check_outputs
from jaxpg.evaluating.stage import Opponent, Stage, Subject, player_of, staged
from jaxpg.kinds import Table, finite_number, text
from jaxpg.math.keys import root_of
from jaxpg.networks.custom import NetworkSource
from jaxpg.store.output import local_path
from jaxpg.store.trust import check_others_trusted
from jaxpg.training.arenas import Arena, Overrides
from jaxpg.training.evaluation import FINAL, Contestant
from jaxpg.training.policy import Policy
from jaxpg.training.rules import Rule
from jaxpg.types import Values

_EPISODES_AT_ONCE = 1024
_MOST_CELLS, _MOST_EPISODES = 2**12, 2**26
File = str | os.PathLike[str]


def evaluate(
    path: Subject,
    member: int | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    sample: bool | None = None,
    checkpoint: str | int = "last",
    task: str | None = None,
    env_params: Values | None = None,
    env_ranges: Values | None = None,
    sweep: Values | None = None,
    log_info: Mapping[str, str] | None = None,
    metric: str | Sequence[str] | None = EVAL_RETURN,
    policy: Subject | None = None,
    against: Subject | None = None,
    record: File | None = None,
    out: File | Sequence[File] = (),
    opponent: Opponent = None,
    config: Config | None = None,
    env: EnvSource = None,
    network: NetworkSource | None = None,
    algorithm: object = None,
    allow_edits: bool = False,
) -> Any:
    """The returns of whole episodes in raw reward units, as an array.

    Without `episodes` and `seed`, these are the starts of the run's own final evaluation. Every policy and
    every cell of a sweep meets the same ones.

    Args:
        path: A run folder; a `Policy`, which plays the task that it was trained on; or a function
            `rule(obs)` or `rule(obs, key)` from one observation to its action, which needs `env` or `config`.
        member: As in `load_policy`; so is `checkpoint`.
        episodes: How many to play, which is the length of the result.
        seed: Of their random draws.
        sample: Sample the actions, or take the greedy ones; as the run's `eval_sample` unless given.
        task: One of the run's `eval_tasks`, in place of its own.
        env_params: Changes to the environment's parameters.
        env_ranges: Parameters to draw for each episode.
        sweep: A grid of parameters, such as `{"env_params.g": [8, 10]}`. The result gains an axis for each.
        log_info: More entries of the info, as the setting of that name.
        metric: An entry of `log_info`, such as "info/won", or a game's "win_rate", in place of the returns.
            A list of them gives a dictionary of arrays, from the same episodes; None gives all there are.
        policy: Plays the run's episodes in place of the run's own: a `Policy`, a function, or another run.
        against: A second such policy, or a checkpoint of this run. The result is then how much more the
            first one scored in each episode.
        record: An .npz file for every step of the episodes.
        out: Files for the means with their intervals: a table (.csv, .md, .tex), or a sweep's curve or
            heat map (.png, .pdf, .svg).
        opponent: In a game, "random", "past", a run folder or a `Policy`, in place of `eval_opponents`.
        config: The settings of the task, for a `Policy` or a function.
        env: The run's own environment, if it was trained with one, or another that fits.
        network: As in `load_policy`; so is `algorithm`.
        allow_edits: Go on although the code of the environment or the network was edited since the run.
    """
    listed = metric if isinstance(metric, list | tuple) else [metric]
    if not listed:
        raise InputError("metric is an empty list; name one at least")
    metrics = [] if metric is None else [text("metric", name) for name in listed]
    if log_info and metric == EVAL_RETURN and not (record or out):
        raise InputError('log_info has no effect on the returns; give a metric such as "info/won", or None')
    stage, player = staged(path, member, checkpoint, policy, config, env, network, algorithm, allow_edits)
    players = labelled(stage, path if policy is None else policy, player, against, network, algorithm)
    variant = {"env_params": env_params or {}, "env_ranges": env_ranges or {}}
    question = Question(episodes, seed, sample, task, variant, sweep, log_info, opponent, record)
    files = [out] if isinstance(out, str | os.PathLike) else out or ()
    scores = answer(stage, players, question, files, metrics)
    results = scores.differences() if against is not None else next(iter(scores.by_policy.values()))
    results = {name: results[evaluated_name("metric", name, list(results))] for name in metrics} or results
    return results[metric] if isinstance(metric, str) else results


class Question(NamedTuple):
    """The arguments of `evaluate` that say which episodes are played, and how."""

    episodes: int | None
    seed: int | None
    sample: bool | None
    task: str | None
    variant: Values
    sweep: Values | None
    log_info: Mapping[str, str] | None
    opponent: Opponent
    record: File | None


def answer(
    stage: Stage,
    players: Mapping[str, Policy | Rule],
    question: Question,
    out: Sequence[File],
    metrics: Sequence[str] = (),
) -> Scores:
    """Play, and write the files. Every mistake is refused before the first episode."""
    count = stage.config.eval_episodes if question.episodes is None else question.episodes
    count = SETTINGS["eval_episodes"].kind("episodes", count)
    seed = stage.seed if question.seed is None else SETTINGS["seed"].kind("seed", question.seed)
    axes = _checked_axes(question.sweep or {}, count)
    files = check_outputs([text("out", file) for file in out], len(axes))
    cloned = stage.config.demonstrations
    record = (
        None if question.record is None else recording.checked_path(text("record", question.record), cloned)
    )
    if record and (axes or len(players) > 1):
        raise InputError(
            "record takes one policy on one task, so it cannot go with a sweep or a second policy"
        )
    if question.sample is not None and not any(isinstance(each, Policy) for each in players.values()):
        raise InputError("sample has no effect with a function; to draw, let it take a key")
    log_info = SETTINGS["log_info"].kind("log_info", question.log_info or {})
    question = question._replace(episodes=count, seed=seed, log_info=log_info, record=record)
    cells, grid = _cells(stage, question, axes), [len(values) for values in axes.values()]
    arenas = {label: _arenas(stage, player, question, cells) for label, player in players.items()}
    by_policy = {}
    for label, player in players.items():
        played: dict[Hashable, dict[str, np.ndarray]] = {}
        for arena in arenas[label]:
            with contextlib.closing(arena.vector):
                played |= _play(stage, player, question, arena, metrics)
        by_policy[label] = {
            EVAL_PREFIX + name: np.stack([played[cell][name] for cell in cells]).reshape(*grid, count)
            for name in played[next(iter(cells))]
        }
    scores = Scores(axes, by_policy)
    for file in files:
        scores.write(file)
    return scores


def labelled(
    stage: Stage,
    given: Subject,
    player: Policy | Rule,
    against: Subject | None,
    network: NetworkSource | None = None,
    algorithm: object = None,
) -> dict[str, Policy | Rule]:
    """The `player` that was `given`, and the one that it is set `against`, by the names in a table."""
    if against is None:
        return {_label(given): player}
    first, second = _label(given), _label(against)
    return {
        first: player,
        second + " (second)" * (second == first): player_of(against, stage, network, algorithm),
    }


def _label(given: Subject) -> str:
    if isinstance(given, str | os.PathLike | int):
        return Path(os.path.abspath(str(given))).name
    return getattr(given, "__name__", "policy")


def _checked_axes(sweep: Values, episodes: int) -> dict[str, tuple[float, ...]]:
    axes = {}
    for name, axis in Table(lambda name, axis: checked_axis(name, axis, finite_number))(
        "sweep", dotted(sweep)
    ).items():
        if not name.startswith(PARAM_PREFIX) or isinstance(axis, str):
            raise InputError(
                f"an evaluation sweeps a list of values of the environment's parameters, such as "
                f"{PARAM_PREFIX}g=8,10, and cannot sweep {name} so; to draw one, use env_ranges"
            )
        axes[name.removeprefix(PARAM_PREFIX)] = axis
    cells = math.prod(map(len, axes.values()))
    if cells > _MOST_CELLS or cells * episodes > _MOST_EPISODES:
        raise InputError(
            f"the sweep has {cells:,} cells of {episodes:,} episodes, past the limit of "
            f"{_MOST_CELLS:,} cells or {_MOST_EPISODES:,} episodes in all"
        )
    return axes


def _cells(stage: Stage, question: Question, axes: Mapping[str, tuple[float, ...]]) -> dict[Hashable, Values]:
    """The variant of the task in each cell of the grid, the last axis fastest."""
    held_out, variant = {}, checked_variant("this evaluation", question.variant)
    for name in axes.keys() & {*variant["env_params"], *variant["env_ranges"]}:
        raise InputError(f"{name} is swept, so it cannot be in env_params or env_ranges too")
    if question.task is not None:
        if text("task", question.task) not in stage.config.eval_tasks:
            raise unknown("task in eval_tasks:", question.task, stage.config.eval_tasks)
        held_out = stage.config.eval_tasks[question.task]
        if stage.run:  # only this task's code is imported, and an evaluation has no flag to vouch for it by
            folder, named = stage.run[0], {"teacher": "", "eval_tasks": {"": held_out}}
            advice = f"{folder.resume_command} says how to name it"
            check_others_trusted(folder.path, stage.config.settings() | named, advice=advice)
    return {
        point: overlaid(overlaid(held_out, variant), {"env_params": dict(zip(axes, point, strict=True))})
        for point in itertools.product(*axes.values())
    }


def _arenas(
    stage: Stage, player: Policy | Rule, question: Question, cells: Mapping[Hashable, Values]
) -> list[Arena[Hashable]]:
    repeat = player.action_repeat if isinstance(player, Policy) else stage.config.action_repeat
    logged = stage.config.log_info | dict(question.log_info or {})
    return stage.arenas(
        player,
        cells,
        question.log_info,
        lambda env: recording.kept_info(env, logged, repeat) if question.record else {},
    )


def _play(
    stage: Stage, player: Policy | Rule, question: Question, arena: Arena[Hashable], metrics: Sequence[str]
) -> dict[Hashable, dict[str, np.ndarray]]:
    """Each cell's results, `[episode]`."""
    vector, count, tuning = arena.vector, question.episodes or 0, tuning_for(stage.config.backend)
    evaluator, contestant = stage.entrant(player, vector, question.sample, question.opponent, tuning)
    known = ["return", *vector.info_names, *result_names(evaluator.opponents.names)]
    for name in metrics:
        evaluated_name("metric", name, [EVAL_PREFIX + each for each in known])
    at_once = min(count, recording.EPISODES_AT_ONCE if question.record else _EPISODES_AT_ONCE)
    width = vector.episodes_at_once(at_once, min(at_once, stage.config.num_envs))
    numbers = np.arange(math.ceil(count / width) * width, dtype=np.int32).reshape(-1, width)
    deals = [stage.deal(_final_key(np.uint32(question.seed or 0)), each, each < count) for each in numbers]

    def play(contestant: Contestant, deal: Deal, overrides: Overrides) -> dict[str, jax.Array]:
        return evaluator.play(contestant, arena.deal(deal, overrides))

    options = options_for("evaluate", tuning)
    program, results = play if evaluator.in_python else vector.loops.jit(play, options=options), {}
    for cell, overrides in arena.variants.items():
        if question.record:
            dealt = (arena.deal(deal, overrides) for deal in deals)
            calls = recording.record(local_path(question.record), vector, evaluator, contestant, dealt)
        else:
            calls = [evaluator.checked(program(contestant, deal, overrides)) for deal in deals]
        results[cell] = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float64)[:count], *calls)
    return results


@jax.jit
def _final_key(seed: ArrayLike) -> jax.Array:
    return FINAL.key(root_of(jax.random.key(seed)))
