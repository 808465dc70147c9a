"""Flags that several commands share. A setting's flag is made from its field in `Config`."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxpg import kinds
from jaxpg.config.fields import SETTINGS, default_text, plain_help
from jaxpg.config.settings import checked_settings
from jaxpg.errors import InputError
from jaxpg.process.hosts import Hosts


def add_settings(
    parser: argparse._ActionsContainer,
    names: Iterable[str],
    show_defaults: bool = False,
    hidden: bool = False,
) -> None:
    """A flag for each of the settings `names`. One that is not given stays out of the parsed arguments."""
    for name in names:
        kind = SETTINGS[name].kind
        form: dict[str, Any] = {"metavar": "N" if isinstance(kind, kinds.Count | kinds.Real) else "TEXT"}
        if kind is kinds.switch:
            form = {"action": argparse.BooleanOptionalAction}
        elif isinstance(kind, kinds.Choice):
            form = {"metavar": "|".join(kind.options)}
        elif isinstance(kind, kinds.ListOf):
            form = {"nargs": "*", "metavar": "ITEM"}
        elif isinstance(kind, kinds.Table):
            form = {"nargs": "+", "action": "extend", "metavar": "NAME=VALUE"}
        default = f" [{shown}]" if show_defaults and (shown := default_text(name)) else ""
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=argparse.SUPPRESS if hidden else (plain_help(name) + default).replace("%", "%%"),
            **form,
        )


def given_settings(args: argparse.Namespace) -> dict[str, kinds.Value]:
    """The settings that were given as flags, each checked on its own."""
    given = {name: value for name, value in vars(args).items() if name in SETTINGS}
    tables = {
        name: _table(name, words)
        for name, words in given.items()
        if isinstance(SETTINGS[name].kind, kinds.Table)
    }
    return checked_settings(given | tables)


def add_policy_arguments(parser: argparse.ArgumentParser, usual: str = "last") -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument(
        "--member", type=int, metavar="N", help="which member [the winner, a sweep's best, or else 0]"
    )
    parser.add_argument(
        "--checkpoint",
        default="last",
        metavar="last|best|STEP",
        help=f"the last policy, the best by periodic evaluation, or that of a kept checkpoint [{usual}]",
    )


def add_player_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy", metavar="NAME", help="plays in place of the run's own: another run, or module:function"
    )


def add_sample_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sample",
        action=argparse.BooleanOptionalAction,
        help="sample actions, in place of the greedy ones [the run's eval_sample]",
    )


def add_edits_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-edits", action="store_true", help="go on although your code was edited since the run began"
    )


def add_env_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        metavar="ENV",
        help="the run's module:name, to vouch for one that you have not trained with",
    )
    add_edits_argument(parser)


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts, each running the same command")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--num-processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="N", help="which one this is, from 0")
    group.add_argument(
        "--cluster", choices=("slurm", "auto"), help="let JAX find those three; auto covers TPU pods"
    )


def given_hosts(args: argparse.Namespace) -> Hosts:
    hosts = Hosts(args.coordinator, args.num_processes, args.process_id, args.cluster)
    hosts.check()
    return hosts


def _table(name: str, words: list[str]) -> dict[str, kinds.Value]:
    table = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"--{name.replace('_', '-')} takes NAME=VALUE, not '{word}'")
        kept = len(key.partition(".")[0]) if name == "eval_tasks" else 0  # a task's name is the user's own
        table[key[:kept] + key[kept:].replace("-", "_")] = kinds.literal(value)
    return table
