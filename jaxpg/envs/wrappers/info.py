"""An environment's `info`, as each episode's sum, mean or last value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpg.envs.base import Environment, Transition, Varied
from jaxpg.envs.settings import INFO_PREFIX, STEP_PREFIX
from jaxpg.envs.wrappers.base import Wrapped, Wrapper, arrays_in, some_action, untraceable
from jaxpg.errors import InputError
from jaxpg.types import Action, EnvState, PyTree


@jax.tree_util.register_pytree_node_class
class Summed(dict[str, Any]):
    """The info of a step that adds up `count` smaller ones, the last of which gave `latest`."""

    def __init__(self, totals: PyTree, count: ArrayLike, latest: PyTree) -> None:
        super().__init__(totals)
        self.count, self.latest = count, latest

    def tree_flatten(self) -> tuple[tuple[PyTree, ...], None]:
        return (dict(self), self.count, self.latest), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Iterable[PyTree]) -> "Summed":
        return cls(*children)


class _Gaps(NamedTuple):
    missed_info: dict[str, Array]
    """For each mean, how many steps did not give it."""
    latest_info: dict[str, Array]
    """For each last value, the latest that was given."""


class Logged(Wrapper):
    """Each step's `info` becomes the episode's so far, for the entries that `log_info` names.

    A step that gives NaN is left out. While there is no other, a sum is 0, and a mean or a last value is NaN.
    The entries that are `kept` are passed on as each step gives them.
    """

    def __init__(self, inner: Environment, log_info: Mapping[str, str], kept: Mapping[str, str]) -> None:
        super().__init__(inner)
        self._summaries = summaries_of(log_info, loggable_names(inner)) if log_info else {}
        self.info_names = tuple(INFO_PREFIX + name for name in self._summaries)
        self._kept = summaries_of(kept, sorted(info_shapes(inner)), "keeps_info") if kept else {}
        self.step_summaries = {STEP_PREFIX + name: summary for name, summary in self._kept.items()}

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        obs, state = self.inner.reset(key, varied)
        totals = dict.fromkeys(self._named("sum", "mean"), jnp.float32(0))
        missed = dict.fromkeys(self._named("mean"), jnp.int32(0))
        latest = dict.fromkeys(self._named("last"), jnp.float32(jnp.nan))
        steps = jnp.int32(0) if missed else None
        return obs, Wrapped(state, (totals, steps, _Gaps(missed, latest)))

    def step(self, key: Array, state: Wrapped, action: Action, varied: Varied) -> Transition:
        moved = self.inner.step(key, state.inner, action, varied)
        totals, steps, (missed, latest) = state.own
        sums = lasts = arrays_in(moved.info)
        count: ArrayLike = 1
        if isinstance(moved.info, Summed):
            lasts, count = arrays_in(moved.info.latest), moved.info.count

        def given(name: str, summary: str) -> Array:
            return lasts[name] if summary == "last" else jnp.float32(sums[name])

        now = {name: jnp.float32(given(name, how)).reshape(()) for name, how in self._summaries.items()}
        absent = {name: jnp.isnan(value) for name, value in now.items()}
        totals = {name: total + jnp.where(absent[name], 0, now[name]) for name, total in totals.items()}
        latest = {name: jnp.where(absent[name], before, now[name]) for name, before in latest.items()}
        missed = {name: before + count * absent[name] for name, before in missed.items()}
        steps = None if steps is None else steps + count
        means = {name: totals[name] / (steps - missed[name]) for name in missed}
        info = {INFO_PREFIX + name: value for name, value in (latest | totals | means).items()}
        info |= {STEP_PREFIX + name: given(name, summary) for name, summary in self._kept.items()}
        return moved._replace(state=Wrapped(moved.state, (totals, steps, _Gaps(missed, latest))), info=info)

    def _named(self, *summaries: str) -> list[str]:
        return [name for name, summary in self._summaries.items() if summary in summaries]


def info_shapes(env: Environment) -> dict[str, jax.ShapeDtypeStruct]:
    """Of the numbers in `env`'s info."""

    def first_info(key: Array) -> dict[str, Array]:
        state = jax.tree.map(jnp.asarray, env.reset(key, {})[1])
        return arrays_in(env.step(key, state, some_action(env), {}).info)

    try:
        return jax.eval_shape(first_info, jax.random.key(0))
    except Exception as error:
        raise untraceable(error) from error


def loggable_names(env: Environment) -> list[str]:
    """The entries of `env`'s info that are one number each."""
    return sorted(name for name, like in info_shapes(env).items() if like.size == 1)


def of_each_step(info: Mapping[str, Array]) -> dict[str, Array]:
    """Those of a task's entries that an algorithm keeps, under the environment's own names."""
    return {name.removeprefix(STEP_PREFIX): info[name] for name in info if name.startswith(STEP_PREFIX)}


def summaries_of(log_info: Mapping[str, str], names: list[str], setting: str = "log_info") -> dict[str, str]:
    """For each of `names` that a pattern of `log_info` matches, its summary: sum, mean or last.

    `*` stands for any text, and gives way to a whole name. A flag cannot tell `-` from `_`.
    """
    summaries: dict[str, str] = {}
    for pattern in sorted(log_info, key=lambda pattern: "*" not in pattern):
        shape = ".*".join(map(re.escape, pattern.replace("-", "_").split("*")))
        found = [name for name in names if re.fullmatch(shape, name.replace("-", "_"))]
        if not found:
            has = f"its numbers are {', '.join(names)}" if names else "it has no single number"
            raise InputError(
                f"{setting} names '{pattern}', which is no number in the environment's info; {has}"
            )
        summaries |= dict.fromkeys([pattern] if pattern in names else found, log_info[pattern])
    return summaries
