"""Collecting from environments on the host, in two halves.

`play` steps them in a Python loop, around one compiled function that acts. `Replay` then takes that record
through the same unroll as any environment, which works out all else.
"""

import copy
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpg.envs.base import Varied
from jaxpg.envs.host.pool import JOINED, STAYS, TRUNCATED
from jaxpg.envs.host.task import NOT_RUNNING, HostTask
from jaxpg.envs.traces import from_rows
from jaxpg.envs.vector import Envs, Outcome, VectorEnv
from jaxpg.experience.collector import Actors, Behaviour, Collector, MarkUsed, Method, Noted
from jaxpg.experience.episodes import blocks_needed
from jaxpg.experience.recording import Record, record_play, refuse_tracers
from jaxpg.experience.records import Rollout
from jaxpg.experience.setup import Setup
from jaxpg.experience.teams import TeamCollector
from jaxpg.math.keys import Stream, seeds_of, streams_of
from jaxpg.math.trees import at
from jaxpg.networks.agent import ObsMoments
from jaxpg.networks.base import Outputs
from jaxpg.types import Action, Carry, Observation, PyTree


class _OnDevice(NamedTuple):
    """What stays there from one step to the next."""

    step: Array
    carry: Carry
    noise: Array | None


class HostCollector(Collector):
    """Its actors hold no environment. Their `envs.state` is the number of the episodes that they go on with.

    Each rollout renews that number. So a state that is new, restored or used again begins fresh episodes.
    """

    def __init__(self, setup: Setup, method: Method) -> None:
        super().__init__(setup, method)
        assert isinstance(setup.vector, HostTask)
        self._task, length = setup.vector, self.settings.rollout_length
        self._blocks = (
            blocks_needed(setup.vector.env.time_limit, length) if self.settings.whole_episodes else 0
        )
        self._act, self._randomness = jax.jit(self._act_once), jax.jit(self._seeds_and_noise)

    def begin(self, keys: Array, varied: Varied, correlated: bool) -> Actors:
        size = self.settings.num_envs
        deadline = jnp.full(size, self._task.env.time_limit, jnp.int32)  # of the first episodes
        envs = Envs((), jnp.uint32(NOT_RUNNING), varied, (), deadline, ())  # type: ignore[arg-type]
        return Actors(envs, self._first_carry(size), self.no_noise() if correlated else None)

    def first_moments(self, obs: Observation) -> ObsMoments:
        """There are no observations before the first rollout."""
        return super().first_moments(obs) if jax.tree.leaves(obs) else self.setup.agent.empty_moments()

    def play(self, behaviour: Behaviour, actors: Actors) -> tuple[Actors, ObsMoments, Record]:
        """The actors still have the memory that the record starts from."""
        refuse_tracers(self._task.host.label, (behaviour, actors))
        length = self.settings.rollout_length
        step, seeds, drawn = self._randomness(behaviour, actors, np.int32(0))
        number, episodes, are_fresh = self._task.go_on_with(int(actors.envs.state), self.settings.num_envs)
        episodes.varied = jax.device_get(dict(actors.envs.varied))
        if are_fresh:
            episodes.begin(np.asarray(seeds), cuts=np.asarray(actors.envs.deadline))
            if any(moments.count == 0 for moments in behaviour.obs_moments.values()):
                behaviour = behaviour._replace(
                    obs_moments=self._measured(behaviour.obs_moments, episodes.obs)
                )
        elif self._blocks:
            episodes.begin(np.asarray(seeds) if self._task.host.in_lockstep else None)
        kept = _OnDevice(step, actors.carry, actors.noise)

        def act(step: int) -> tuple[PyTree, Action]:
            nonlocal kept, drawn
            if step and step % length == 0:
                drawn = self._randomness(behaviour, actors, np.int32(step))[2]
            kept, chosen, actions = self._act(
                behaviour, kept, episodes.obs, self._starting(episodes.envs), drawn
            )
            return chosen, actions

        record = record_play(episodes, act, length, self._blocks)
        envs = actors.envs._replace(state=jnp.full_like(actors.envs.state, number))
        return actors._replace(envs=envs, noise=kept.noise), behaviour.obs_moments, record

    def rehearse(self, behaviour: Behaviour, actors: Actors) -> Record:
        task, size = self._task, self.settings.num_envs
        step, _, drawn = self._randomness(behaviour, actors, np.int32(0))
        obs = jax.tree.map(lambda like: np.zeros((size, *like.shape), like.dtype), task.start_shapes.obs)
        starting = np.ones(size * self.setup.agents, bool)
        chosen = self._act(behaviour, _OnDevice(step, actors.carry, actors.noise), obs, starting, drawn)[1]

        def steps_of(tree: PyTree, more: int = 0) -> PyTree:
            steps = (self._blocks or 1) * self.settings.rollout_length + more
            return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((steps, *leaf.shape), leaf.dtype), tree)

        rows = jax.tree.map(lambda leaf: leaf.reshape(size, math.prod(leaf.shape[1:])), obs)
        real, flag = np.zeros(size, np.float32), np.zeros(size, bool)
        reward = np.zeros((size, *task.reward_shape), np.float32)
        outcome = Outcome(rows, reward, flag, flag, reward, flag, dict.fromkeys(task.reported_names, real))  # type: ignore[arg-type]
        idle = flag if task.host.resets_in_next_step else None
        seats = reward.astype(np.int8) if task.agent_axis else None
        rows, time, first_seats = steps_of((rows, np.zeros(size, np.int32), seats), 1)
        chosen, outcome, idle, final_seats = steps_of((chosen, outcome, idle, seats))
        return Record(rows, time, chosen, outcome, idle, first_seats, final_seats)

    def replaying(self, record: Record | None, actors: Actors) -> tuple[Collector, Actors]:
        assert record is not None
        replay = (Replay if record.seats is None else TeamReplay)(self.setup, self.method, record)
        return replay, Actors(replay.envs_at(jnp.int32(0)), actors.carry, None)

    def after_replay(self, before: Actors, after: Actors) -> Actors:
        return before._replace(carry=after.carry)

    @functools.partial(jax.jit, static_argnums=0, keep_unused=True)
    def _measured(self, empty: ObsMoments, obs: Observation) -> ObsMoments:
        """`first_moments`, placed as the `empty` ones are, or the update would be compiled again."""
        return jax.tree.map(functools.partial(jnp.where, True), self.first_moments(obs), empty)

    def _seeds_and_noise(
        self, behaviour: Behaviour, actors: Actors, step: Array
    ) -> tuple[Array, Array, PyTree]:
        """`step`, the seeds for fresh episodes, and the noise of a rollout's length from that step on."""
        keys, length, envs = streams_of(behaviour.key), self.settings.rollout_length, self.settings.num_envs
        numbers = step * envs + jnp.arange(length * envs, dtype=jnp.int32).reshape(length, envs)
        seeds = seeds_of(keys[Stream.FIRST_START], jnp.arange(envs))
        return step, seeds, self._drawn(keys[Stream.NOISE], numbers, actors)

    def _act_once(
        self, behaviour: Behaviour, kept: _OnDevice, obs: Observation, episode_start: Array, drawn: PyTree
    ) -> tuple[_OnDevice, PyTree, Action]:
        agent, drawn = self.setup.agent, at(drawn, kept.step % self.settings.rollout_length)
        obs = self._by_column(obs)
        carry, outputs = agent.step_outputs(
            behaviour.params, behaviour.obs_moments, kept.carry, obs, episode_start
        )
        noise, noted = self.choose(behaviour, outputs, (obs, episode_start), drawn, kept.noise)
        actions = self._by_environment(agent.environment_action(noted.sample))
        return _OnDevice(kept.step + 1, carry, noise), (noted.sample, noted.own), actions


class HostTeamCollector(HostCollector, TeamCollector):
    """It plays as on the host, with a column for each agent of a team."""


class Replay(Collector):
    """A collector whose environments, and whose choices, are a `record`. Its `envs.state` is the step."""

    def __init__(self, setup: Setup, method: Method, record: Record) -> None:
        super().__init__(setup._replace(tuning=setup.tuning._replace(cheap_branches=False)), method)
        self._record, self._obs_shapes = record, setup.vector.start_shapes.obs

    def begin(self, keys: Array, varied: Varied, correlated: bool) -> Actors:
        return Actors(self.envs_at(jnp.int32(0)), self._first_carry(self.settings.num_envs), None)

    def envs_at(self, step: Array) -> Envs:
        obs, time, seats = at((self._record.obs, self._record.time, self._record.seats), step)
        joined = None if seats is None else seats == JOINED
        return Envs(from_rows(obs, self._obs_shapes), step, {}, time, (), (), joined)  # type: ignore[arg-type]

    def choose(
        self,
        behaviour: Behaviour,
        outputs: Outputs,
        seen: tuple[Observation, Array],
        drawn: PyTree,
        last_noise: Array | None,
    ) -> tuple[None, Noted]:
        return None, Noted(drawn[0], drawn[1], self.method.explore(behaviour, outputs))

    def _environments(self) -> VectorEnv:
        def move(keys: Array, envs: Envs, actions: Action) -> tuple[Envs, Outcome]:
            outcome, idle = at((self._record.outcome, self._record.idle), envs.state)
            outcome = outcome._replace(final_obs=from_rows(outcome.final_obs, self._obs_shapes))
            if idle is not None:  # so that no return runs through it
                outcome = outcome._replace(terminated=outcome.terminated | idle)
            return self.envs_at(envs.state + 1), outcome

        recorded = copy.copy(self.setup.vector)
        vars(recorded).update(move=move, restart=lambda ended, envs, starts: envs)
        return recorded

    def _drawn(self, key: Array, numbers: Array, actors: Actors) -> PyTree:
        return jax.tree.map(functools.partial(self._block_of, actors), self._record.chosen)

    def _counting(self, played: Rollout, first: Actors, mark_used: MarkUsed | None) -> Array | None:
        counts = super()._counting(played, first, mark_used)
        if self._record.idle is None:
            return counts
        return ~self._block_of(first, self._record.idle) & (True if counts is None else counts)

    def _block_of(self, first: Actors, steps: Array) -> Array:
        return lax.dynamic_slice_in_dim(steps, first.envs.state, self.settings.rollout_length)


class TeamReplay(Replay, TeamCollector):
    """An agent's own episode may also start after the team's, and be truncated before it."""

    def _seats(self, before: Envs, after: Envs) -> tuple[PyTree, ...]:
        first, last = at((self._record.seats, self._record.final_seats), before.state)
        joined, truncated = first == JOINED, last == TRUNCATED
        return joined | (first == STAYS), (last == STAYS) | truncated, joined, truncated

    def _in_columns(self, played: Rollout) -> Rollout:
        steps, (*_, joined, truncated) = super()._in_columns(played), played.extras.seats
        return steps._replace(
            episode_start=steps.episode_start | joined, truncated=steps.truncated | truncated
        )
