"""The settings of a run as a whole: its budget, its population and its records."""

from typing import Any, Literal

from jaxpg.config import numbers
from jaxpg.config.numbers import MAX_MEMBERS
from jaxpg.config.variants import Variants, checked_variant
from jaxpg.kinds import Choice, Count, ListOf, Table, plain, switch, text
from jaxpg.setting import (
    MAX_DEVICES,
    MAX_STEPS,
    Entries,
    Group,
    Idle,
    Names,
    Setting,
    Switch,
    Text,
    Whole,
    WholeOrAuto,
    Word,
)

_SEED = Count(0, 2**32 - 1)
_OF_A_START = (Idle("without init_from", lambda values: not values["init_from"]),)
_NOTHING_IS_DRAWN = Idle(
    "without a random sweep",
    lambda values: not any(isinstance(axis, str) and ":" in axis for axis in values["sweep"].values()),
)


class RunSettings(Group):
    """The start and the budget."""

    seed: Whole = Setting(_SEED, 0, "the seed of the first member", elsewhere="random_seed")
    total_steps: Whole = Setting(
        Count(1, MAX_STEPS),
        1_000_000,
        "environment steps for each member, rounded up to whole iterations",
        "resumable",
        elsewhere="total_timesteps num_timesteps n_timesteps timesteps steps max_steps num_env_steps",
    )
    init_from: Text = Setting(text, "", "a run folder whose policy this run starts from")
    init_member: Whole = Setting(
        Count(0, MAX_MEMBERS),
        0,
        "the member of the `init_from` run to start from",
        idle=_OF_A_START,
    )
    critic_warmup: WholeOrAuto = Setting(
        Count(0, MAX_STEPS, auto=True),
        "auto",
        "steps for which the policy of `init_from` stays as it is while the critic learns; auto waits only "
        "for a new critic, for 25 iterations or a fifth of the budget",
        idle=_OF_A_START,
    )
    schedules: Entries[numbers.Schedule] = Setting(
        Table(plain),
        {},
        "[numbers that move](schedules.md) over the budget, such as "
        "`entropy_coef=0.01:0 env_params.wind=0:3`",
    )
    adjustable: Names = Setting(
        ListOf(text),
        (),
        "numbers that [a callback may change](schedules.md#a-curriculum-that-follows-performance)",
    )


class PopulationSettings(Group):
    """Populations and devices. See [Sweeps](sweeps.md) and [Scaling](scaling.md)."""

    num_seeds: Whole = Setting(
        Count(1, MAX_MEMBERS), 1, "seeds for each combination of settings", elsewhere="seeds n_seeds"
    )
    sweep: Entries[numbers.Axis] = Setting(
        Table(plain),
        {},
        "settings to vary: `clip_eps=0.1,0.2` is a grid, `learning_rate=log:1e-4:1e-2` draws",
    )
    sweep_draws: Whole = Setting(
        Count(1, MAX_MEMBERS), 8, "how many times a sweep's random axes are drawn", idle=(_NOTHING_IS_DRAWN,)
    )
    sweep_seed: Whole = Setting(_SEED, 0, "the seed of a sweep's random draws", idle=(_NOTHING_IS_DRAWN,))
    pbt_every: Whole = Setting(
        Count(0, MAX_STEPS),
        0,
        "steps between the exchanges of "
        "[population-based training](sweeps.md#population-based-training); 0 never",
    )
    devices: WholeOrAuto = Setting(
        Count(1, MAX_DEVICES, auto=True), "auto", "devices to use; on CPU, cores", "resumable"
    )
    shard: Word[Literal["auto", "members", "envs"]] = Setting(
        Choice(), "auto", "what is spread over the devices", "resumable"
    )
    group_size: WholeOrAuto = Setting(
        Count(1, MAX_MEMBERS, auto=True), "auto", "members that a device trains at once", "resumable"
    )


class RecordSettings(Group):
    """Logs, evaluation and checkpoints. See [Runs](runs.md)."""

    log_every: WholeOrAuto = Setting(
        Count(1, MAX_STEPS, auto=True),
        "auto",
        "steps between rows of `metrics.jsonl`; auto is a hundredth of the budget",
        "resumable",
        elsewhere="log_interval",
    )
    eval_every: WholeOrAuto = Setting(
        Count(0, MAX_STEPS, auto=True),
        "auto",
        "steps between evaluations; auto is a tenth of the budget, or more in a short run; 0 never",
        "resumable",
        elsewhere="eval_freq eval_interval num_evals",
    )
    periodic_episodes: Whole = Setting(
        Count(1, 2**20),
        32,
        "episodes of each periodic evaluation; with `cost_limits`, 256 unless given",
        "resumable",
    )
    eval_episodes: Whole = Setting(
        Count(1, 2**20),
        256,
        "episodes of the final evaluation",
        "resumable",
        elsewhere="n_eval_episodes num_eval_episodes num_eval_envs",
    )
    eval_tasks: Entries[dict[str, Any]] = Setting(
        Variants(checked_variant),
        {},
        "[variants of the task](evaluation.md#held-out-tasks) that every evaluation also plays, "
        "such as `windy.env_params.wind=5`",
    )
    eval_sample: Switch = Setting(switch, False, "evaluate sampled actions, not greedy ones")
    best_by: Text = Setting(
        text,
        "eval_return",
        "what picks the best checkpoint, such as `info/won`, `eval/test/return`, "
        "or `min:info/effort` for the lowest",
    )
    checkpoint_every: WholeOrAuto = Setting(
        Count(0, MAX_STEPS, auto=True),
        "auto",
        "steps between checkpoints; auto goes by the clock, and 0 saves only the end",
        "resumable",
        elsewhere="save_freq save_interval checkpoint_interval",
    )
    keep_checkpoints: Whole = Setting(
        Count(1, 10**6), 3, "how many of the latest checkpoints to keep", "resumable"
    )
    tensorboard: Switch = Setting(
        switch, False, "write TensorBoard event files too", "resumable", elsewhere="tensorboard_log"
    )
    wandb: Switch = Setting(
        switch,
        False,
        "log to [Weights & Biases](plots.md#weights--biases) too",
        "resumable",
        elsewhere="track use_wandb wandb_mode",
    )
