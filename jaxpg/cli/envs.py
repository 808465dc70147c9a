"""List the environments, with their presets."""

import argparse

from jaxpg.config.presets import presets_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "suite", nargs="?", metavar="SUITE", help="list this suite's environments, not gymnax's"
    )


def run(args: argparse.Namespace) -> int:
    from jaxpg.envs import gymnax
    from jaxpg.envs.registry import SUITES, load_suite

    names = (
        [f"{args.suite}/{name}" for name in load_suite(args.suite).names()] if args.suite else gymnax.names()
    )
    width = max(map(len, names))
    print(f"{'environment':{width}}  presets")
    for name in names:
        print(f"{name:{width}}  {' '.join(presets_of(name))}".rstrip())
    if not args.suite:
        print(f"\nOther suites, listed by `jaxpg envs SUITE`: {', '.join(SUITES)}. Your own: module:name.")
    return 0
