"""Checks of settings against each other."""

import math

from jaxpg.algorithms.settings import DEFAULTS
from jaxpg.config.fields import SETTINGS, Fields
from jaxpg.config.numbers import MAX_MEMBERS, PARAM_PREFIX, span_of
from jaxpg.config.results import EVAL_RETURN, check_opponents
from jaxpg.errors import InputError
from jaxpg.experience.settings import MONTE_CARLO_ESTIMATORS

MAX_BATCH = 2**30


def check_combination(config: Fields) -> None:
    """Raise `InputError` for the first combination of settings that cannot work."""
    _check_batch(config)
    _check_features(config)
    check_opponents(config.eval_opponents, config.opponent_pool)
    _check_numbers(config)
    _check_population(config)
    if config.pbt_every:
        _check_pbt(config)


def check_budget(config: Fields) -> None:
    """A run needs one iteration at least. A trainer alone does not: its caller counts them."""
    if config.total_steps < config.batch_size:
        raise InputError(
            f"total_steps is {config.total_steps}, less than one iteration of {config.batch_size} steps "
            f"(num_envs {config.num_envs} × rollout_length {config.rollout_length})"
        )
    if config.pbt_every > config.budget - config.batch_size:
        raise InputError(
            f"pbt_every is {config.pbt_every}, which leaves no training after the first exchange "
            f"within total_steps {config.total_steps}"
        )


def check_without_folder(config: Fields) -> None:
    """Refuse the settings that say what a folder keeps."""
    for name in ("tensorboard", "checkpoint_every", "keep_checkpoints"):
        if getattr(config, name) not in (SETTINGS[name].default, 0):
            raise InputError(f"{name} has no effect in a run without a folder; leave it out")


def estimators_like(estimator: str) -> tuple[str, ...]:
    """Those that an algorithm can swap for `estimator`: whole episodes' returns, or a critic's estimates."""
    return MONTE_CARLO_ESTIMATORS if estimator in MONTE_CARLO_ESTIMATORS else ("td", "n_step", "gae")


def check_estimator(config: Fields, usual: str) -> None:
    """Refuse one that needs another kind of rollout than the algorithm's `usual` one."""
    if config.estimator not in (estimators := estimators_like(usual)):
        raise InputError(
            f"estimator {config.estimator} is not {config.algo}'s; choose from {', '.join(estimators)}"
        )


def _check_batch(config: Fields) -> None:
    batch = f"num_envs {config.num_envs} × rollout_length {config.rollout_length} = {config.batch_size} steps"
    length, minibatches = config.steps_per_sequence, config.minibatches or 1
    if config.batch_size > MAX_BATCH:
        raise InputError(
            f"{batch}, past the limit of {MAX_BATCH:,} that keeps a batch in memory; lower either"
        )
    if config.rollout_length % length:
        raise InputError(f"sequence_length {length} does not divide rollout_length {config.rollout_length}")
    if (sequences := config.batch_size // length) % minibatches:
        if config.whole_episodes:
            raise InputError(
                f"minibatches {minibatches} does not divide num_envs {config.num_envs}; "
                "the trajectory weight keeps each environment's episodes in one minibatch"
            )
        cut = f", in {sequences} sequences of sequence_length {length}" if length > 1 else ""
        raise InputError(f"minibatches {minibatches} does not divide the batch: {batch}{cut}")
    if config.normalize_advantage and config.batch_size == 1 and not config.whole_episodes:
        raise InputError(
            "normalize_advantage makes a batch of one step zero; raise num_envs or switch it off"
        )


def _check_features(config: Fields) -> None:
    if usual := DEFAULTS.get(config.algo, {}).get("estimator"):
        check_estimator(config, usual)
    if config.critic_keys and config.shared_torso:
        raise InputError("critic_keys needs a separate critic: shared_torso would show them to the actor")
    for name in {"previous_action", "previous_reward"}.intersection(config.critic_keys):
        if getattr(config, name):
            raise InputError(f"critic_keys cannot hide {name}, which is an input of the policy")
    if config.critic_hidden_sizes is not None and config.shared_torso:
        raise InputError(
            "critic_hidden_sizes needs a separate critic: shared_torso gives it the actor's layers"
        )
    if config.reset_pool and config.env_ranges and not config.redraw_ranges:
        raise InputError(
            "reset_pool cannot go with env_ranges: a start depends on its own environment's parameters.\n"
            "With redraw_ranges, each start brings its own"
        )
    if config.best_by != EVAL_RETURN and not config.evaluates_periodically:
        raise InputError("best_by has no effect with eval_every 0: periodic evaluations pick the best")
    for name in config.cost_limits:
        if "*" in name or config.log_info.get(name, "sum") != "sum":
            raise InputError(
                f"cost_limits takes the sum of one entry of the info, "
                f"so {name} cannot be a pattern, or logged in another way"
            )
        if config.num_envs == 1 and not config.eval_sample:
            raise InputError("cost_limits needs num_envs 2 or more, since some play the greedy policy")
    if "max_steps_in_episode" in config.env_ranges:
        raise InputError("env_ranges cannot vary max_steps_in_episode: the time limit sizes buffers")
    if config.encoder == "cnn" and not config.conv_channels:
        raise InputError("encoder cnn needs at least one entry in conv_channels")
    for name in ("conv_kernels", "conv_strides"):
        if (each := getattr(config, name)) and len(each) != len(config.conv_channels):
            raise InputError(
                f"{name} needs one entry for each of the {len(config.conv_channels)} conv_channels"
            )
    if config.channels_first and config.frame_stack > 1:
        raise InputError(
            "channels_first cannot go with frame_stack, which joins frames along their last axis"
        )


def _check_numbers(config: Fields) -> None:
    if len(set(config.adjustable)) < len(config.adjustable):
        raise InputError("adjustable names a number twice")
    for name in config.schedules:
        for other in ("sweep", "adjustable"):
            if name in getattr(config, other):
                raise InputError(
                    f"{name} cannot be in both schedules and {other}: a schedule sets all its values"
                )
    for name in config.traced_env_params():
        if name in config.env_ranges:
            raise InputError(f"{name} is drawn from env_ranges, so it cannot be swept, scheduled or adjusted")
        if name == "max_steps_in_episode":
            raise InputError(f"{name} cannot be swept, scheduled or adjusted: the time limit sizes buffers")
    if config.schedule == "adaptive":
        if config.max_kl is not None:
            raise InputError(
                f"schedule adaptive cannot go with algo {config.algo}, whose max_kl sets each step's KL"
            )
        unsaid = 1 if config.algo in DEFAULTS else None  # your own algorithm may yet declare them
        if (config.epochs or unsaid) == (config.minibatches or unsaid) == 1:
            raise InputError(
                "schedule adaptive needs several gradient steps in an iteration: "
                "the KL is measured before each, and is 0 before the first"
            )


def _check_population(config: Fields) -> None:
    if config.num_members > MAX_MEMBERS:
        raise InputError(
            f"{config.num_members:,} members pass the limit of {MAX_MEMBERS:,}; lower num_seeds or the sweep"
        )
    if config.seed + config.num_seeds > 2**32:
        raise InputError(f"seed + num_seeds must be at most {2**32}")


def _check_pbt(config: Fields) -> None:
    if config.num_members < 2 * config.num_seeds:
        raise InputError(
            "pbt_every needs a sweep of at least two points, which compete with each other; "
            "each seed is a population of its own.\n"
            "For example: --sweep learning_rate=log:1e-4:1e-2 --sweep-draws 16"
        )
    for name, axis in config.sweep.items():
        if name.startswith(PARAM_PREFIX):
            raise InputError(f"pbt_every cannot go with a sweep of {name}: the easiest task would always win")
        if span_of(axis).high == math.inf:
            raise InputError(f"pbt_every perturbs {name} between its swept values, which must be finite")
    if config.schedule == "adaptive" and "learning_rate" in config.sweep:
        raise InputError("pbt_every and schedule adaptive cannot both move learning_rate; sweep desired_kl")
