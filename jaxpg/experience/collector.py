"""An iteration's experience: the unroll, with the agent as its policy, and the critic's values added."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.envs.base import Varied
from jaxpg.envs.traces import as_rows
from jaxpg.envs.vector import Envs, Outcome, VectorEnv
from jaxpg.envs.wrappers.divergence import DIVERGED
from jaxpg.envs.wrappers.info import of_each_step
from jaxpg.errors import InputError
from jaxpg.experience import faults
from jaxpg.experience.recording import Record
from jaxpg.experience.records import Rollout, Situation
from jaxpg.experience.rollout import Acting, RolloutState, Unrolling, begin, rollout
from jaxpg.experience.setup import Setup
from jaxpg.experience.starts import Spare, Starts
from jaxpg.experience.tally import Endings, Tally
from jaxpg.experience.values import Values, make_critic, step_with_final, values_after_scan, values_in_steps
from jaxpg.math.distributions import Distribution, correlate_noise
from jaxpg.math.keys import counted_key, numbered_keys
from jaxpg.math.moments import Moments
from jaxpg.math.trees import merged, where_each
from jaxpg.networks.agent import ObsMoments
from jaxpg.networks.base import Outputs
from jaxpg.spaces.observations import entries
from jaxpg.types import Action, Carry, Observation, Params, PyTree, Tree


class Actors(NamedTuple):
    """What each parallel environment carries from one iteration to the next."""

    envs: Envs
    carry: Carry
    noise: Array | None
    """The last exploration noise, where it is correlated in time."""
    spare: Spare | None = None


class Behaviour(NamedTuple):
    """The arrays that an iteration's actions depend on."""

    root_key: Array
    iteration: Array
    params: Params
    obs_moments: ObsMoments
    noise_correlation: Array | None
    context: PyTree
    """Whatever else the functions of `Method` need."""
    opponent: tuple[Params, ObsMoments] | None = None
    """A past policy, for a game's other player."""
    starts: Starts | None = None

    @property
    def key(self) -> Array:
        return counted_key(self.root_key, self.iteration + 1)


class Method(NamedTuple):
    """What the algorithm asks of a collector."""

    explore: Callable[[Behaviour, Outputs], Distribution]
    act: Callable[[Behaviour, Situation], tuple[Action, dict[str, PyTree]]] | None
    """None draws from `explore`."""
    keeps_next_obs: bool
    through_env: bool = False


class Carried(NamedTuple):
    """The policy's memory inside a rollout."""

    memory: Carry
    noise: Array | None
    final_obs: Observation = None
    """As rows, where the next step values it."""


class Noted(NamedTuple):
    """The extras of a step. None is what this device works out after the scan, or does not need."""

    sample: Action
    own: dict[str, PyTree]
    """The algorithm's extras."""
    policy: Distribution | None = None
    log_prob: Array | None = None
    values: Values | None = None
    carry_after: Carry = None
    previous_next_values: Values | None = None
    """Of the observation that the step before produced."""
    sound: faults.StepChecks | None = None
    staggered: Array | None = None
    seats: PyTree = None
    """What the collector of a team or of a game adds."""


MarkUsed: TypeAlias = Callable[[Array], Array]
"""Says, from `episode_start[T, B]`, which steps of the environments count."""


class Collector:
    """Collects for one agent in each environment. A team, a game and the host each have a subclass."""

    def __init__(self, setup: Setup, method: Method) -> None:
        self.setup, self.method, self.settings = setup, method, setup.settings
        self._values_in_steps = values_in_steps(setup)

    def begin(self, keys: Array, varied: Varied, correlated: bool) -> Actors:
        """Actors at the start of a fresh episode."""
        numbers = self.setup.shards.indices(self.settings.num_envs)
        envs, _, spare = begin(self.setup.vector, keys, numbers, varied)
        noise = self.no_noise() if correlated else None
        return Actors(
            envs, self._first_carry(len(numbers)), noise, None if self.settings.reset_pool else spare
        )

    def no_noise(self) -> Array:
        """What the actors remember of their noise before the first step."""
        columns = self.settings.num_envs * self.setup.agents // self.setup.shards.size
        return jnp.zeros((columns, self.setup.agent.action_space.policy_size), jnp.float32)

    def first_moments(self, obs: Observation) -> ObsMoments:
        """Those of the first observations, with no weight, so that even the first iteration has no units."""
        seen = entries(self._by_column(obs))
        return {
            name: Moments.of(seen[name]).across(self.setup.shards)._replace(count=empty.count)
            for name, empty in self.setup.agent.empty_moments().items()
        }

    def play(self, behaviour: Behaviour, actors: Actors) -> tuple[Actors, ObsMoments, Record | None]:
        """The part of an iteration that cannot be compiled. Environments in JAX have none."""
        return actors, behaviour.obs_moments, None

    def rehearse(self, behaviour: Behaviour, actors: Actors) -> Record | None:
        """The shapes of the record that `play` gives. Outside a trace, it compiles what `play` calls."""
        return None

    def replaying(self, record: Record | None, actors: Actors) -> tuple["Collector", Actors]:
        """The collector and the actors for the compiled part, given what `play` gave."""
        return self, actors

    def after_replay(self, before: Actors, after: Actors) -> Actors:
        return after

    def rollout(
        self,
        behaviour: Behaviour,
        actors: Actors,
        block: Array | None = None,
        mark_used: MarkUsed | None = None,
    ) -> tuple[Actors, Rollout, Tally]:
        """`rollout_length` steps. All count, unless `mark_used` is given."""
        settings, setup = self.settings, self.setup
        needs_next_obs = self.method.keeps_next_obs or not self._values_in_steps
        omitted = ("action",) if needs_next_obs else ("action", "next_obs")
        how = Unrolling(
            setup.tuning, setup.shards, settings.reset_pool, block, self.method.through_env, True, omitted
        )
        first = RolloutState(actors.envs, self._first_carried(actors), actors.spare)
        last, played = rollout(
            self._environments(),
            self._acting(behaviour, actors),
            behaviour.key,
            first,
            settings.rollout_length,
            starts=behaviour.starts,
            how=how,
        )
        counts = self._counting(played, actors, mark_used)
        steps = self._with_values(behaviour, last, self._in_columns(played._replace(used=counts)))
        steps = steps._replace(carry=self._sequence_starts(actors.carry, played.extras))
        tally = self._tally(played._replace(used=counts), steps, behaviour.obs_moments)
        actors = Actors(last.envs, last.carry.memory, last.carry.noise, last.spare)
        return actors, self._as_given(steps), tally

    def as_learned(self, rollout: Rollout) -> Rollout:
        """All of an iteration's experience, as an algorithm gets it.

        Steps that diverged no longer count, and the step before each is a truncation, which bootstraps.
        """
        if rollout.diverged is None:
            return rollout
        diverged = rollout.diverged if rollout.used is None else rollout.diverged & rollout.used
        before = jnp.pad(diverged[1:], ((0, 1), (0, 0))) & ~rollout.terminated
        return rollout._replace(
            used=rollout.played & ~rollout.diverged, truncated=rollout.truncated | before, diverged=diverged
        )

    def noise(self, key: Array, numbers: Array, correlated: bool) -> tuple[Array, Array | None]:
        """The exploration noise of the steps with these `numbers`, and keys for an algorithm's `act`."""
        space, keys = self.setup.agent.action_space, numbered_keys(key, numbers)

        def draw(key: Array) -> tuple[Array, Array | None]:
            noise = (
                jax.random.normal(key, (space.policy_size,), jnp.float32) if correlated else space.noise(key)
            )
            return noise, jax.random.fold_in(key, 2**31) if self.method.act else None

        return jax.vmap(jax.vmap(draw))(keys)

    def choose(
        self,
        behaviour: Behaviour,
        outputs: Outputs,
        seen: tuple[Observation, Array],
        drawn: PyTree,
        last_noise: Array | None,
    ) -> tuple[Array | None, Noted]:
        """The noise for the next step to remember, and the choice, for `(obs, episode_start)`."""
        (noise, keys), space = drawn, self.setup.agent.action_space
        if last_noise is not None and behaviour.noise_correlation is not None:
            last_noise = correlate_noise(noise, last_noise, seen[1], behaviour.noise_correlation)
            noise = space.noise_from_normal(last_noise)
        policy = self.method.explore(behaviour, outputs)
        noted = Noted(policy.from_noise(noise), {}, policy)
        if self.method.act:
            result = self.method.act(behaviour, Situation(*seen, outputs, noise, keys))
            noted = Noted(*_checked(result, noted.sample), policy)
        if not self.method.through_env:
            noted = noted._replace(sample=lax.stop_gradient(noted.sample))
        return last_noise, noted

    def _acting(self, behaviour: Behaviour, actors: Actors) -> Acting:
        agent, params = self.setup.arranged(behaviour.params, all_heads=self._values_in_steps)
        moments = behaviour.obs_moments
        has_sequences = self.settings.steps_per_sequence < self.settings.rollout_length

        def act(carried: Carried, envs: Envs, drawn: PyTree) -> tuple[Carried, Action, Noted]:
            obs, start = self._by_column(envs.obs), self._starting(envs)
            if self._values_in_steps:
                memory, outputs, of_final = step_with_final(
                    agent, params, moments, carried.memory, self._rows(envs.obs), start, carried.final_obs
                )
            else:
                memory, outputs = agent.step_outputs(params, moments, carried.memory, obs, start)
            noise, noted = self.choose(behaviour, outputs, (obs, start), drawn, carried.noise)
            values = Values.of(agent, outputs)
            if self._values_in_steps:
                kept = memory if has_sequences else None
                noted = with_log_prob(noted)._replace(
                    values=values, carry_after=kept, previous_next_values=of_final
                )
            elif agent.recurrent or agent.settings.shared_torso:  # any other critic is cheaper after the scan
                noted = noted._replace(values=values, carry_after=memory)
            return Carried(memory, noise), self._by_environment(agent.environment_action(noted.sample)), noted

        return Acting(act, lambda key, numbers: self._drawn(key, numbers, actors), self._observe)

    def _observe(
        self, carried: Carried, noted: Noted, before: Envs, after: Envs, outcome: Outcome
    ) -> tuple[Carried, Noted]:
        final_obs = self._rows(outcome.final_obs)
        sound = faults.check_step(self.setup.agent.action_space, self._rows(before.obs), final_obs)
        carried = carried._replace(final_obs=final_obs) if self._values_in_steps else carried
        return carried, noted._replace(sound=sound, staggered=outcome.staggered)

    def _with_values(self, behaviour: Behaviour, last: RolloutState, steps: Rollout) -> Rollout:
        """`steps` in columns, with what the network made of each observation and of the next."""
        noted, terminated = with_log_prob(steps.extras), steps.terminated
        assert noted.log_prob is not None
        if self.settings.bootstrap_time_limit is False:  # a staggered cut is no part of the task
            terminated |= steps.truncated & ~self._for_each_agent(steps.extras.staggered, 1)
        values, after = self._values(behaviour, last, steps._replace(terminated=terminated))
        next_obs = steps.next_obs if self.method.keeps_next_obs else None
        return steps._replace(
            action=noted.sample,
            log_prob=noted.log_prob,
            terminated=terminated,
            value=values.value,
            heads=values.heads,
            next_value=_finite_after_the_end(after.value, terminated),
            next_heads=_finite_after_the_end(after.heads, terminated),
            next_obs=_finite_after_the_end(next_obs, terminated),
        )

    def _values(self, behaviour: Behaviour, last: RolloutState, steps: Rollout) -> tuple[Values, Values]:
        noted, critic = steps.extras, make_critic(self.setup, behaviour.params, behaviour.obs_moments)
        if not self._values_in_steps:
            return values_after_scan(self.setup, critic, steps, noted.values, noted.carry_after)
        return noted.values, Values.following(
            noted.previous_next_values, critic(last.carry.memory, last.carry.final_obs)
        )

    def _tally(self, played: Rollout, steps: Rollout, normalised: ObsMoments) -> Tally:
        """From the environments' steps, and the same in columns."""
        endings = Endings.of(played, played.played & ~played.extras.staggered)
        seen = entries(merged(steps.obs))
        used = None if steps.used is None else steps.used.ravel()
        # An algorithm that acts itself may take an action that its distribution rules out.
        log_prob = jnp.maximum(steps.log_prob, -1e9) if self.method.act else steps.log_prob
        return Tally(
            {name: terms.sum() for name, terms in endings.terms.items()},
            endings,
            {name: Moments.of(seen[name], used) for name in normalised},
            faults.first_in_rollout(played.extras.sound, steps._replace(log_prob=log_prob)),
            played.played.sum(dtype=jnp.int32),
        )

    def _as_given(self, steps: Rollout) -> Rollout:
        """With only the algorithm's own extras and info."""
        diverged = steps.info[DIVERGED] > 0 if DIVERGED in steps.info else None
        return steps._replace(extras=steps.extras.own, info=of_each_step(steps.info), diverged=diverged)

    def _sequence_starts(self, first: Carry, noted: Noted) -> Carry:
        """The memory before the first step of each sequence."""
        length = self.settings.steps_per_sequence
        if length == self.settings.rollout_length or not jax.tree.leaves(first):
            return jax.tree.map(lambda leaf: leaf[None], first)
        return jax.tree.map(
            lambda leaf, after: jnp.concatenate([leaf[None], after[length - 1 : -1 : length]]),
            first,
            noted.carry_after,
        )

    def _first_carried(self, actors: Actors) -> Carried:
        return Carried(
            actors.carry, actors.noise, self._rows(actors.envs.obs) if self._values_in_steps else None
        )

    def _rows(self, obs: Observation) -> Observation:
        return as_rows(self._by_column(self.setup.vector.compact(obs)))

    # A team, a game and the host change the following.

    def _environments(self) -> VectorEnv:
        return self.setup.vector

    def _drawn(self, key: Array, numbers: Array, actors: Actors) -> PyTree:
        return self.noise(key, numbers, correlated=actors.noise is not None)

    def _counting(self, played: Rollout, first: Actors, mark_used: MarkUsed | None) -> Array | None:
        return None if mark_used is None else mark_used(played.episode_start)

    def _first_carry(self, envs: int) -> Carry:
        return self.setup.agent.network.initial_carry(envs * self.setup.agents)

    def _in_columns(self, played: Rollout) -> Rollout:
        return played

    def _starting(self, envs: Envs) -> Array:
        return envs.episode_start

    def _by_column(self, obs: Observation) -> Observation:
        return obs

    def _for_each_agent(self, tree: Tree, axis: int = 0) -> Tree:
        return tree

    def _by_environment(self, actions: Action) -> Action:
        return actions


def with_log_prob(noted: Noted) -> Noted:
    """The algorithm's own, if it gave one among its extras."""
    if noted.policy is None:
        return noted
    log_prob = noted.own["log_prob"] if "log_prob" in noted.own else noted.policy.log_prob(noted.sample)
    return noted._replace(policy=None, log_prob=log_prob)


def _finite_after_the_end(tree: Tree, terminated: Array) -> Tree:
    """A termination may leave any observation at all."""
    cleaned = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, jnp.zeros_like(leaf)), tree)
    return where_each(terminated, cleaned, tree)


def _checked(result: object, usual: Action) -> tuple[Action, dict[str, PyTree]]:
    """What an algorithm's `act` gave, with an action like the `usual` sample."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError("act must return (action, extras), where extras is a dictionary, such as {}")
    action, extras = result[0], jax.tree.map(jnp.asarray, result[1])
    given, needed = jax.tree.map(jnp.shape, action), jax.tree.map(jnp.shape, usual)
    if given != needed:
        raise InputError(f"act gives an action of shape {given}; give {needed}, as the policy's samples have")
    for path, leaf in jax.tree.leaves_with_path(extras):
        if leaf.shape[:1] != (columns := jax.tree.leaves(usual)[0].shape[:1]):
            name = jax.tree_util.keystr(path)
            raise InputError(f"the extras{name} of act has shape {leaf.shape}; begin it with {columns}")
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), action, usual), extras
