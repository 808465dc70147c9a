"""What `imitate` learns from: a teacher's answers to its own rollouts, or recorded episodes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpg.algorithms.imitate import STRAYED, Lessons
from jaxpg.algorithms.iteration import Iteration
from jaxpg.algorithms.settings import Teacher, names_a_function
from jaxpg.config.settings import Config
from jaxpg.envs.registry import import_object
from jaxpg.envs.vector import VectorEnv
from jaxpg.envs.wrappers.base import is_game
from jaxpg.envs.wrappers.seats import OBSERVATION
from jaxpg.errors import InputError
from jaxpg.experience.records import Rollout
from jaxpg.math.trees import at, merged
from jaxpg.networks.agent import Agent
from jaxpg.training.demonstrations import Demonstrations, read_demonstrations
from jaxpg.training.policy import Policy
from jaxpg.training.rules import Rule, as_observed, rule_actor
from jaxpg.types import Action, Carry, Observation, Params, PyTree


def lessons_of(config: Config, task: VectorEnv, agent: Agent) -> Lessons:
    if bool(config.teacher) == bool(config.demonstrations):
        raise InputError(f"algo {config.algo} needs either a teacher or demonstrations, and not both")
    if is_game(task.env):
        raise InputError(f"algo {config.algo} cannot go with a game of turns")
    if config.demonstrations:
        return _from_demonstrations(
            read_demonstrations(config, task, agent), agent, config.steps_per_sequence
        )
    if isinstance(config.teacher, Teacher):
        teacher = config.teacher.given
    elif names_a_function(config.teacher):
        teacher = import_object(config.teacher)
    else:
        raise InputError(
            "this teacher has to be given as an object: in Python, teacher=function, or "
            "teacher=jaxpg.load_policy(folder). jaxpg.train also takes the folder"
        )
    if isinstance(teacher, Policy):
        return _from_policy(teacher, task, config.action_repeat)
    if isinstance(teacher, type) or not callable(teacher):
        raise InputError(f"the teacher {config.teacher} must be a function from an observation to its action")
    return _from_rule(teacher, task)


def _from_rule(rule: Rule, task: VectorEnv) -> Lessons:
    actor = rule_actor(rule, task, must_trace=True)

    def label(
        key: Array, params: Params, kept: PyTree, rollout: Rollout, now: Iteration
    ) -> tuple[PyTree, Rollout]:
        shape, keys = rollout.reward.shape, _step_keys(key, rollout, now).ravel()
        strayed, actions = actor.act(actor.initial_carry(len(keys)), merged(rollout.obs), keys, keys)
        actions = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), actions)
        return kept, rollout._replace(action=actions, extras={STRAYED: strayed.reshape(shape)})

    return Lessons(lambda key, now: (), label)


def _from_policy(teacher: Policy, task: VectorEnv, action_repeat: int) -> Lessons:
    if teacher.previous:
        raise InputError(
            "a teacher cannot have previous_action or previous_reward: it is not the one who acts"
        )
    if teacher.action_repeat != action_repeat:
        raise InputError(
            f"action_repeat is {action_repeat}, but the teacher was trained with {teacher.action_repeat}"
        )
    if not task.env.action_space.covers(teacher.action_space):
        raise InputError(
            f"the env takes actions {task.env.action_space}, but the teacher gives {teacher.action_space}"
        )
    samples = bool(teacher.origin and teacher.origin.config.eval_sample)

    def step(carry: Carry, seen: tuple[Observation, Array, Array]) -> tuple[Carry, Action]:
        obs, episode_start, key = seen
        obs = as_observed(task, obs)
        if isinstance(obs, dict) and not isinstance(teacher.obs_spec, dict):
            if OBSERVATION not in obs:  # its name where agent_id or the world's state joins it
                raise InputError(f"it takes one array, but the observation has {', '.join(obs)}")
            obs = obs[OBSERVATION]
        return teacher.step(carry, obs, episode_start, key if samples else None)

    def label(
        key: Array, params: Params, carry: Carry, rollout: Rollout, now: Iteration
    ) -> tuple[Carry, Rollout]:
        seen = rollout.obs, rollout.episode_start, _step_keys(key, rollout, now)
        carry, actions = lax.scan(jax.vmap(step), carry, seen)
        return carry, rollout._replace(action=actions)

    blank = jax.tree.map(lambda field: np.zeros(field.shape, field.dtype), task.obs_spec)
    try:
        jax.eval_shape(step, teacher.initial_carry(), (blank, np.True_, jax.random.key(0)))
    except InputError as error:
        raise InputError(f"the teacher cannot act in this environment: {error}") from error
    return Lessons(lambda key, now: teacher.initial_carry(now.num_columns), label)


def _step_keys(key: Array, rollout: Rollout, now: Iteration) -> Array:
    return jax.vmap(now.column_keys)(jax.random.split(key, len(rollout.reward)))


def _from_demonstrations(data: Demonstrations, agent: Agent, sequence_length: int) -> Lessons:
    """Without memory, steps are drawn one by one. With it, each column reads on from an episode's start."""
    rows, starts = len(data.episode_start), np.flatnonzero(data.episode_start).astype(np.int32)

    def init(key: Array, now: Iteration) -> PyTree:
        if not agent.recurrent:
            return ()
        first = jax.vmap(lambda key: jax.random.choice(key, starts))(now.column_keys(key))
        return first, agent.network.initial_carry(now.num_columns)

    def label(
        key: Array, params: Params, kept: PyTree, rollout: Rollout, now: Iteration
    ) -> tuple[PyTree, Rollout]:
        length = len(rollout.reward)
        if agent.recurrent:
            chosen = (kept[0] + jnp.arange(length, dtype=jnp.int32)[:, None]) % rows
        else:
            chosen = jax.vmap(lambda key: jax.random.randint(key, (length,), 0, rows), out_axes=1)(
                now.column_keys(key)
            )
        steps = at(jax.tree.map(jnp.asarray, data), chosen)
        rollout = rollout._replace(**steps._asdict(), used=None)
        if not agent.recurrent:
            return kept, rollout

        def remember(carry: Carry, sequence: tuple[Observation, Array]) -> tuple[Carry, Carry]:
            return now.memory_after(params, carry, *sequence), carry

        in_sequences = jax.tree.map(
            lambda leaf: leaf.reshape(-1, sequence_length, *leaf.shape[1:]), (steps.obs, steps.episode_start)
        )
        last, before_each = lax.scan(remember, kept[1], in_sequences)
        return ((kept[0] + length) % rows, last), rollout._replace(carry=before_each)

    return Lessons(init, label)
