"""The content of `summary.json`."""

import importlib.metadata
import math
import platform
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxpg
from jaxpg.config.numbers import PARAM_PREFIX
from jaxpg.config.results import EVAL_PREFIX, EVAL_RETURN, Criterion, held_out_returns, limited_results
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.reports.statistics import summarize
from jaxpg.runs.contest import contest, leader_among, swept_task
from jaxpg.runs.hooks.pbt import PBT
from jaxpg.runs.loop import Loop
from jaxpg.runs.ranking import RISK, Results, excess_of, is_ahead, means_of, scores_of
from jaxpg.runs.rows import failures
from jaxpg.runs.session import Session
from jaxpg.runs.suggestions import suggestions
from jaxpg.store.folder import FORMAT_VERSION, Summary, finite_or_none
from jaxpg.store.logs import lineages
from jaxpg.training.evaluation import FINAL, RANDOM_PLAY
from jaxpg.types import Values

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium", "orbax-checkpoint")
_RETURN = Criterion(EVAL_RETURN, 1)
_RISK_AT_FIRST = RISK / 5


def run_summary(session: Session, loop: Loop) -> Summary:
    """Play the final evaluation, and describe the run."""
    config, steps, members = session.population.config, loop.steps, _members(session, loop)
    results = _of_pbt(session, loop.pbt, members) if config.pbt_every else _of_sweep(session, members)
    return finite_or_none(
        {
            "format_version": FORMAT_VERSION,
            "finished": loop.position >= config.budget,
            "steps": loop.position,
            "seconds": loop.seconds,
            "steps_per_second": float(steps.sum()) / loop.seconds if loop.seconds else None,
            "compile_seconds": session.compile_seconds,
            "versions": {"jaxpg": jaxpg.__version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "devices": [
                f"{device.platform}:{device.id} ({device.device_kind})"
                for device in session.population.mesh.devices.flat
            ],
            "eval_episodes": config.eval_episodes,
            **({"cost_limits": config.cost_limits} if config.cost_limits else {}),
            **results,
        }
    )


def _members(session: Session, loop: Loop) -> list[dict[str, Any]]:
    config, steps, failed = session.population.config, loop.steps, failures(loop.fault)
    final = session.play(FINAL, config.eval_episodes, loop.sound)
    means, bests, tasks = means_of(final), loop.best.summaries(final, steps), session.tasks()
    sound = np.isfinite(means[EVAL_RETURN])
    for index in np.flatnonzero(~sound).tolist():
        cause = f"NaN or infinity in the reward of the final evaluation, at step {steps[index]}"
        failed.setdefault(index, cause)
    members, chances = [], baselines(session, final, sound)
    for index, member in enumerate(config.members()):
        entry: dict[str, Any] = {
            "member": index,
            "seed": member.seed,
            "settings": {
                name: value if math.isfinite(value) else "inf" for name, value in member.settings.items()
            },
            "steps": int(steps[index]),
            "failed": index in failed,
            "failure": failed.get(index),
        }
        if tasks[index]:
            entry["env_params"] = {name.removeprefix(PARAM_PREFIX): v for name, v in tasks[index].items()}
        entry |= {name: None if index in failed else float(values[index]) for name, values in means.items()}
        if chance := chances.get(index):
            entry |= {"random_return": float(chance.returns.mean()), "beats_random": chance.is_beaten}
            if not chance.is_beaten:
                logged = loop.trends.first[index], loop.trends.last[index]
                entry["suggestions"] = suggestions(config, entry, *logged, chance.returns)
        entry |= bests[index]
        if config.cost_limits and index not in failed:
            entry |= _verdict(entry, config.cost_limits)
        members.append(finite_or_none(entry))
    return members


def _verdict(entry: Values, cost_limits: Mapping[str, float]) -> dict[str, object]:
    """Whether the last and the best policy keep the limits in the final episodes, which chose neither."""
    limits, found = limited_results(cost_limits), dict[str, object]()
    whose = {"": "last"} | ({"best_": "best"} if "best_step" in entry else {})
    for prefix, which in whose.items():
        found[f"{prefix}keeps_limits"] = all(entry[prefix + name] <= limit for name, limit in limits.items())
        costs = ", ".join(
            f"{name} {entry[prefix + result]:.4g} (limit {limit:g})"
            for name, (result, limit) in zip(cost_limits, limits.items(), strict=True)
        )
        found["verdict"] = f"The {which} checkpoint, which is what export writes, has {costs}"
    if found[f"{prefix}keeps_limits"]:
        return found | {"verdict": f"{found['verdict']}: it keeps the limits."}
    other = "The last one keeps them." if found["keeps_limits"] else "No checkpoint is known to keep them."
    return found | {"verdict": f"{found['verdict']}: it does NOT keep the limits. {other}"}


def _of_sweep(session: Session, members: list[dict[str, Any]]) -> Summary:
    """Lines are ranked on other episodes than the final ones, and only against those of the same task."""
    seeds = session.population.config.num_seeds
    groups = [members[first : first + seeds] for first in range(0, len(members), seeds)]
    table = [_over_seeds(group[0]["settings"], group, best=len(groups) == 1) for group in groups]
    results = {"members": members, "settings": table}
    if len(table) == 1:
        return results
    by_task: dict[tuple[float, ...], list[int]] = {}
    for line, entry in enumerate(table):
        by_task.setdefault(swept_task(entry["settings"]), []).append(line)
    sound, leader = np.array([not member["failed"] for member in members]), None
    if len(by_task) < len(table):  # or no line has a rival
        scores = contest(session, sound).reshape(len(table), seeds, -1)
        for lines in by_task.values():
            if leader := leader_among(lines, scores, sound.reshape(-1, seeds)):
                table[leader.line]["best"] = leader.is_clear
    if len(by_task) > 1 or leader is None:
        return results | {"chosen": None}
    standing = "are clearly the best" if leader.is_clear else "rank first, but not clearly"
    member = next(member for member in groups[leader.line] if not member["failed"])
    settings = ", ".join(f"{name}={float(value):.4g}" for name, value in member["settings"].items())
    reason = f"seed {member['seed']} of the settings that {standing} ({settings})"
    return results | {"chosen": {"member": member["member"], "reason": reason}}


def _of_pbt(session: Session, pbt: PBT, members: list[dict[str, Any]]) -> Summary:
    """Winners are picked on other episodes than the final ones, so that their scores are not selected."""
    winners = [members[winner] for winner in pbt.winners(np.array([not m["failed"] for m in members]))]
    first = min(winners, key=lambda winner: winner["failed"])
    lines = lineages(session.population.config, pbt.copies)
    return {
        "members": [entry | {"lineage": line} for entry, line in zip(members, lines, strict=True)],
        "winners": [winner["member"] for winner in winners],
        "settings": [_over_seeds({}, winners, best=True)],
        "chosen": {
            "member": first["member"],
            "reason": f"the winner of population-based training for seed {first['seed']}",
        },
    }


def _over_seeds(settings: Values, group: list[dict[str, Any]], best: bool) -> dict[str, Any]:
    """Statistics over the sound members of `group`."""
    sound = [member for member in group if not member["failed"]]
    entry = {"settings": settings, "members": [m["member"] for m in group], "failed": len(group) - len(sound)}
    if (name := EVAL_PREFIX + DIVERGED) in group[0]:
        entry[DIVERGED] = statistics.fmean(member[name] for member in sound) if sound else None
    scores = [member[EVAL_RETURN] for member in sound]
    for name in held_out_returns(group[0]):
        held_out = [member[name] for member in sound if member[name] is not None]
        entry[name] = summarize(held_out) if held_out else None
    entry |= summarize(scores) if scores else dict.fromkeys(("mean", "iqm", "low", "high"))
    return entry | {"best": best}


class Baseline(NamedTuple):
    """The returns of random play, and whether the policy's are clearly higher on the same episodes."""

    returns: np.ndarray
    is_beaten: bool


def baselines(session: Session, final: Results, sound: np.ndarray) -> dict[int, Baseline]:
    """For each sound member, whose policy gave `final`; for none if that was a single episode.

    A few episodes settle most cases, so only a close one takes them all. The two looks share the risk.
    """
    config, ours = session.population.config, scores_of(final, _RETURN)
    found: dict[int, Baseline] = {}
    looks = {config.periodic_episodes: _RISK_AT_FIRST} | {config.eval_episodes: RISK - _RISK_AT_FIRST}
    in_doubt = sound.copy()
    for episodes, risk in looks.items():
        if 1 < episodes <= config.eval_episodes and in_doubt.any():
            results = session.play(RANDOM_PLAY, episodes, in_doubt, only="")
            theirs, limits = scores_of(results, _RETURN), session.criterion.limits
            # A return that is bought with a higher cost is no yardstick.
            is_unfair = excess_of(results, limits) > excess_of(final, limits) if limits else ~sound
            for member in np.flatnonzero(in_doubt).tolist():
                policy, chance = ours[member, :episodes], theirs[member]
                is_beaten = is_ahead(policy, chance, risk) or bool(is_unfair[member])
                found[member] = Baseline(results[EVAL_RETURN][member], is_beaten)
                in_doubt[member] = not (found[member].is_beaten or is_ahead(chance, policy, risk))
    return found
