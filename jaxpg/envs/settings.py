"""The settings of the task, and the names that its info has."""

from typing import Any, Literal

from jaxpg.kinds import Choice, Count, ListOf, Spread, Table, interval, plain, switch, text
from jaxpg.setting import (
    MAX_DEVICES,
    POSITIVE,
    Entries,
    Group,
    Names,
    Number,
    Setting,
    Switch,
    Text,
    Whole,
    WholeOrAuto,
    Word,
    unless,
)

INFO_PREFIX = "info/"
"""Before the name of an entry of the info, as its episode has it so far."""
STEP_PREFIX = "step/"
"""Before the name of one that an algorithm keeps, as its step gave it."""
COUNT_PREFIX = "episodes_with/"
"""Before `info/NAME`, it names the number of episodes that gave that entry."""
SUMMARIES = ("sum", "mean", "last")


class ObservationSettings(Group):
    """What the agent sees."""

    frame_stack: Whole = Setting(
        Count(1, 1000),
        1,
        "how many of the latest observations [the policy sees](networks.md#stacked-frames)",
        "policy",
        elsewhere="n_stack history_len",
    )
    previous_action: Switch = Setting(
        switch, False, "the policy also [sees its last action](evaluation.md#meta-learning)", "policy"
    )
    previous_reward: Switch = Setting(switch, False, "the policy also sees the last reward", "policy")
    agent_id: Switch = Setting(
        switch,
        False,
        "each [agent](agents.md) sees its number in the team, or whether it moved second",
        "policy",
    )
    critic_keys: Names = Setting(ListOf(text), (), "observation entries that only the critic sees", "policy")


class TaskSettings(ObservationSettings):
    """The task. See [Environments](environments.md)."""

    env: Text = Setting(
        text,
        "CartPole-v1",
        "a gymnax id, `suite/name`, or `module:name` for your own",
        "task",
        elsewhere="env_id env_name environment task",
    )
    env_params: Entries[Any] = Setting(
        Table(plain), {}, "environment parameters, such as `gravity=9.0`", "task"
    )
    env_options: Entries[Any] = Setting(
        Table(plain), {}, "arguments of the environment's constructor", "task", elsewhere="env_kwargs"
    )
    env_ranges: Entries[Spread] = Setting(
        Table(interval),
        {},
        "parameters that each environment draws for itself, such as `length=0.3:0.7` or `mass=log:0.1:10`",
        "task",
    )
    redraw_ranges: Switch = Setting(
        switch, False, "draw the parameters in `env_ranges` anew for each episode", "task"
    )
    action_repeat: Whole = Setting(
        Count(1, 1000),
        1,
        "steps of the environment that one action is [held for](environments.md#repeated-actions)",
        "task",
        elsewhere="frame_skip decimation",
    )
    on_divergence: Word[Literal["stop", "reset"]] = Setting(
        Choice(),
        "stop",
        "when a step gives NaN: stop the run, or "
        "[reset that episode](environments.md#simulations-that-diverge)",
        "task",
    )
    divergence_limit: Number = Setting(
        POSITIVE,
        1e6,
        "a reward or an observation beyond this size counts as divergence too",
        "task",
        idle=unless(on_divergence=("stop",)),
    )
    log_info: Entries[str] = Setting(
        Table(Choice(SUMMARIES)),
        {},
        "entries of the environment's [info](environments.md#logging-info) to log, each as an episode's sum, "
        "mean or last, such as `won=last`",
    )
    env_workers: WholeOrAuto = Setting(
        Count(1, MAX_DEVICES, auto=True),
        "auto",
        "[cores that step](gymnasium.md#cores) Gymnasium's or EnvPool's environments; "
        "auto takes as many as pay",
        "resumable",
    )
