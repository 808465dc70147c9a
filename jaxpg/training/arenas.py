"""The environments that variants of a task are played in. Those that differ only in numbers share one."""

import contextlib
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.config.settings import Config
from jaxpg.config.variants import is_another_env, overlaid, source_of
from jaxpg.envs.base import Environment, Varied
from jaxpg.envs.effects import is_numeric
from jaxpg.envs.host.environment import HostEnvironment
from jaxpg.envs.params import LIMIT, check_names, checked_params, stays_whole
from jaxpg.envs.player import Deal
from jaxpg.envs.registry import EnvSource, make_env
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.suites.gymnax import GymnaxEnvironment
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import some_action
from jaxpg.envs.wrappers.parameters import Override, overriding
from jaxpg.errors import InputError
from jaxpg.kinds import Spread, is_logarithmic, numbers_of
from jaxpg.math.keys import numbered_keys
from jaxpg.networks.agent import Agent
from jaxpg.training.task import check_task, task_of
from jaxpg.types import Value, Values

_NUMBERS = ("env_params", "env_ranges")
_LARGEST_REAL, _LARGEST_WHOLE = float(np.finfo(np.float32).max), 2**31 - 1

Name = TypeVar("Name", bound=Hashable)
Overrides: TypeAlias = dict[str, Override]
Build: TypeAlias = Callable[[Values], Environment]
"""Gives the run's own environment, with those of its parameters changed."""
Keeping: TypeAlias = Callable[[Environment], Mapping[str, str]]
"""Gives the entries of an environment's info that each step is to report."""


class Arena(NamedTuple, Generic[Name]):
    """Environments, and what each of the variants that are played in them overrides."""

    vector: VectorEnv
    variants: dict[Name, Overrides]

    def deal(self, deal: Deal, overrides: Overrides) -> Deal:
        """The episodes of `deal`, which has the run's traced parameters, in one of the variants."""
        traced: Varied = {n: value for n, value in (deal.env_params or {}).items() if n in self.vector.shared}
        drawn = overriding(numbered_keys(deal.key, deal.numbers), overrides) if overrides else {}
        return deal._replace(env_params={**traced, **drawn})


def arenas_of(
    config: Config,
    variants: Mapping[Name, Values],
    source: EnvSource,
    build: Build,
    changes: Values = MappingProxyType({}),
    keeping: Keeping = lambda env: {},
) -> list[Arena[Name]]:
    """The fewest that hold `variants` of the task of `config`.

    `source` is the user's own environment, or None. The `changes` to the task's settings hold for all.
    """
    run = {name: value for name, value in config.settings().items() if name in TaskSettings.declared}
    run |= dict(changes) | ({} if source is None else {"env": source if isinstance(source, str) else ""})
    envs: dict[str, Environment] = {}

    def env_of(variant: Values, params: Values) -> Environment:
        name, options = source_of(run, variant)
        if (key := repr((name, options, params))) not in envs:
            if is_another_env(run, variant):
                envs[key] = make_env(name, params, options)
            elif options == config.env_options:
                envs[key] = build(params)
            else:
                envs[key] = make_env(
                    name if source is None else source, {**config.env_params, **params}, options
                )
        return envs[key]

    groups: dict[str, tuple[dict[str, Value], dict[Name, Values]]] = {}
    traceable: dict[tuple[int, str], bool] = {}
    for name, variant in variants.items():
        with _naming(name):
            built_in = _built_in(env_of(variant, {}), variant, traceable)
        numbers = {table: _without(variant.get(table, {}), built_in[table]) for table in _NUMBERS}
        fixed = dict(variant) | built_in
        groups.setdefault(repr(sorted(fixed.items())), (fixed, {}))[1][name] = numbers
    arenas = []
    for fixed, members in groups.values():
        with _naming(next((name for name in members if name), "")):
            env = env_of(fixed, fixed["env_params"])
            defaults = _defaults_for(env, list(members.values()))
            check_task(config, env)
            inherited = {} if is_another_env(run, fixed) else run
            own = overlaid({table: inherited.get(table, {}) for table in _NUMBERS}, fixed)
            own["redraw_ranges"] = run["redraw_ranges"] and bool(own["env_ranges"] or env.ranges)
            named = [name for table in _NUMBERS for name in fixed[table]]
            traced = _without(config.traced_env_params() if inherited else {}, named)
            vector = task_of(TaskSettings(**run | own), env, traced, keeping(env), defaults)
        arenas.append(Arena(vector, {name: _overrides(env, defaults, own) for name, own in members.items()}))
    return arenas


def check_spaces(agent: Agent, arena: Arena[Name]) -> None:
    """Refuse an arena that `agent` cannot act in. Other bounds are fine."""
    spec, space = arena.vector.obs_spec, arena.vector.env.action_space
    with _naming(next((name for name in arena.variants if name), "")):
        if spec != agent.obs_spec:
            raise InputError(f"the env gives observations {spec}, but the policy takes {agent.obs_spec}")
        if space.without_bounds() != agent.action_space.without_bounds():
            raise InputError(f"the env takes actions {space}, but the policy gives {agent.action_space}")


def _built_in(env: Environment, variant: Values, traceable: dict[tuple[int, str], bool]) -> dict[str, Values]:
    """The variant's parameters and ranges that need an environment of their own."""
    params, ranges = variant.get("env_params", {}), variant.get("env_ranges", {})
    if isinstance(env, HostEnvironment):
        return {"env_params": params, "env_ranges": ranges}

    def needs_building(name: str) -> bool:
        if name == LIMIT or name not in env.params or not _is_number(env.params[name], params[name]):
            return True
        if (id(env), name) not in traceable:
            traceable[id(env), name] = _can_trace(env, name)
        value = checked_params(env.params, {name: params[name]})[name]
        return not traceable[id(env), name] or env.needs_building(name, value)

    return {
        "env_params": {name: params[name] for name in sorted(params) if needs_building(name)},
        "env_ranges": {},
    }


def _is_number(default: object, value: object) -> bool:
    """Whether both are numbers that 32 bits hold, or arrays of them."""
    if not is_numeric(default):
        return False
    usual, given = ([np.asarray(leaf) for leaf in jax.tree.leaves(tree)] for tree in (default, value))
    if any(array.dtype.kind not in "iuf" for array in usual + given):
        return False
    # A sweep's whole numbers come as floats. An override draws between two ends, and ∞ − ∞ is NaN.
    whole = [array for array in usual if array.dtype.kind != "f"]
    return all(
        (np.abs(array) < (_LARGEST_WHOLE if whole else _LARGEST_REAL)).all() for array in whole + given
    )


def _can_trace(env: Environment, name: str) -> bool:
    def first_step(value: Array) -> None:
        key, varied = jax.random.key(0), {name: value}
        env.step(key, jax.tree.map(jnp.asarray, env.reset(key, varied)[1]), some_action(env), varied)

    try:
        jax.eval_shape(first_step, jnp.asarray(env.params[name]))
    except Exception:  # it sets a shape, or decides a Python branch
        return False
    return True


def _defaults_for(env: Environment, variants: list[Values]) -> dict[str, np.ndarray]:
    """Of each parameter that one of `variants` overrides, in a dtype that holds all their values."""
    values: dict[str, list[float]] = {}
    for variant in variants:
        check_names(env.params, variant["env_ranges"])
        for name, value in variant["env_params"].items():
            values.setdefault(name, []).extend(np.ravel(value))
        for name, spread in variant["env_ranges"].items():
            if not _is_number(env.params[name], numbers_of(spread)):
                raise InputError(
                    f"environment parameter {name} is {env.params[name]!r}, and cannot be drawn from "
                    f"{spread}: a range is for numbers that 32 bits hold"
                )
            values.setdefault(name, []).extend(numbers_of(spread))
            if isinstance(env, GymnaxEnvironment):
                env.refuse_other_actions(name, numbers_of(spread))
    defaults = {name: np.asarray(env.params[name]) for name in values}
    return {
        name: default.astype(np.int32 if stays_whole(default, values[name]) else np.float32)
        for name, default in defaults.items()
    }


def _overrides(env: Environment, defaults: Mapping[str, np.ndarray], variant: Values) -> Overrides:
    def override(name: str, like: np.ndarray) -> Override:
        spread: Spread = variant["env_ranges"].get(name, ())
        ends = numbers_of(spread) or [variant["env_params"].get(name, like)] * 2
        low, high = (np.broadcast_to(np.asarray(end, like.dtype), like.shape) for end in ends)
        is_whole = bool(spread) and stays_whole(np.asarray(env.params[name]), ends)
        is_set = bool(spread) or name in variant["env_params"]
        return Override(*map(np.asarray, (is_set, low, high, is_logarithmic(spread), is_whole)))  # type: ignore[arg-type]

    return {name: override(name, like) for name, like in defaults.items()}


def _without(table: Values, names: Container[str]) -> dict[str, Value]:
    return {name: value for name, value in table.items() if name not in names}


@contextlib.contextmanager
def _naming(task: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if task and isinstance(task, str):
            raise InputError(f"in eval_tasks.{task}: {error}") from error
        raise
