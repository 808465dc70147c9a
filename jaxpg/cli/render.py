"""Write a GIF or an MP4 of the policy playing one episode.

It is played on the task that the run is evaluated on, with a frame for each action. A MuJoCo model is shown
at the simulation's speed.
"""

import argparse
from pathlib import Path

from jaxpg.cli.options import add_env_argument, add_player_argument, add_policy_arguments, add_sample_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    add_player_argument(parser)
    parser.add_argument("--out", metavar="FILE", type=Path, help="a .gif or .mp4 file [DIR/replay.gif]")
    parser.add_argument("--seed", metavar="N", default=0, help="of the episode [0]")
    parser.add_argument("--max-steps", metavar="N", default=1000, help="where to cut a long episode [1000]")
    add_sample_argument(parser)
    parser.add_argument("--width", metavar="N", help="of the picture, in pixels [480 for a MuJoCo model]")
    parser.add_argument(
        "--camera", metavar="NAME", help="one of a MuJoCo model's cameras [one that follows the robot]"
    )
    parser.add_argument(
        "--opponent", metavar="NAME", help="in a game: random, past or a run folder [the run's first]"
    )
    add_env_argument(parser)


def run(args: argparse.Namespace) -> int:
    from jaxpg.rendering.render import render

    out = args.out or args.folder / "replay.gif"
    last = render(
        args.folder,
        out,
        args.member,
        checkpoint=args.checkpoint,
        seed=args.seed,
        max_steps=args.max_steps,
        sample=args.sample,
        width=args.width,
        camera=args.camera,
        policy=args.policy,
        opponent=args.opponent,
        env=args.env,
        allow_edits=args.allow_edits,
    )
    cut = "" if last.ended else "; the episode goes on, see --max-steps"
    print(f"wrote {out}: {last.step} steps, return {last.total:.5g}{cut}")
    return 0
