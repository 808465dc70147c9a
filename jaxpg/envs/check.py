"""What is wrong with an environment, in its author's terms: first by tracing it, then by playing it."""

import inspect
import os
import pickle
import random
import site
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxprs_in_params

from jaxpg.envs.base import Environment, Transition
from jaxpg.envs.gymnax import GymnaxEnvironment
from jaxpg.envs.spaces import MASK_KEY, Box, Discrete, flatten_observation, policy_size, zero_action
from jaxpg.errors import describe

EPISODES = 64
MOST_STEPS = 2000
_ENDLESS = 10**6  # a time limit that an evaluation would never be seen to reach

_ADVICE: Mapping[type, str] = {
    jax.errors.TracerBoolConversionError: (
        "Python's if, while, and, or or not is applied to a traced value; use jnp.where, lax.cond, & and |"
    ),
    jax.errors.TracerArrayConversionError: "NumPy is given a traced value; use jax.numpy",
    jax.errors.TracerIntegerConversionError: "a traced value is a list index or a range; index a jnp array",
    jax.errors.ConcretizationTypeError: "a traced value is used as a Python number or as a shape",
}


class Finding(NamedTuple):
    """One matter. An `error` is a fault; a `warning` may be intended."""

    severity: str
    place: str
    """The author's `file:line`."""
    message: str


def check_env(env: Environment) -> list[Finding]:
    """Everything found in `env`, errors first. It is played only once it traces with steady shapes."""
    subject = _Subject(env)
    findings = list(_trace(subject))
    if subject.playable:
        findings += _check_randomness(subject)
        findings += _Play(subject).findings()
    return sorted(findings, key=lambda finding: finding.severity)


class _Subject:
    """The environment, with the names and places by which its author knows its two functions."""

    def __init__(self, env: Environment) -> None:
        self.env, self.playable = env, False
        self.gymnax = env if isinstance(env, GymnaxEnvironment) else None
        self.author = self.gymnax.env if self.gymnax else env
        self.reset_name, self.step_name = ("reset_env", "step_env") if self.gymnax else ("reset", "step")

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self.env.reset(key, {})
        return flatten_observation(obs), state

    def step(self, key: Array, state: Any, action: Array) -> Transition:
        moved = self.env.step(key, state, action, {})
        return moved._replace(obs=flatten_observation(moved.obs))

    def error(self, function: str, message: str) -> Finding:
        return Finding("error", self._definition(function), message)

    def warning(self, function: str, message: str) -> Finding:
        return Finding("warning", self._definition(function), message)

    def failure(self, function: str, error: Exception) -> Finding:
        """`error`, at the innermost line of the author's own code."""
        libraries = (
            *site.getsitepackages(),
            sysconfig.get_path("stdlib"),
            str(Path(__file__).parents[1]) + os.sep,
            "<",
        )
        home = self._definition(function).rpartition(":")[0]
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(libraries) or _short(frame.filename) == home
        ]
        own = [frame for frame in frames if frame.name != "<module>"][-1:]
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), describe(error))
        message = f"{function} cannot be traced: {advice}" + "".join(f"\n    {f.line}" for f in own if f.line)
        place = f"{_short(own[0].filename)}:{own[0].lineno}" if own else self._definition(function)
        return Finding("error", place, message)

    def _definition(self, function: str) -> str:
        code = getattr(inspect.unwrap(getattr(self.author, function, self)), "__code__", None)  # type: ignore[arg-type]
        return f"{_short(code.co_filename)}:{code.co_firstlineno}" if code else type(self.author).__name__


def _short(filename: str) -> str:
    return filename.removeprefix(os.getcwd() + os.sep)


def _named(prefix: str, tree: Any) -> dict[str, Any]:
    """The leaves of `tree`, under names such as `obs.position`."""
    return {
        f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}".rstrip("."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _trace(subject: _Subject) -> Iterator[Finding]:
    """Faults that shapes alone reveal. Sets `playable` if there is none that would stop an episode."""
    env, key, function = subject.env, jax.random.key(0), subject.reset_name
    action = zero_action(env.action_space)
    try:
        if subject.gymnax:
            native, params = subject.author, subject.gymnax.native_params
            start = jax.eval_shape(lambda key: native.reset_env(key, params), key)
            if not isinstance(start, tuple | list) or len(start) != 2:
                yield subject.error(function, "reset_env must return two values: obs, state")
                return
            function = "step_env"
            # Its info may hold anything, since it is dropped.
            counts = jax.eval_shape(
                lambda *args: [0] * len(native.step_env(*args, params)), key, start[1], action
            )
            if len(counts) != 5:
                message = (
                    f"step_env returns {len(counts)} values, not five: obs, state, reward, terminated, info"
                )
                yield subject.error(function, message)
                return
        obs, state = jax.eval_shape(subject.reset, key)
        function = subject.step_name
        moved = jax.eval_shape(subject.step, key, state, action)
    except Exception as error:
        yield subject.failure(function, error)
        return

    faults = [*_changes(subject, "obs", obs, moved.obs), *_changes(subject, "state", state, moved.state)]
    for name in ("reward", "terminated", "truncated"):
        shapes = [leaf.shape for leaf in jax.tree.leaves(getattr(moved, name))]
        if len(shapes) != 1 or np.prod(shapes[0]) != 1:
            found = f"has shape {shapes[0]}" if len(shapes) == 1 else f"holds {len(shapes)} arrays"
            faults.append(subject.error(function, f"{function}'s {name} {found}, but must be one scalar"))
    if isinstance(obs, dict) and MASK_KEY in obs:
        size = policy_size(env.action_space)
        if isinstance(env.action_space, Box):
            faults.append(subject.error("action_space", f"obs.{MASK_KEY} cannot mask continuous actions"))
        elif obs[MASK_KEY].size != size:
            message = f"obs.{MASK_KEY} has shape {obs[MASK_KEY].shape}, but the actions need {size} entries"
            faults.append(subject.error(subject.reset_name, message))
    if env.time_limit < 1:
        faults.append(subject.error("default_params", f"max_steps_in_episode is {env.time_limit}, below 1"))
    subject.playable = not faults
    yield from faults


def _changes(subject: _Subject, prefix: str, first: Any, later: Any) -> Iterator[Finding]:
    reset, step = subject.reset_name, subject.step_name
    before, after = _named(prefix, first), _named(prefix, later)
    for name in sorted(before.keys() ^ after.keys()):
        has, lacks = (reset, step) if name in before else (step, reset)
        yield subject.error(lacks, f"{name} comes from {has} but not from {lacks}")
    if before.keys() == after.keys() and jax.tree.structure(first) != jax.tree.structure(later):
        yield subject.error(step, f"{prefix} changes its type, or a static field, between {reset} and {step}")
    for name in sorted(before.keys() & after.keys()):
        for what in ("shape", "dtype"):
            old, new = getattr(before[name], what), getattr(after[name], what)
            if old != new:
                yield subject.error(step, f"{name} changes {what}: {old} from {reset}, {new} from {step}")


def _check_randomness(subject: _Subject) -> Iterator[Finding]:
    """Random numbers that do not come from the key, and so are the same in every call once compiled."""
    key = jax.random.key(0)
    state = jax.eval_shape(subject.reset, key)[1]
    calls: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
        subject.reset_name: (subject.reset, (key,)),
        subject.step_name: (subject.step, (key, state, zero_action(subject.env.action_space))),
    }
    for name, (function, args) in calls.items():
        generators = _host_generators()
        # A new function each time, or JAX would reuse the first trace.
        traces = [jax.jit(lambda *args, f=function: f(*args)).trace(*args) for _ in range(2)]
        if generators != _host_generators() or len({trace.lower().as_text() for trace in traces}) > 1:
            yield subject.error(
                name,
                f"{name} takes values from outside its arguments, such as NumPy's random numbers; "
                "compiling freezes them, so draw from its key and keep what changes in the state",
            )
        jaxpr = traces[0].jaxpr.jaxpr
        keyed = set(_draws(jaxpr, [True] * len(jaxpr.invars)))
        if keyed == {False}:
            yield subject.error(
                name, f"{name} ignores its key: it draws from a fixed one, the same in every call"
            )
        elif False in keyed:
            yield subject.warning(name, f"{name} makes some draws from a fixed key, the same in every call")


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _draws(jaxpr: Any, from_arguments: list[bool]) -> Iterator[bool]:
    """For each random draw in `jaxpr`, whether its key depends on the inputs that are marked."""
    marked = {var for var, mark in zip(jaxpr.invars, from_arguments, strict=True) if mark}
    for equation in jaxpr.eqns:
        marks = [not isinstance(var, Literal) and var in marked for var in equation.invars]
        if any(marks):
            marked.update(equation.outvars)
        if equation.primitive.name == "random_bits":
            yield any(marks)
        for inner in jaxprs_in_params(equation.params):
            # A loop's carry mixes its inputs, so only a plain call is followed input by input.
            yield from _draws(
                inner, marks if equation.primitive.name == "jit" else [any(marks)] * len(inner.invars)
            )


class _Play:
    """Episodes of random legal actions, side by side. Each matter is reported where it first shows."""

    def __init__(self, subject: _Subject) -> None:
        self.subject, self.env = subject, subject.env
        self.found: dict[tuple[str, str], Finding] = {}
        self.declared = dict(_declared("obs", subject.gymnax.observation_space())) if subject.gymnax else {}

    def findings(self) -> list[Finding]:
        subject, limit = self.subject, self.env.time_limit
        terminations, longest, limit_missed = np.zeros(EPISODES, int), 0, False
        try:
            for time, playing, moved in _episodes(subject, min(limit, MOST_STEPS)):
                if time == 0:
                    self._check_start(moved)
                self._check_values(time, playing, moved)
                terminations[playing & moved.terminated] = time
                left = playing & ~moved.terminated & ~moved.truncated
                longest, limit_missed = time, bool(time == limit and left.any())
        except Exception as error:  # what traces alone can still fail in a batch
            return [*self.found.values(), subject.failure(subject.step_name, error)]
        at_limit = playing if longest == limit else np.zeros(EPISODES, bool)
        return [
            *self.found.values(),
            *self._check_ends(terminations, at_limit, bool(left.all()), limit_missed),
        ]

    def _check_start(self, start: Transition) -> None:
        subject, fields = self.subject, _named("obs", start.obs)
        if all(_same_rows(leaf) for leaf in jax.tree.leaves((start.obs, start.state))):
            self.found["key", ""] = subject.warning(
                subject.reset_name,
                f"{subject.reset_name} ignores its key: {EPISODES} keys gave one start, "
                "which is right only if the task always begins the same way",
            )
        for name, space in self.declared.items():
            shape = tuple(getattr(space, "shape", ()))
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

        for name, batch in (_named("obs", moved.obs) | {"reward": moved.reward}).items():
            values = batch[playing]
            if not np.isfinite(values).all():
                if ("finite", name) not in self.found:
                    what = "NaN" if np.isnan(values).any() else "infinite"
                    report("finite", name, f"{name} is {what} {when}{_nan_in_state(moved.state, playing)}")
            elif ("space", name) not in self.found and (bounds := self._bounds(name)):
                low, high = (np.broadcast_to(bound, values.shape) for bound in bounds)
                outside = ((values < low) & ~np.isclose(values, low)) | (
                    (values > high) & ~np.isclose(values, high)
                )
                if outside.any():
                    at = tuple(np.argwhere(outside)[0].tolist())
                    element = f"{name}{list(at[1:]) if at[1:] else ''}"
                    space = f"the declared space [{low[at]:g}, {high[at]:g}]"
                    report("space", name, f"{element} is {values[at]:g} {when}, outside {space}")

        if isinstance(moved.obs, dict) and MASK_KEY in moved.obs:
            masks = moved.obs[MASK_KEY][playing & ~moved.terminated & ~moved.truncated]
            if not all(part.any(1).all() for part in _parts(self.env, masks)):
                report(
                    "mask", "", f"obs.{MASK_KEY} allows no legal action {when}, though the episode goes on"
                )

    def _bounds(self, name: str) -> tuple[Any, Any] | None:
        space = self.declared.get(name)
        if hasattr(space, "low"):
            return space.low, space.high  # type: ignore[union-attr]
        if labels := self.env.obs_categories.get(name.partition(".")[2]) if name != "reward" else 0:
            return 0 if self.subject.gymnax else -1, labels - 1
        return None

    def _check_ends(
        self, terminations: np.ndarray, at_limit: np.ndarray, none_ended: bool, limit_missed: bool
    ) -> Iterator[Finding]:
        subject, step, limit = self.subject, self.subject.step_name, self.env.time_limit
        if subject.gymnax and limit_missed:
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
        if (at_limit.any() and (terminations[at_limit] == limit).all()) or _termination_follows_limit(
            subject
        ):
            yield subject.warning(
                step,
                f"{step} sets terminated at the time limit, so the value of what would follow counts as 0; "
                "unless the horizon is part of the task, leave max_steps_in_episode out of terminated",
            )


def _episodes(subject: _Subject, steps: int) -> Iterator[tuple[int, np.ndarray, Transition]]:
    """The time, which episodes were still playing, and their transitions on the host. Time 0 is the reset."""
    generator, space = np.random.default_rng(0), subject.env.action_space

    def keys(time: Array) -> Array:
        return jax.random.split(jax.random.fold_in(jax.random.key(0), time), EPISODES)

    @jax.jit
    def step(time: Array, state: Any, actions: Array) -> Transition:
        moved = jax.vmap(subject.step)(keys(time), state, actions)
        reward, terminated, truncated = (jnp.reshape(scalar, EPISODES) for scalar in moved[2:])
        return Transition(moved.obs, _strong(moved.state), reward, terminated != 0, truncated != 0)

    obs, state = jax.jit(lambda: _strong(jax.vmap(subject.reset)(keys(jnp.int32(0)))))()
    playing = np.ones(EPISODES, bool)
    moved = Transition(jax.device_get(obs), state, np.zeros(EPISODES), ~playing, ~playing)
    for time in range(steps + 1):
        yield time, playing, moved
        playing = playing & ~moved.terminated & ~moved.truncated
        if time == steps or not playing.any():
            return
        if isinstance(space, Box):
            low, high = np.array(space.low), np.array(space.high)
            # An open side is played up to 2 past the other, or to ±1.
            low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 1) - 2)
            drawn = generator.uniform(low, np.where(np.isfinite(high), high, low + 2), (EPISODES, len(low)))
        else:
            scores = generator.random((EPISODES, policy_size(space)))
            if isinstance(moved.obs, dict) and MASK_KEY in moved.obs:
                scores *= moved.obs[MASK_KEY].reshape(scores.shape) != 0
            drawn = np.stack([part.argmax(1) for part in _parts(subject.env, scores)], 1)
        like = zero_action(space)
        moved = step(time + 1, moved.state, drawn.reshape(EPISODES, *like.shape).astype(like.dtype))
        moved = jax.device_get(moved._replace(state=None))._replace(state=moved.state)


def _termination_follows_limit(subject: _Subject) -> bool:
    """Whether a limit of 2 steps terminates episodes that the real limit leaves running."""
    if not subject.gymnax or subject.env.time_limit <= 3:
        return False
    native, params = subject.author, subject.gymnax.native_params
    action = zero_action(subject.env.action_space)

    def terminates(key: Array, env: Environment) -> Array:
        def step(state: Any, key: Array) -> tuple[Any, Array]:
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


def _declared(name: str, space: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(space, "spaces"):
        parts = space.spaces
        for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _declared(f"{name}.{key}", part)
    elif space is not None:
        yield name, space


def _parts(env: Environment, batch: np.ndarray) -> list[np.ndarray]:
    """`batch[episode, logit]`, cut into the independent choices of a discrete action."""
    space = env.action_space
    assert not isinstance(space, Box)
    sizes = (space.size,) if isinstance(space, Discrete) else space.sizes
    return np.split(batch.reshape(len(batch), sum(sizes)), np.cumsum(sizes)[:-1], axis=1)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _strong(tree: Any) -> Any:
    """Without weak types, each mix of which would compile again."""
    return jax.tree.map(lambda leaf: leaf if _is_key(leaf) else leaf.astype(leaf.dtype), tree)


def _same_rows(leaf: Any) -> bool:
    rows = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return all(row.tobytes() == rows[0].tobytes() for row in rows)


def _nan_in_state(state: Any, playing: np.ndarray) -> str:
    names = [
        name
        for name, leaf in _named("state", state).items()
        if not _is_key(leaf) and np.isnan(np.asarray(leaf)[playing]).any()
    ]
    return f"; {', '.join(names[:3])} also holds NaN" if names else ""
