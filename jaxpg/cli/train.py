"""Train an agent, or a population of them.

Flags win over the config file, the file over the environment's preset, and the preset over the defaults in brackets.
"""

import argparse
from pathlib import Path

from jaxpg.cli.options import add_host_arguments, add_settings, given_hosts, given_settings
from jaxpg.config.checks import check_budget
from jaxpg.config.files import read_settings
from jaxpg.config.presets import preset_settings
from jaxpg.config.settings import POLICY_SHAPE, SETTINGS, Config, over
from jaxpg.runs.folder import RunFolder
from jaxpg.runs.process import configure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "jaxpg train --env ENV [--algo ALGO] [--config FILE] [--out DIR] [settings]"
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="settings in TOML, such as a run's config.toml"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder [a new one under runs/]")
    presets = parser.add_mutually_exclusive_group()
    presets.add_argument("--preset", metavar="NAME", help="a variant of the preset, such as accelerator")
    presets.add_argument("--no-preset", action="store_true", help="leave the environment's preset out")
    add_settings(parser.add_argument_group("settings"), SETTINGS, show_defaults=True)
    add_host_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = resolve(args)
    check_budget(config)
    if args.out:
        RunFolder(args.out).check_free()
    if args.own_process:
        configure(config, given_hosts(args))
    from jaxpg.runs.launch import train

    train(config, args.out, progress=True)
    return 0


def resolve(args: argparse.Namespace) -> Config:
    """The run that the flags ask for."""
    given = read_settings(args.config) if args.config else {}
    for name, value in given_settings(args).items():
        given[name] = given.get(name, {}) | value if isinstance(value, dict) else value
    inherited = {}
    if given.get("init_from"):
        source = RunFolder.open(given["init_from"]).config().settings()
        same_task = (
            ("env", "env_params", "env_options") if given.get("env", source["env"]) == source["env"] else ()
        )
        inherited = {name: source[name] for name in (*POLICY_SHAPE, *same_task) if name in source}
    env, algo = ((inherited | given).get(name, SETTINGS[name].default) for name in ("env", "algo"))
    preset = {} if args.no_preset else preset_settings(env, algo, args.preset)
    return over(preset | inherited, given)
