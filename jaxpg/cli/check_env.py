"""Say what is wrong with an environment.

It is traced and played with random legal actions, and what jaxpg reads is compared with what its
own functions give. A fault is an error and exits 2; what may be intended is a warning.

It finds code that cannot be traced, changing shapes and dtypes, values outside their space, NaN, ignored
keys, endless episodes and bad masks. Random play reaches few states, and a pass proves nothing about the
others.
"""

import argparse

from jaxpg.cli.options import add_settings, given_settings
from jaxpg.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="ENV", help="a gymnax id, suite/name, or module:name for your own")
    add_settings(parser, ("env_params", "env_options"))


def run(args: argparse.Namespace) -> int:
    from jaxpg.envs.check import check_env
    from jaxpg.envs.host.environment import HostEnvironment
    from jaxpg.envs.host.task import info_names
    from jaxpg.envs.registry import make_env
    from jaxpg.envs.wrappers.info import loggable_names

    given = given_settings(args)
    env = make_env(args.source, given.get("env_params"), given.get("env_options"))
    findings = check_env(env)
    for finding in findings:
        print(f"{finding.place}: {finding.severity}: {finding.message}")
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        count = "1 error" if len(errors) == 1 else f"{len(errors)} errors, the first"
        raise InputError(f"{args.source} has {count}: {errors[0].message.splitlines()[0]}")
    if names := info_names(env) if isinstance(env, HostEnvironment) else loggable_names(env):
        print(f"{args.source}: --log-info can name {', '.join(names)}")
    print(f"{args.source}: no fault found")
    return 0
