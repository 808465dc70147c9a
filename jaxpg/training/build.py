"""From settings, and the user's own parts, to a trainer."""

import dataclasses

from jaxpg.algorithms.imitate import Imitate
from jaxpg.algorithms.learner import Learner, overrides
from jaxpg.backends.selection import tuning_for
from jaxpg.backends.tuning import Backend, Tuning
from jaxpg.config.results import criterion_of
from jaxpg.config.settings import Config
from jaxpg.envs.base import Environment
from jaxpg.envs.effects import refuse_without_gradient
from jaxpg.envs.registry import Built, EnvSource, make_env
from jaxpg.envs.suites.robots.building import building_for
from jaxpg.errors import InputError
from jaxpg.experience.setup import Setup
from jaxpg.kinds import Choice, Table
from jaxpg.learning.optimizer import Optimizer
from jaxpg.math.shards import UNSHARDED
from jaxpg.networks.agent import make_agent
from jaxpg.networks.custom import NetworkSource
from jaxpg.networks.fusable import check_kernels_serve
from jaxpg.training import algorithms
from jaxpg.training.refusals import refuse_idle_settings
from jaxpg.training.task import make_task, with_costs_logged, with_own_critic_keys, with_own_size
from jaxpg.training.teaching import lessons_of
from jaxpg.training.trainer import OwnParts, Trainer


def make_trainer(
    config: Config,
    env: EnvSource = None,
    network: NetworkSource | None = None,
    optimizer: Optimizer | None = None,
    *,
    algorithm: type[Learner] | str | None = None,
    backend: Backend | None = None,
    tuning: Tuning | None = None,
) -> Trainer:
    """The trainer of one agent. Raises `InputError` for what cannot work.

    It ignores `seed`, and the settings of populations, devices, logs, evaluation and checkpoints. It runs on
    one device, so call `configure` with `devices=1` for it.

    Args:
        config: Its settings.
        env: Replaces `config.env`: an `Environment`, a gymnax one, the `(env, params)` of `gymnax.make`,
            or a Gymnasium environment or vector environment.
        network: Replaces the built-in one: a `Network`, or a Linen or NNX module.
        optimizer: Replaces Adam: an optax transformation, or a function from the scheduled learning rate
            to one. Gradients are clipped to `max_grad_norm` first.
        algorithm: Replaces `config.algo`: a subclass of `Learner` or `Algorithm`.
        backend: Replaces `config.backend`: the kind of device to lay the arithmetic out for.
        tuning: Internal.
    """
    config, kind = algorithms.resolve(
        config if backend is None else config.replace(backend=backend), algorithm
    )
    tuning = tuning or tuning_for(config.backend)
    if config.init_from and not isinstance(env, Built):  # a run builds its own, and loads the weights
        raise InputError(
            "init_from has no effect in make_trainer, whose init starts afresh; use jaxpg.train, or leave it "
            "out and give the state the params and obs_moments of a loaded policy"
        )
    _check_optimizer(config, optimizer)
    given = OwnParts(env.source if isinstance(env, Built) else env, network, optimizer)
    made = env_for(config, kind, env)
    config = with_own_size(config, made)
    config = with_costs_logged(config, made)
    costs = dict.fromkeys(config.cost_limits, "sum")
    task = make_task(config, made, Table(Choice(("sum", "last")))("keeps_info", kind.keeps_info) | costs)
    config = with_own_critic_keys(config, task)

    learner = algorithms.build(kind, config, made.action_space)
    if (own := learner.policy_network()) is not None and network is not None:
        raise InputError(f"network= has no effect with {kind.__name__}, which has its own policy_network")
    network = network if own is None else own
    agent = make_agent(
        config, task.obs_spec, made.action_space, network, tuning, learner.heads(), config.steps_per_minibatch
    )
    if learner.true_float32 and config.precision == "float32":
        agent = dataclasses.replace(agent, true_float32=True)
    if network is not None and agent.recurrent and config.sequence_length == "auto":
        config = config.replace(sequence_length=config.rollout_length)
    if tuning.kernels:
        check_kernels_serve(agent, own_network=network is not None)
    refuse_idle_settings(config, agent, given.env, network, optimizer)
    if isinstance(learner, Imitate):
        learner.lessons = lessons_of(config, task, agent)
    if "value" not in agent.heads and config.critic_warmup not in (None, "auto", 0):
        if "critic_warmup" in config.chosen():
            raise InputError("critic_warmup has no effect with an algorithm whose network has no value head")
        config = config.replace(critic_warmup=0)
    setup = Setup(config, task, agent, UNSHARDED, tuning)
    _check_needs(config, learner, setup)
    trainer = Trainer(config, setup, learner, given, made)
    criterion_of(config.best_by, trainer.evaluated_names)
    return trainer


def env_for(config: Config, kind: type[Learner], env: EnvSource) -> Environment:
    """`env`, or else that of `config`, built for a new run of the algorithm `kind`."""
    with building_for(config.num_envs, "jax" if kind.differentiates_env else None):
        return make_env(config.env if env is None else env, config.env_params, config.env_options)


def _check_optimizer(config: Config, optimizer: Optimizer | None) -> None:
    if isinstance(optimizer, str):
        raise InputError(
            f"optimizer= takes an optax object; to name one, give Config(optimizer={optimizer!r})"
        )
    if optimizer is not None and config.optimizer != "adam":
        raise InputError(
            f"the setting optimizer {config.optimizer} has no effect with your own; leave one out"
        )
    rate_varies = "learning_rate" in config.varied_numbers or config.schedule == "adaptive"
    if rate_varies and optimizer is not None and not callable(optimizer):
        raise InputError(
            "to sweep learning_rate, or have it move, give optimizer as a function of it, such as optax.adamw"
        )


def _check_needs(config: Config, learner: Learner, setup: Setup) -> None:
    """Refuse a task that cannot give the algorithm its own starts, or a gradient."""
    name, chooses_starts = type(learner).__name__, overrides(learner, "choose_starts")
    if (chooses_starts or learner.differentiates_env) and not setup.vector.loops.are_compiled:
        need = "chooses the starts" if chooses_starts else "differentiates the environment"
        raise InputError(f"{name} {need}, which needs one in JAX, but {setup.vector.one_device_because}")
    if chooses_starts and config.reset_pool:
        raise InputError(f"reset_pool has no effect with {name}, which chooses the starts; leave it out")
    if learner.differentiates_env:
        refuse_without_gradient(setup.vector)
