"""Faults of an environment on the host: in random play through a pool, and beside a plain Python loop."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any, cast

import gymnasium
import jax
import numpy as np

from jaxpg.envs.check.playing import leaves_no_action, outside_bounds
from jaxpg.envs.check.replay import Recording, Reference, first_difference, replay, stacked
from jaxpg.envs.check.subject import Finding
from jaxpg.envs.host.adapting import Single
from jaxpg.envs.host.environment import HostEnvironment, NoWorkers, as_observation, random_actions, repeats
from jaxpg.envs.host.pool import ABSENT, SEATS, Entries, EnvFailure, Stepped, calling
from jaxpg.envs.host.task import HostTask
from jaxpg.envs.host.teams import HostTeam
from jaxpg.envs.host.values import rows_of
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.wrappers.seats import WORLD_STATE
from jaxpg.math.trees import at
from jaxpg.spaces.observations import MASK_KEY
from jaxpg.types import Action, Observation, PyTree

_ENVS, _EPISODES, _MOST_STEPS, _REPEATED_STEPS = 4, 16, 2000, 50
_COMPARED_STEPS, _STARTS = 256, 8
_CENTRAL = TaskSettings(critic_keys=(WORLD_STATE,))  # so that a team's state is checked too

UNSEEDED = (
    "the same seed and actions gave another episode, so no run could be repeated; "
    "call super().reset(seed=seed), and draw only from self.np_random"
)


def check_on_host(env: HostEnvironment) -> list[Finding]:
    """Each matter where it first shows."""
    if fault := env.action_space.mask_fault({name: leaf.shape for name, leaf in env.reader.leaves.items()}):
        return [Finding("error", env.label, f"obs.{fault}")]
    found: dict[str, Finding] = {}

    def note(matters: Iterator[tuple[str, str, str]]) -> None:
        for matter, severity, message in matters:
            found.setdefault(matter, Finding(severity, env.label, message))

    try:
        note(_check_play(env.seen_under(_CENTRAL)))
        if isinstance(env, Single) and all(finding.severity != "error" for finding in found.values()):
            note(check_against_plain_loop(env))
    except EnvFailure as error:
        found["failure"] = Finding("error", env.label, str(error))
    return list(found.values())


def _check_play(env: HostEnvironment) -> Iterator[tuple[str, str, str]]:
    first_steps, ends = [], np.zeros(2, int)
    for step, (obs, moved) in enumerate(itertools.islice(env.random_play(_ENVS, info=None), _MOST_STEPS), 1):
        yield from _check_step(env, obs, moved, step)
        if step <= _REPEATED_STEPS:
            first_steps.append((obs, moved))
        ends += moved.terminated.sum(), (moved.truncated & ~moved.terminated).sum()
        if ends.sum() >= _EPISODES and step >= _REPEATED_STEPS:
            break
    if not ends[0]:
        yield "ends", "warning", "step never set terminated in random play, so episodes may only be truncated"
    if not repeats(first_steps, env.random_play(_ENVS)):
        yield "seed", "error", UNSEEDED


def _check_step(
    env: HostEnvironment, obs: Entries, moved: Stepped, step: int
) -> Iterator[tuple[str, str, str]]:
    when = f"at step {step} of random play"
    obs, final_obs = _in_use(obs, slice(None)), _in_use(moved.obs, ~moved.terminated)
    if not np.isfinite(moved.reward).all():
        yield "reward", "error", f"reward is NaN or infinite {when}"
    for name, declared in env.obs_entries.items():
        label = f"obs.{name}".rstrip(".")
        values = np.concatenate([obs[name], final_obs[name]])
        if not np.isfinite(values).all():
            yield label, "error", f"{label} is NaN, infinite or too large for float32 {when}"
        elif outside := outside_bounds(label, values, declared.low, declared.high, when):
            # A number outside its Box is read as it is, but an unknown label would be lost.
            yield label, "error" if declared.is_label else "warning", outside
    if leaves_no_action(env.action_space, obs):
        yield "mask", "error", f"obs.{MASK_KEY} allows no legal action {when}, though the episode goes on"


def _in_use(obs: Entries, going_on: np.ndarray | slice) -> Entries:
    """Nothing reads the observation that a termination leaves, or that of an agent who is absent."""
    return rows_of(obs, obs[SEATS] != ABSENT if SEATS in obs else going_on)


def check_against_plain_loop(env: Single) -> Iterator[tuple[str, str, str]]:
    """Play as training does, in two processes, then replay the same seeds and actions one call at a time."""
    try:
        recorded = _record(env, workers=2)
    except NoWorkers as error:
        yield "workers", "warning", f"it will step on one core, since {error.obstacle}"
        recorded = _record(env, workers=1)
    if isinstance(env, HostTeam):
        yield from _replay_team(env, at(recorded, np.s_[:, 0]))
        return
    first = at(recorded, np.s_[:, :1])
    # The copies of a built environment differ by generators that the seed of a reset does not reach.
    if first_difference(*(_replay(env, first, [env.make(number)]) for number in range(2))):
        yield "seed", "error", UNSEEDED
        return
    instances = [env.original or env.make(0), *(env.make(number) for number in range(1, _ENVS))]
    if difference := first_difference(recorded, _replay(env, recorded, instances)):
        yield "reading", "error", f"{difference} in a plain loop; do its instances share anything?"
    elif _starts_ignore_the_seed(env):
        yield (
            "seed",
            "warning",
            "episodes start differently, but in the same order whatever the seed, so all environments and "
            "all runs share one random stream; draw only from self.np_random",
        )


def _record(env: Single, workers: int) -> Recording:
    """In place of a key for its resets, each environment has its number."""
    task = HostTask(TaskSettings(env_workers=workers), env, {})
    episodes, random, steps = task.open(_ENVS), np.random.default_rng(0), []
    with contextlib.closing(episodes.pool):
        episodes.begin(numbers := np.arange(_ENVS))
        for _ in range(min(2 * env.time_limit + 1, _COMPARED_STEPS)):
            obs, start = episodes.obs, episodes.time == 0
            named = obs if isinstance(obs, dict) else {}
            seats = {} if episodes.seats is None else {SEATS: episodes.seats}
            actions = random_actions(env.action_space, random, named | seats, _ENVS)
            outcome = episodes.step(actions)
            steps.append(Recording(numbers, None, start, obs, actions, *outcome[1:4], outcome.final_obs))
    return stacked(steps)


def _replay(env: Single, recorded: Recording, instances: list[gymnasium.Env]) -> Recording:
    seeds = {number: number for number in range(len(instances))}  # for the first reset of each

    def reset(number: int) -> tuple[Observation, gymnasium.Env]:
        instance = instances[number]
        return _read(env, instance.reset(seed=seeds.pop(number, None))[0]), instance

    def step(key: None, instance: gymnasium.Env, action: Action) -> tuple[PyTree, ...]:
        obs, *reward_and_ends, _ = instance.step(env.action_form.each(rows_of(action, np.newaxis))[0])
        return _read(env, obs), instance, *reward_and_ends

    with _using(env, *instances):
        return replay(Reference(reset, step, env.limits.cut), recorded)


def _replay_team(env: HostTeam, recorded: Recording) -> Iterator[tuple[str, str, str]]:
    """The steps of environment 0, through the dictionaries of one instance."""
    seats, instance = {agent: seat for seat, agent in enumerate(env.seating.agents)}, cast(Any, env.make(0))
    with _using(env, instance):
        for time in range(len(recorded.episode_start)):
            now = at(recorded, time)
            if now.episode_start:
                obs, infos = instance.reset(seed=None if time else 0)
            acting, actions = list(instance.agents), env.action_form.each(now.action)
            seen = [_read(env, env.seating.composed(obs[one], infos.get(one, {}), None)) for one in acting]
            obs, rewards, *ends, infos = instance.step({one: actions[seats[one]] for one in acting})
            for agent, own in zip(acting, seen, strict=True):
                read = jax.tree.leaves(at((now.obs, now.reward), seats[agent]))
                pairs = zip(read, [*jax.tree.leaves(own), rewards.get(agent, 0)], strict=True)
                if not all(np.allclose(ours, theirs, 1e-3, 1e-3) for ours, theirs in pairs):
                    difference = f"at step {time + 1}, {agent} sees or is paid something else in a plain loop"
                    yield "reading", "error", f"{difference}; do its instances share anything?"
                    return
                if agent in instance.agents and any(end.get(agent) for end in ends):
                    yield (
                        "agents",
                        "warning",
                        f"{agent} stays in agents after its end, and gets no more actions",
                    )
                    return


def _starts_ignore_the_seed(env: Single) -> bool:
    def starts(number: int) -> list[bytes]:
        with _using(env, instance := env.make(number)):
            seeds = [number, *[None] * _STARTS]
            each = [_read(env, instance.reset(seed=seed)[0]) for seed in seeds]
        return [b"".join(leaf.tobytes() for leaf in jax.tree.leaves(obs)) for obs in each]

    first = starts(0)
    return len(set(first)) > 1 and all(starts(number) == first for number in range(1, _ENVS))


@contextlib.contextmanager
def _using(env: Single, *instances: gymnasium.Env) -> Iterator[None]:
    try:
        with calling("plain loop"):
            yield
    finally:
        for instance in instances:
            if instance is not env.original:
                instance.close()


def _read(env: Single, obs: PyTree) -> Observation:
    """A copy, in full precision."""
    return as_observation(
        {
            name: np.array(functools.reduce(operator.getitem, leaf.path, obs), float).reshape(leaf.shape)
            for name, leaf in env.reader.leaves.items()
        }
    )
