"""The task that a run meets in an environment on the host."""

import fnmatch
import functools
import itertools
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.backends.loops import PythonLoops
from jaxpg.envs.base import Environment, Team, Transition, Varied
from jaxpg.envs.host.environment import HostEnvironment, NoWorkers, as_observation
from jaxpg.envs.host.episodes import Episodes
from jaxpg.envs.host.pool import Entries, refusing_failures
from jaxpg.envs.params import LIMIT, draw_params, shared_params
from jaxpg.envs.settings import TaskSettings
from jaxpg.envs.vector import Envs, EpisodeStep, Outcome, VectorEnv
from jaxpg.envs.wrappers.applying import with_wrappers
from jaxpg.envs.wrappers.base import agent_axis
from jaxpg.envs.wrappers.frames import frames_of
from jaxpg.envs.wrappers.info import summaries_of
from jaxpg.envs.wrappers.previous import previous_of
from jaxpg.envs.wrappers.seats import is_central, seated
from jaxpg.kinds import numbers_of
from jaxpg.math.keys import numbered_keys, seeds_of
from jaxpg.process.limits import usable_cores
from jaxpg.types import Action, EnvState, Observation, PyTree

NOT_RUNNING = 0
"""The number of no episodes."""

_NUMBERS = itertools.count(NOT_RUNNING + 1)
_TIMED_STEPS = 24
_EXCHANGE_SECONDS = 150e-6  # about what a message to a worker and its answer cost
_WAKING_SECONDS = 1.2e-3  # and what it costs, on a virtual machine, that the processes sleep between steps
_DRAWING_SECONDS = 40e-6  # of a timed step, what goes to choosing its action and reading its result
_INFO_EPISODES, _INFO_STEPS = 4, 2000

_log = logging.getLogger("jaxpg")


class HostTask(VectorEnv):
    """`host` as `settings` have it played, with the entries of its info that an algorithm has `kept`.

    Its spaces, its time limit and the names of its info are those of an outline in JAX, under the very
    wrappers that any environment gets. Only the outline's shapes are used: `open` gives the real episodes.

    The parameters in `traced` take the values that are listed for them.
    """

    loops, saves_episodes = PythonLoops(), False
    draws = False
    """Whether the episodes that a `Player` opens are to be rendered."""

    def __init__(
        self,
        settings: TaskSettings,
        host: HostEnvironment,
        kept: Mapping[str, str],
        traced: Mapping[str, tuple[float, ...]] = MappingProxyType({}),
    ) -> None:
        ranges = settings.env_ranges
        varying = {name: numbers_of(ends) for name, ends in ranges.items()} | dict(traced)
        host.check_varied(varying)
        host = host.seen_under(settings)
        self.host, self.action_repeat, self._workers = host, settings.action_repeat, settings.env_workers
        self.one_device_because, self.action_form = f"{host.label} steps on the host", host.action_form
        self.divergence_limit: float | None = settings.divergence_limit
        self.summaries = _summaries(host, settings.log_info) if settings.log_info else {}
        self.step_summaries = _summaries(host, kept) if kept else {}
        self._patterns = {name: how for name, how in settings.log_info.items() if "*" in name}
        self._names_met, self._has_told_of_cut = set(self.summaries), False
        outline = (_TeamOutline if agent_axis(host) else _Outline)(
            host, [*self.summaries, *self.step_summaries]
        )
        outline.params = {name: host.params[name] for name in varying}
        env = seated(outline, settings.agent_id, is_central(settings))
        task = with_wrappers(settings, env, self.step_summaries, shared_params(outline, traced))
        super().__init__(task.env, task.ranges, task.shared)
        self.redrawn = ranges if settings.redraw_ranges else {}
        """The parameters that are drawn anew for each episode."""
        self._drawn, self._redrawn = jax.jit(self._draw), jax.jit(jax.vmap(self._draw_again))
        self.frames, self.previous = frames_of(self), previous_of(self)
        self._in_training: dict[int, Episodes] = {}
        self.in_play: Episodes | None = None
        """The environments in which a `Player` plays."""

    def go_on_with(self, number: int, size: int) -> tuple[int, Episodes, bool]:
        """The training episodes that had `number`: their new number, they, and whether they are fresh."""
        episodes = self._in_training.pop(number, None)
        if episodes is None and self.host.is_one_object:
            self.close()  # another state's episodes end here
        self._in_training[number := next(_NUMBERS)] = episodes or self.open(size)
        return number, self._in_training[number], episodes is None

    def end_episodes(self, number: int) -> None:
        if episodes := self._in_training.pop(number, None):
            episodes.pool.close()

    def close(self) -> None:
        for number in list(self._in_training):
            self.end_episodes(number)
        if episodes := self.in_play:
            self.in_play = None
            episodes.pool.close()

    def episodes_at_once(self, wanted: int, num_envs: int) -> int:
        return self.host.num_envs or num_envs

    def open_episodes(
        self, key: Array, numbers: Array, wanted: Array | None, env_params: Varied | None
    ) -> tuple[Envs, Array, Array, EpisodeStep]:
        if self.host.is_one_object:
            self.close()  # training goes on with fresh episodes
        episodes = self.in_play = self.in_play or self.open(len(numbers), self.draws)
        playing = np.ones(len(numbers), bool) if wanted is None else np.asarray(wanted)
        seeds, action_keys = _seeds_and_keys(key, numbers)
        if playing.any():
            if self.ranges or self.shared:
                episodes.varied = jax.device_get(self._drawn(seeds, env_params))
            episodes.begin(np.asarray(seeds), int(playing.sum()))

        def step(
            time: Array, envs: Envs, actions: Action, playing: Array
        ) -> tuple[Envs, Outcome, Transition]:
            outcome = episodes.step(actions, np.asarray(playing), resets=False)
            return episodes.envs, outcome, Transition(outcome.final_obs, None, *outcome[1:4])

        return episodes.envs, playing, action_keys, step  # type: ignore[return-value]

    def redraw(self, seeds: np.ndarray, episodes: np.ndarray) -> Entries:
        """The `redrawn` parameters of environments that have begun so many `episodes` since their `seeds`."""
        return jax.device_get(self._redrawn(seeds, episodes))

    def _draw(self, seeds: Array, env_params: Varied | None) -> Varied:
        return self.draw_varied(jax.vmap(jax.random.key)(seeds), env_params)

    def _draw_again(self, seed: Array, episode: Array) -> Varied:
        return draw_params(jax.random.fold_in(jax.random.key(seed), episode), self.env.params, self.redrawn)

    def compact(self, obs: Observation) -> Observation:
        """Nothing can be proved of what Python will give."""
        return obs

    def open(self, size: int, draws: bool = False) -> Episodes:
        """Environments of their own, which the caller begins, and in the end closes."""
        size = self.host.num_envs or size
        info = None if self._patterns else list(self.summaries | self.step_summaries)
        if self._workers != "auto":
            return Episodes(self, self.host.pool(size, info, int(self._workers), draws), size)
        try:
            cores = self._cores_for(size)
            if cores > 1 and self.has_callbacks and self.host.workers_are_processes:
                raise NoWorkers(
                    "a change that a callback makes to the environment's code would not reach others"
                )
            return Episodes(self, self.host.pool(size, info, cores, draws), size)
        except NoWorkers as error:
            _log.warning("env_workers auto takes one core, since %s", error.obstacle)
            self._workers = 1
            return self.open(size, draws)

    def tell_of_cut(self) -> None:
        if not self._has_told_of_cut:
            self._has_told_of_cut = True
            _log.warning(
                "warning: an episode of %s had not ended after %s steps, and was truncated there; "
                "to choose the step, give --env-params %s=N",
                *(self.host.label, f"{self.host.limits.cut:,}", LIMIT),
            )

    def tell_of_unlogged(self, names: Iterable[str]) -> None:
        """A run's columns are fixed at its start, so a pattern cannot add one later."""
        for name in sorted(set(names) - self._names_met) if self._patterns else ():
            self._names_met.add(name)
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns):
                _log.warning(
                    "warning: random play never gave %s; to log it, name it in full in log_info", name
                )

    def _cores_for(self, size: int) -> int:
        """The number that steps `size` environments soonest. It never changes a result."""
        if min(size, usable_cores()) == 1 or not self.host.takes_workers:
            return 1

        def seconds_for_a_step(cores: int) -> float:
            messages = _WAKING_SECONDS + (cores - 1) * _EXCHANGE_SECONDS if cores > 1 else 0
            return math.ceil(size / cores) * self._step_seconds + messages

        return min(range(1, min(size, usable_cores()) + 1), key=seconds_for_a_step)

    @functools.cached_property
    def _step_seconds(self) -> float:
        times = [time.perf_counter() for _ in itertools.islice(self.host.random_play(1), _TIMED_STEPS)]
        return max(float(np.median(np.diff(times))) - _DRAWING_SECONDS, 0)


@jax.jit
def _seeds_and_keys(key: Array, numbers: Array) -> tuple[Array, Array]:
    start_key, action_key = jax.random.split(key)
    return seeds_of(start_key, numbers), numbered_keys(action_key, numbers)


def info_names(host: HostEnvironment, among: Sequence[str] | None = None) -> list[str]:
    """The entries of its info that are one number each, in a few episodes of random play.

    One of the names `among` which they are sought is refused if it is anything else.
    """
    names: set[str] = set()
    episodes = 0
    with refusing_failures(host.label):
        for _, moved in itertools.islice(host.random_play(1, among), _INFO_STEPS):
            names |= {name for name, column in moved.info.items() if not among or np.isfinite(column).any()}
            if (episodes := episodes + (moved.terminated | moved.truncated).sum()) >= _INFO_EPISODES:
                break
    return sorted(names)


def _summaries(host: HostEnvironment, log_info: Mapping[str, str]) -> dict[str, str]:
    """A whole name need not show in random play: the entry may come only with success."""
    seen = info_names(host)
    spelt = {name.replace("-", "_") for name in seen}
    if late := [name for name in log_info if "*" not in name and name.replace("-", "_") not in spelt]:
        info_names(host, late)
        _log.warning(
            "warning: random play never gave %s in the info of %s, whose numbers were %s; "
            "it is logged from when it appears",
            *(", ".join(late), host.label, ", ".join(seen) or "none"),
        )
    return summaries_of(log_info, [*seen, *late])


class _Outline(Environment):
    """Zeros in the shapes that `host` gives."""

    def __init__(self, host: HostEnvironment, info: Sequence[str]) -> None:
        self._leaves, self._info, self._agents = host.reader.leaves, info, agent_axis(host)
        self.action_space, self.time_limit = host.action_space, host.time_limit
        self.obs_categories, self.obs_starts = host.obs_categories, host.obs_starts

    def reset(self, key: Array, varied: Varied) -> tuple[PyTree, EnvState]:
        zeros = {
            name: jnp.zeros((*self._agents, *leaf.shape), leaf.dtype) for name, leaf in self._leaves.items()
        }
        return as_observation(zeros), ()

    def step(self, key: Array, state: EnvState, action: Action, varied: Varied) -> Transition:
        return Transition(*self.reset(key, varied), 0.0, False, info=dict.fromkeys(self._info, 0.0))


class _TeamOutline(_Outline, Team):
    def __init__(self, host: HostEnvironment, info: Sequence[str]) -> None:
        super().__init__(host, info)
        (self.num_agents,) = self._agents
