"""Faults that only episodes reveal: of values, of masks, and of how episodes end."""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpg.envs.base import Environment, Transition
from jaxpg.envs.check.subject import Finding, Subject, leaves_by_name
from jaxpg.envs.player import Deal, random_player
from jaxpg.envs.suites.gymnax import GymnaxEnvironment
from jaxpg.envs.suites.gymnax.core import can_truncate
from jaxpg.errors import RunError
from jaxpg.math.keys import is_key
from jaxpg.math.trees import at
from jaxpg.spaces.base import ActionSpace
from jaxpg.spaces.observations import MASK_KEY
from jaxpg.types import EnvState, Observation

EPISODES = 64
MOST_STEPS = 2000
_ENDLESS = 10**6  # a time limit that an evaluation would never be seen to reach


class RandomPlay:
    """Episodes of random legal actions, side by side. Each matter is reported where it first shows."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.env = subject, subject.env
        self.found: dict[tuple[str, str], Finding] = {}
        entries = subject.gymnax.obs_entries if subject.gymnax else {}
        self.declared = {f"obs.{name}".rstrip("."): entry for name, entry in entries.items()}

    def findings(self) -> list[Finding]:
        subject, limit = self.subject, self.env.time_limit
        terminations, longest, limit_missed = np.zeros(EPISODES, int), 0, False
        try:
            for time, playing, moved in _episodes(subject, min(limit, MOST_STEPS)):
                if time == 0:
                    self._check_start(moved)
                self._check_values(time, playing, moved)
                terminations[playing & moved.terminated] = time
                left = playing & _going_on(moved)
                longest, limit_missed = time, bool(time == limit and left.any())
        except RunError as error:  # a simulator's buffer overflowed
            return [*self.found.values(), subject.error(subject.step_name, str(error))]
        except Exception as error:  # what traces alone can still fail in a batch
            return [*self.found.values(), subject.failure(subject.step_name, error)]
        at_limit = playing if longest == limit else np.zeros(EPISODES, bool)
        of_ends = self._check_ends(terminations, at_limit, bool(left.all()), limit_missed)
        return [*self.found.values(), *of_ends]

    def _check_start(self, start: Transition) -> None:
        subject, fields = self.subject, leaves_by_name("obs", start.obs)
        if all(_same_rows(leaf) for leaf in jax.tree.leaves((start.obs, start.state))):
            self.found["key", ""] = subject.warning(
                subject.reset_name,
                f"{subject.reset_name} ignores its key: {EPISODES} keys gave one start, "
                "which is right only if the task always begins the same way",
            )
        for name, (shape, *_) in self.declared.items():
            if name not in fields:
                message = f"observation_space declares {name}, which {subject.reset_name} does not give"
                self.found["space", name] = subject.error("observation_space", message)
            elif fields[name].shape[1:] != shape:
                message = f"{name} has shape {fields[name].shape[1:]}, but observation_space declares {shape}"
                self.found["space", name] = subject.error("observation_space", message)

    def _check_values(self, time: int, playing: np.ndarray, moved: Transition) -> None:
        subject = self.subject
        function = subject.step_name if time else subject.reset_name
        when = f"from {function}" + (f" at step {time}" if time else "")

        def report(kind: str, name: str, message: str) -> None:
            self.found.setdefault((kind, name), subject.error(function, message))

        for name, batch in (leaves_by_name("obs", moved.obs) | {"reward": moved.reward}).items():
            values = np.asarray(batch)[playing]
            if not np.isfinite(values).all():
                if ("finite", name) not in self.found:
                    what = "NaN" if np.isnan(values).any() else "infinite"
                    report("finite", name, f"{name} is {what} {when}{_nan_in_state(moved.state, playing)}")
            elif (bounds := self._bounds(name)) and (message := outside_bounds(name, values, *bounds, when)):
                report("space", name, message)

        if leaves_no_action(self.env.action_space, at(moved.obs, playing & _going_on(moved))):
            report("mask", "", f"obs.{MASK_KEY} allows no legal action {when}, though the episode goes on")

    def _bounds(self, name: str) -> tuple[ArrayLike, ArrayLike] | None:
        if name in self.declared:
            return self.declared[name].low, self.declared[name].high
        if labels := self.env.obs_categories.get(name.partition(".")[2]) if name != "reward" else 0:
            return -1, labels - 1  # −1 for "none" is a row of zeros
        return None

    def _check_ends(
        self, terminations: np.ndarray, at_limit: np.ndarray, none_ended: bool, limit_missed: bool
    ) -> Iterator[Finding]:
        subject, step, limit = self.subject, self.subject.step_name, self.env.time_limit
        if limit_missed and _applies_its_own_limit(subject):
            yield subject.error(
                step,
                f"some episodes never end: after max_steps_in_episode = {limit} steps they are neither "
                "terminated nor truncated; does step_env add 1 to state.time?",
            )
        elif none_ended and limit >= _ENDLESS:
            yield subject.error(
                step,
                f"episodes never end: none of {EPISODES} did in {MOST_STEPS} steps, and an evaluation "
                f"would wait for max_steps_in_episode = {limit}",
            )
        elif not terminations.any():
            yield subject.warning(
                step,
                f"{step} never set terminated in {EPISODES} random episodes, "
                f"which may end only at the time limit, max_steps_in_episode = {limit}",
            )
        all_terminate_there = at_limit.any() and (terminations[at_limit] == limit).all()
        if all_terminate_there or _termination_follows_limit(subject):
            yield subject.warning(
                step,
                f"{step} sets terminated at the time limit, so the value of what would follow counts as 0; "
                "unless the horizon is part of the task, leave max_steps_in_episode out of terminated",
            )


def _episodes(subject: Subject, steps: int) -> Iterator[tuple[int, np.ndarray, Transition]]:
    """The time, which episodes were still playing, and their transitions on the host. Time 0 is the reset."""
    episodes = random_player(subject.env).watch(Deal(jax.random.key(0), jnp.arange(EPISODES)))
    playing = np.ones(EPISODES, bool)
    for time, (play, moved) in enumerate(itertools.islice(episodes, steps + 1)):
        yield time, playing, jax.device_get(moved._replace(state=None))._replace(state=moved.state)
        playing = np.asarray(play.playing)


def _going_on(moved: Transition) -> np.ndarray:
    return ~np.logical_or(moved.terminated, moved.truncated)


def _applies_its_own_limit(subject: Subject) -> bool:
    """Whether the environment is meant to truncate. jaxpg counts the steps of one that has no clock."""
    if not subject.gymnax or subject.gymnax.stack.returns_done:
        return False
    core, params = subject.gymnax.core, subject.gymnax.native_params
    state = jax.eval_shape(lambda key: core.reset(key, params)[1], jax.random.key(0))
    return hasattr(params, "max_steps_in_episode") and can_truncate(core.env, state, params)


def _termination_follows_limit(subject: Subject) -> bool:
    """Whether a limit of 2 steps terminates episodes that the real limit leaves running."""
    if not subject.gymnax or subject.env.time_limit <= 3:
        return False
    native, params = subject.author, subject.gymnax.native_params
    action = subject.env.action_space.zero()

    def terminates(key: Array, env: Environment) -> Array:
        def step(state: EnvState, key: Array) -> tuple[EnvState, Array]:
            moved = env.step(key, state, action, {})
            return moved.state, jnp.any(jnp.asarray(moved.terminated))

        keys = jax.random.split(key, 4)
        return jax.lax.scan(step, env.reset(keys[0], {})[1], keys[1:])[1].any()

    try:
        short = GymnaxEnvironment(native, params, {"max_steps_in_episode": 2})
        compare = jax.vmap(lambda key: terminates(key, short) & ~terminates(key, subject.env))
        return bool(jax.jit(compare)(jax.random.split(jax.random.key(0), 8)).any())
    except Exception:  # an environment need not work with so short a limit
        return False


def outside_bounds(name: str, values: np.ndarray, low: ArrayLike, high: ArrayLike, when: str) -> str | None:
    """What to say of the first of `values[episode, ...]` that its space does not hold, if there is one."""
    low, high = np.broadcast_to(low, values.shape), np.broadcast_to(high, values.shape)
    outside = ((values < low) & ~np.isclose(values, low)) | ((values > high) & ~np.isclose(values, high))
    if not outside.any():
        return None
    at = tuple(np.argwhere(outside)[0].tolist())
    element, space = f"{name}{list(at[1:]) if at[1:] else ''}", f"[{low[at]:g}, {high[at]:g}]"
    return f"{element} is {values[at]:g} {when}, outside the declared space {space}"


def leaves_no_action(space: ActionSpace, obs: Observation) -> bool:
    """Whether the mask of any of `obs[episode]` rules out every value of some choice."""
    legal = space.legal(obs, jax.tree.leaves(obs)[0].shape[:1])
    return legal is not None and not space.can_act(legal).all()


def _same_rows(leaf: Array) -> bool:
    rows = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return all(row.tobytes() == rows[0].tobytes() for row in rows)


def _nan_in_state(state: EnvState, playing: np.ndarray) -> str:
    names = [
        name
        for name, leaf in leaves_by_name("state", state).items()
        if not is_key(leaf) and np.isnan(np.asarray(leaf)[playing]).any()
    ]
    return f"; {', '.join(names[:3])} also holds NaN" if names else ""
