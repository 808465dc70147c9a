"""Train an agent, or a population of them.

Flags win over the config file, the file over the preset (the environment's own,
or else its suite's), and the preset over the defaults in brackets.
"""

import argparse
import logging
from pathlib import Path

from jaxpg.cli.options import add_host_arguments, add_settings, given_hosts, given_settings
from jaxpg.config.checks import check_budget
from jaxpg.config.fields import SETTINGS
from jaxpg.config.files import read_settings
from jaxpg.config.presets import describe_preset
from jaxpg.config.settings import Config
from jaxpg.errors import InputError
from jaxpg.process.signals import stopping_together
from jaxpg.runs.configure import configure
from jaxpg.store import layouts
from jaxpg.store.folder import RunFolder, parts_left_out_of
from jaxpg.store.layering import is_whole, layered
from jaxpg.store.output import is_stored, local_path
from jaxpg.store.trust import check_others_trusted, check_trusted
from jaxpg.training.presets import tuned_as
from jaxpg.types import Values

_log = logging.getLogger("jaxpg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "jaxpg train --env ENV [--algo ALGO] [--config FILE] [--out DIR] [settings]"
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="settings in TOML, such as a run's config.toml"
    )
    places = parser.add_mutually_exclusive_group()
    places.add_argument("--out", type=Path, metavar="DIR", help="the run folder [a new one under runs/]")
    places.add_argument(
        "--no-folder",
        dest="out",
        action="store_const",
        const=False,
        help="write nothing, and only print the scores",
    )
    presets = parser.add_mutually_exclusive_group()
    presets.add_argument("--preset", metavar="NAME", help="a variant of the preset, such as accelerator")
    presets.add_argument("--no-preset", action="store_true", help="leave the environment's preset out")
    add_settings(parser.add_argument_group("settings"), SETTINGS, show_defaults=True)
    add_host_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config, hosts = resolve(args), given_hosts(args)
    check_budget(config)
    if args.out:
        RunFolder(args.out).check_free()
    if args.own_process:
        configure(config, hosts)
    with stopping_together():
        from jaxpg.runs.launch import train

        train(config, args.out, progress=True, heading=f"Preset: {_which_preset(args, config)}")
    return 0


def resolve(args: argparse.Namespace) -> Config:
    """The run that the flags ask for."""
    file: Values = {}
    flags = given_settings(args)
    if args.config:
        file = read_settings(local_path(args.config))
        if not file and "env" not in flags:
            raise InputError(f"{args.config} holds no settings")
        _check_stored_file(args.config, file, flags)
        file = _without_an_earlier_choice(args.config, file, flags)
    return layered(file, flags, args.preset or not args.no_preset)


def _check_stored_file(path: Path, file: Values, flags: Values) -> None:
    """Unless flags name them, refuse the parts that a run's file cannot name, or is not trusted to."""
    for part in parts_left_out_of(path):
        if (flag := "algo" if part == "algorithm" else part) not in flags:
            other = f", or name one with --{flag}" if flag in SETTINGS else ""
            raise InputError(f"{path} is of a run with its own {part}; call from Python, with {part}={other}")
    if is_stored(path.parent) or is_stored(path.resolve().parent):
        source = flags.get("init_from", file.get("init_from"))
        env = file.get("env") or (RunFolder.open(source).config().env if source else "")
        if "env" not in flags and file.keys() & {"env", "env_options"}:
            check_trusted(path, "env", env, file.get("env_options"))
        if "algo" not in flags:
            check_trusted(path, "algo", file.get("algo", ""))
        check_others_trusted(path, {"env": env, **file}, flags)


def _without_an_earlier_choice(path: Path, file: Values, flags: Values) -> Values:
    """Earlier releases wrote the layout that they chose into a run's config, as if it had been asked for."""
    source = RunFolder(path.parent)
    if path.name != "config.toml" or not source.holds_run() or layouts.ENTRY in source.manifest():
        return file
    unchanged = [name for name in layouts.AUTOMATIC if name not in flags]
    if chosen := [name for name in unchanged if file.get(name, "auto") != "auto"]:
        kept = " ".join(f"--{name.replace('_', '-')} {file[name]}" for name in chosen)
        _log.warning("warning: the layout is chosen again for these devices; to keep the run's, add %s", kept)
    return RunFolder.open(path.parent).config().settings() | dict(layouts.AUTOMATIC)


def _which_preset(args: argparse.Namespace, config: Config) -> str:
    if args.no_preset:
        return "none, as asked"
    if args.config and not args.preset and is_whole(read_settings(args.config), config.env, config.algo):
        return f"none, since {args.config} has every setting"
    return describe_preset(config.env, tuned_as(config.algo), args.preset)
