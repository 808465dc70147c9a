"""Write a policy as one file that runs without jaxpg."""

import argparse
from pathlib import Path

from jaxpg.cli.options import add_policy_arguments, add_sample_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser, "last; with cost_limits, best")
    parser.set_defaults(checkpoint=None)
    add_sample_argument(parser)
    parser.add_argument(
        "--out", metavar="FILE", type=Path, help="the file to write [DIR/policy.jax or DIR/policy.onnx]"
    )
    parser.add_argument(
        "--format",
        choices=("jax", "onnx"),
        help="a serialised jax.export function, or an ONNX model [jax, unless FILE ends in .onnx]",
    )


def run(args: argparse.Namespace) -> int:
    from jaxpg.exporting.export import export
    from jaxpg.store.folder import RunFolder

    out = args.out or args.folder / f"policy.{args.format or 'jax'}"
    export(args.folder, out, args.member, checkpoint=args.checkpoint, sample=args.sample, format=args.format)
    print(f"wrote {out}")
    config = RunFolder.open(args.folder).config()
    if config.eval_sample if args.sample is None else args.sample:
        print("it samples its actions: give it standard normal draws as its last input, noise")
    if config.frame_stack > 1:
        print(
            f"it takes one observation at a time, and keeps the last {config.frame_stack} through its carry"
        )
    if config.previous_reward:
        print("give it the reward of its previous action as the input reward")
    if config.action_repeat > 1:
        print(f"hold each action for {config.action_repeat} steps of the environment, then call it again")
    return 0
