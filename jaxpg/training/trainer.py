"""The one loop: collect, estimate, improve, finish."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxpg.algorithms.actor_critic import Algorithm
from jaxpg.algorithms.iteration import Iteration, Snapshot, reward_scale
from jaxpg.algorithms.learner import Learner, overrides
from jaxpg.backends.selection import differentiated_as
from jaxpg.backends.tuning import DIFFERENTIABLE
from jaxpg.config.results import prefix_of, result_names
from jaxpg.config.settings import Config
from jaxpg.envs.base import Environment
from jaxpg.envs.registry import EnvSource, make_env
from jaxpg.envs.suites.robots.building import building_for
from jaxpg.errors import InputError
from jaxpg.experience import faults
from jaxpg.experience.collecting import collector_for, gather
from jaxpg.experience.collector import Actors, Behaviour, Method
from jaxpg.experience.recording import Record
from jaxpg.experience.records import Batch, Rollout, Situation
from jaxpg.experience.setup import Setup
from jaxpg.experience.tally import Tally
from jaxpg.learning.estimators import moments_of
from jaxpg.learning.hyper import Hyper, number
from jaxpg.learning.optimizer import Optimizer
from jaxpg.math.counter import StepCount
from jaxpg.math.distributions import Distribution
from jaxpg.math.keys import Stream, counted_key, numbered_keys, root_of, streams_of
from jaxpg.math.moments import Moments
from jaxpg.math.returns import running_returns
from jaxpg.math.shards import Shards
from jaxpg.networks.base import Outputs
from jaxpg.networks.custom import NetworkSource
from jaxpg.training.acting import opponents_in
from jaxpg.training.arenas import Arena, arenas_of, check_spaces
from jaxpg.training.metrics import Metrics, exploration_metrics, metrics_of
from jaxpg.training.policy import Origin, Policy
from jaxpg.training.pool import Pool
from jaxpg.training.refusals import refuse_idle_hyper
from jaxpg.training.schedules import hyper_of, scheduled, with_adapted_rate
from jaxpg.training.state import TrainState
from jaxpg.types import Action, Params, PyTree, State, Tree, Values


class OwnParts(NamedTuple):
    """What the user gave in place of the settings' choice, or None for each."""

    env: EnvSource = None
    network: NetworkSource | None = None
    optimizer: Optimizer | None = None


class Trainer:
    """Pure functions over a `TrainState`, already jitted, and safe under `vmap` and `grad`.

    Build one with `make_trainer`. With an environment on the host, `collect`, `step` and `train` call
    Python, and so cannot be traced.

    Attributes:
        config: Its settings, with the algorithm's defaults filled in.
        hyper: Those of them that are traced, as `init` takes them.
    """

    def __init__(
        self, config: Config, setup: Setup, algorithm: Learner, given: OwnParts, env: Environment
    ) -> None:
        self.config: Config = config
        self._env = env
        self.hyper: Hyper = hyper_of(config, setup.vector.shared)
        self.setup, self.vector, self.algorithm, self.given = setup, setup.vector, algorithm, given
        keeps_update = isinstance(algorithm, Algorithm) and not overrides(algorithm, "update", Algorithm)
        self._actor_critic = cast(Algorithm, algorithm) if keeps_update else None
        act = self._act if overrides(algorithm, "act") else None
        self._collector = collector_for(setup, Method(self._explore, act, algorithm.keeps_next_obs))
        for name in ("init", "estimate", "improve", "finish", "_current", "_collect", "_learn"):
            setattr(self, name, jax.jit(getattr(self, name)))
        self._learn_in_place = jax.jit(
            lambda own, rest, record: self._learn(rest._replace(algorithm=own), record), donate_argnums=0
        )
        for name, static in {"step": (), "collect": (), "train": ("iterations",)}.items():
            setattr(self, name, self.vector.loops.jit(getattr(self, name), static))

    def init(self, key: Array, hyper: Hyper | None = None) -> TrainState:
        """The state before the first iteration.

        Args:
            key: A random key, which seeds everything.
            hyper: Replaces `Trainer.hyper`.
        """
        config, agent = self.config, self.setup.agent
        hyper = jax.tree.map(
            lambda value: jnp.asarray(value, jnp.float32), self.hyper if hyper is None else hyper
        )
        hyper, root = scheduled(hyper, config.schedules, 0), root_of(key)
        keys, numbers = streams_of(counted_key(root, 0)), self.setup.shards.indices(config.num_envs)
        params = _strongly_typed(agent.init(keys[Stream.PARAMS]))
        varied = self.vector.draw_varied(numbered_keys(keys[Stream.VARIED], numbers), hyper.env_params)
        actors = self._collector.begin(keys, varied, correlated=hyper.noise_correlation is not None)
        if config.stagger_starts:
            cuts = jax.random.randint(
                keys[Stream.STAGGER], (config.num_envs,), 0, self.vector.env.time_limit, jnp.int32
            )
            actors = actors._replace(envs=actors.envs._replace(deadline=1 + cuts[numbers]))
        no_steps = StepCount(jnp.uint32(0), jnp.uint32(0))  # NumPy's would have the step traced twice
        obs_moments = self._collector.first_moments(actors.envs.obs)
        columns = len(numbers) * self.setup.columns_per_env
        now = self._iteration(Snapshot(hyper, no_steps, obs_moments, varied))
        pool = (
            Pool.empty(config.opponent_pool, params, agent.empty_moments()) if config.opponent_pool else None
        )
        return TrainState(
            params=params,
            algorithm=_strongly_typed(self.algorithm.init(keys[Stream.ALGORITHM], params, now)),
            obs_moments=obs_moments,
            return_moments=Moments.empty() if config.normalize_reward else None,
            running_return=jnp.zeros(columns, jnp.float32) if config.normalize_reward else None,
            actors=actors,
            hyper=hyper,
            key=root,
            iteration=jnp.uint32(0),
            steps=no_steps,
            fault=faults.Fault(jnp.int32(faults.NONE), no_steps),
            pool=pool,
        )

    def step(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """One iteration: the new state, and scalars that describe it."""
        return self._learn(*self._play(state))

    def train(self, state: TrainState, iterations: int) -> tuple[TrainState, Metrics]:
        """A scan of `step`, with each metric stacked to `[iterations]`. Each new length compiles."""
        first = state._replace(
            actors=self._with_noise(state), algorithm=jax.tree.map(jnp.copy, state.algorithm)
        )
        return self.vector.loops.scan(self.step_in_place, first, iterations)

    def collect(self, state: TrainState) -> tuple[TrainState, Rollout, Tally]:
        """Play one rollout, `[rollout_length, num_envs]`; a team has a column for each agent.

        The tally is for `finish`.
        """
        return self._collect(*self._play(state))

    def estimate(self, state: TrainState, rollout: Rollout) -> tuple[TrainState, Batch]:
        """Scale the rollout's rewards, and have an actor-critic work out its advantages and targets."""
        if state.return_moments is not None and state.running_return is not None:
            reward = self._scaled(rollout, None).reward
            running = running_returns(
                reward,
                rollout.episode_start,
                state.hyper.gamma,
                state.running_return,
                parallel=self.setup.tuning.few_launches,
            )
            moments = state.return_moments.merge(moments_of(running, rollout.used, self.setup.shards))
            state = state._replace(return_moments=moments, running_return=running[-1])
        rollout = self._scaled(rollout, state.return_moments)
        if self._actor_critic is None:
            zeros = jnp.zeros_like(rollout.reward)
            return state, Batch(rollout, zeros, zeros, obs_moments=state.obs_moments)
        key, now = _key(state, Stream.ESTIMATE), self.now(state)
        own, batch = self._actor_critic.estimate(key, state.params, state.algorithm, rollout, now)
        return state._replace(algorithm=own), batch._replace(obs_moments=state.obs_moments)

    def improve(self, state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        """Update the parameters and the algorithm's state from `batch`, and give its scalars by name."""
        return self._differentiably(Trainer._improve)(state, batch)

    def finish(
        self, state: TrainState, batch: Batch, tally: Tally, diagnostics: dict[str, Array]
    ) -> tuple[TrainState, Metrics]:
        """End the iteration whose parts gave these. Only now do the keys, schedule and normaliser move on."""
        config, shards, diagnostics = self.config, self.setup.shards, dict(diagnostics)
        bad_labels = diagnostics.pop(faults.BAD_LABELS, None)
        taken = shards.sum(tally.steps) if config.whole_episodes else jnp.int32(config.batch_size)
        moving = {name: number(state.hyper, name) for name in config.moving_numbers}
        scalars = moving | exploration_metrics(self.setup, state.params, batch) | diagnostics
        has_value = self._actor_critic is not None and "value" in self.setup.agent.heads
        metrics = metrics_of(batch, tally, scalars, has_value, shards)
        if state.unreported is not None and tally.endings is not None:
            unreported, metrics = state.unreported.after(tally.endings, metrics, shards)
            state = state._replace(unreported=unreported)
        sound_loss = jnp.isfinite(diagnostics.get("loss", 0))
        sound_update = faults.all_finite((diagnostics.get("grad_norm"), state.params))
        first_fault = faults.diagnose(
            shards.min(tally.fault_rank), sound_loss, sound_update, state.steps, taken, config.num_envs
        )
        if self.algorithm.differentiates_env and metrics.grad_norm is not None:
            is_flat = (metrics.grad_norm == 0) & (metrics.diverged is None or metrics.diverged == 0)
            kind = jnp.where(
                is_flat & (first_fault.kind == faults.NONE), faults.NO_GRADIENT, first_fault.kind
            )
            first_fault = first_fault._replace(kind=kind)
        if bad_labels is not None:
            first_fault = first_fault._replace(
                kind=jnp.where(bad_labels > 0, faults.BAD_LABEL, first_fault.kind)
            )
        overrun = faults.past_budget(state.steps, state.hyper.total_steps, metrics.learning_rate)
        if config.schedule == "adaptive":
            state = state._replace(hyper=with_adapted_rate(state.hyper, metrics.approx_kl))
        state = state._replace(
            # Only now, so that the update saw observations exactly as the rollout did.
            obs_moments={
                name: old.merge(tally.obs_moments[name].across(shards))
                for name, old in state.obs_moments.items()
            },
            iteration=state.iteration + 1,
            steps=state.steps.plus(taken),
            fault=faults.earlier_of(state.fault, faults.earlier_of(first_fault, overrun)),
        )
        return state, metrics

    def gradient(self, state: TrainState, batch: Batch) -> Params:
        """The gradient of an actor-critic's loss, summed over `batch` and divided by its size."""
        if not isinstance(algorithm := self.algorithm, Algorithm):
            raise NotImplementedError(f"{type(algorithm).__name__} has no loss, as it is no jaxpg.Algorithm")

        def gradient(trainer: Trainer, state: TrainState, batch: Batch) -> Params:
            return algorithm.gradient(
                state.params, batch, trainer.now(state._replace(obs_moments=batch.obs_moments))
            )

        return self._differentiably(gradient)(state, batch)

    def policy(self, state: TrainState) -> Policy:
        """The policy of `state`, from raw observations to environment actions."""
        origin = Origin(self.config, self.config.seed, self.given.env, state.hyper.env_params or {})
        return Policy.of(origin, self.vector, self.setup.agent, state.params, state.obs_moments)

    def close(self) -> None:
        """Close the environments that step on the host, and their processes. Others need no closing."""
        for vector in {self.vector, *(arena.vector for arena in vars(self).get("arenas", ()))}:
            vector.close()

    # What a run needs

    def step_in_place(self, state: TrainState) -> tuple[TrainState, Metrics]:
        """`step`, which may overwrite `state.algorithm`: a loop in Python must not copy a replay buffer."""
        state, record = self._play(state)
        return self._learn_in_place(state.algorithm, state._replace(algorithm=None), record)

    def sharded(self, shards: Shards) -> "Trainer":
        """The trainer of one device's share of the environments, to be called under `shard_map`."""
        return self if shards == self.setup.shards else self._with(self.setup._replace(shards=shards))

    @functools.cached_property
    def arenas(self) -> list[Arena[str]]:
        """Where evaluations play the task itself, under the empty name, and those of `eval_tasks`."""
        config, source = self.config, self.given.env
        if not config.eval_tasks:
            return [Arena(self.vector, {"": {}})]

        def build(changed: Values) -> Environment:
            params = config.env_params | dict(changed)
            named = config.env if source is None else source
            return make_env(named, params, config.env_options) if changed else self._env

        with building_for(config.num_envs, "warp" if self.vector.on_warp else "jax"):
            arenas = arenas_of(config, {"": {}} | config.eval_tasks, source, build)
        if len(arenas[0].variants) == 1:
            arenas[0] = arenas[0]._replace(vector=self.vector)
        for arena in arenas:
            check_spaces(self.setup.agent, arena)
            if arena.vector.one_device_because and jax.process_count() > 1:
                raise InputError(
                    f"eval_tasks cannot go with several processes: {arena.vector.one_device_because}"
                )
        return arenas

    @property
    def evaluated_names(self) -> list[str]:
        """The entries of an evaluation."""
        return [
            prefix_of(task) + name
            for vector, variants in self.arenas
            for task in variants
            for name in ("return", *vector.info_names, *result_names(opponents_in(self.config, vector)))
        ]

    @functools.cached_property
    def shapes(self) -> tuple[Params, State]:
        """Those of the weights and of the algorithm's state, found without tracing the environment."""

        def init(key: Array, hyper: Hyper) -> tuple[Params, State]:
            varied = self.vector.draw_varied(
                jax.random.split(key, self.config.num_envs // self.setup.shards.size)
            )
            now = self._iteration(Snapshot(hyper, StepCount.of(0), self.setup.agent.empty_moments(), varied))
            return (params := self.setup.agent.init(key)), self.algorithm.init(key, params, now)

        return jax.eval_shape(init, jax.random.key(0), self.hyper)

    def metric_names(self, state: TrainState) -> list[str]:
        return list(self._learning(state).out_info[1].by_name())

    def compile(self, state: TrainState) -> None:
        """Compile the parts of `step`, so that its first call waits for none."""
        self._learning(state).lower().compile()

    def now(self, state: TrainState, replay: Callable[[Params], Rollout] | None = None) -> Iteration:
        return self._iteration(_snapshot(state), replay)

    # An iteration

    def _play(self, state: TrainState) -> tuple[TrainState, Record | None]:
        """An iteration up to where the rest is one program. On the host, that is after the steps."""
        state = state._replace(**self._current(state))
        actors, moments, record = self._collector.play(_behaviour(state), state.actors)
        return state._replace(actors=actors, obs_moments=moments), record

    def _learn(self, state: TrainState, record: Record | None) -> tuple[TrainState, Metrics]:
        state, rollout, tally = self._collect(state, record)
        state, batch = self.estimate(state, rollout)
        state, diagnostics = self.improve(state, batch)
        return self.finish(state, batch, tally, diagnostics)

    def _learning(self, state: TrainState) -> jax.stages.Traced:
        state = state._replace(**self._current(state))
        record = self._collector.rehearse(_behaviour(state), state.actors)
        return self._learn_in_place.trace(state.algorithm, state._replace(algorithm=None), record)

    def _current(self, state: TrainState) -> dict[str, PyTree]:
        """The schedules move on, and the environments take their parameters from `state.hyper`."""
        refuse_idle_hyper(self.config, state.hyper)
        hyper = scheduled(state.hyper, self.config.schedules, _snapshot(state).progress)
        actors = self._with_noise(state)
        envs = actors.envs._replace(varied=self.vector.with_shared(actors.envs.varied, hyper.env_params))
        return {"hyper": hyper, "actors": actors._replace(envs=envs)}

    def _collect(self, state: TrainState, record: Record | None) -> tuple[TrainState, Rollout, Tally]:
        return self._differentiably(Trainer._gather)(state, record)

    def _gather(self, state: TrainState, record: Record | None) -> tuple[TrainState, Rollout, Tally]:
        own, starts = self.algorithm.choose_starts(
            _key(state, Stream.STARTS), state.params, state.algorithm, self.now(state)
        )
        pool = state.pool and state.pool.refreshed(
            self.config, state.iteration, state.params, state.obs_moments
        )
        opponent = pool.draw(_key(state, Stream.OPPONENT)) if pool and self.config.opponent_share else None
        state = state._replace(algorithm=own, pool=pool)
        behaviour = _behaviour(state)._replace(opponent=opponent, starts=starts)
        actors, rollout, tally = gather(self._collector, behaviour, state.actors, record)
        origin = (behaviour, state.actors) if self.algorithm.differentiates_env else None
        return state._replace(actors=actors), rollout._replace(origin=origin), tally

    def _improve(self, state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        def replay(params: Params) -> Rollout:
            (behaviour, actors), setup = origin, self.setup._replace(tuning=DIFFERENTIABLE)
            collector = collector_for(setup, self._collector.method._replace(through_env=True))
            return self._scaled(
                gather(collector, behaviour._replace(params=params), actors, None)[1], state.return_moments
            )

        origin, batch = batch.rollout.origin, batch._replace(rollout=batch.rollout._replace(origin=None))
        now = self.now(state._replace(obs_moments=batch.obs_moments), replay if origin else None)
        inputs = _key(state, Stream.SHUFFLE), state.params, state.algorithm
        if self._actor_critic is None:
            params, own, diagnostics = self.algorithm.update(*inputs, batch.rollout, now)
        else:
            params, own, diagnostics = self._actor_critic.improve(*inputs, batch, now)
        if self.config.critic_warmup not in (None, "auto", 0):
            (old, unravel), new = ravel_pytree(state.params), ravel_pytree(params)[0]
            waits = state.steps.below(StepCount.of(self.config.critic_warmup))
            params = unravel(jnp.where(waits & self.setup.agent.policy_parameters(), old, new))
        return state._replace(params=params, algorithm=own), now._used_numbers | diagnostics

    def _explore(self, behaviour: Behaviour, outputs: Outputs) -> Distribution:
        own, snapshot = behaviour.context
        return self.algorithm.explore(
            outputs, own, self._iteration(snapshot._replace(obs_moments=behaviour.obs_moments))
        )

    def _act(self, behaviour: Behaviour, situation: Situation) -> tuple[Action, dict[str, PyTree]]:
        own, snapshot = behaviour.context
        now = self._iteration(snapshot._replace(obs_moments=behaviour.obs_moments))
        return self.algorithm.act(behaviour.params, own, situation, now)

    def _iteration(self, snapshot: Snapshot, replay: Callable[[Params], Rollout] | None = None) -> Iteration:
        optimizer, decays = self.given.optimizer, self.algorithm.adam_decays
        if optimizer is None and decays and self.config.optimizer == "adam":
            optimizer = functools.partial(optax.adam, b1=decays[0], b2=decays[1])
        return Iteration(self.setup, self.config, optimizer, snapshot, replay)

    def _scaled(self, rollout: Rollout, return_moments: Moments | None) -> Rollout:
        reward, bound = rollout.reward, self.config.clip_reward
        reward = jnp.clip(reward, -bound, bound) if bound < math.inf else reward
        return rollout._replace(reward=reward / reward_scale(return_moments) if return_moments else reward)

    def _with_noise(self, state: TrainState) -> Actors:
        """The actors remember their noise only where it is correlated, which `state.hyper` can change."""
        if (state.actors.noise is None) == (state.hyper.noise_correlation is None):
            return state.actors
        return state.actors._replace(noise=self._collector.no_noise() if state.actors.noise is None else None)

    def _differentiably(self, method: Callable[..., Tree]) -> Callable[..., Tree]:
        """The tuned paths have loops that `grad` cannot pass, so a derivative takes a path without them."""
        return differentiated_as(
            functools.partial(method, self),
            lambda *inputs: method(self._with(self.setup._replace(tuning=DIFFERENTIABLE)), *inputs),
        )

    def _with(self, setup: Setup) -> "Trainer":
        return Trainer(self.config, setup, self.algorithm, self.given, self._env)


def _snapshot(state: TrainState) -> Snapshot:
    return Snapshot(
        state.hyper, state.steps, state.obs_moments, state.actors.envs.varied, state.return_moments
    )


def _behaviour(state: TrainState) -> Behaviour:
    context = state.algorithm, _snapshot(state)._replace(obs_moments={}, return_moments=None)
    return Behaviour(
        state.key, state.iteration, state.params, state.obs_moments, state.hyper.noise_correlation, context
    )


def _key(state: TrainState, stream: Stream) -> Array:
    """For the iteration that follows `state`."""
    return streams_of(counted_key(state.key, state.iteration + 1))[stream]


def _strongly_typed(tree: Tree) -> Tree:
    """A Python number's weak type would come back strong from a checkpoint, and recompile."""
    return jax.tree.map(
        lambda leaf: (
            lax.convert_element_type(leaf, jnp.result_type(leaf)) if jax.typeof(leaf).weak_type else leaf
        ),
        tree,
    )
