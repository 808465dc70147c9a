"""Play whole episodes with a trained policy, and report their means with intervals.

Every policy, and every cell of a sweep, meets the same episodes.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpg.cli.options import (
    add_env_argument,
    add_player_argument,
    add_policy_arguments,
    add_sample_argument,
    add_settings,
    given_settings,
)
from jaxpg.config.fields import SETTINGS
from jaxpg.config.results import EVAL_RETURN
from jaxpg.errors import RunError
from jaxpg.process.cache import use_compilation_cache
from jaxpg.store.folder import RunFolder, finite_or_none
from jaxpg.store.members import chosen_member

if TYPE_CHECKING:
    from jaxpg.evaluating.scores import Scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    add_player_argument(parser)
    parser.add_argument(
        "--against",
        metavar="NAME",
        help="a second policy, for a paired difference: a run, module:function, or a checkpoint of this run",
    )
    parser.add_argument("--episodes", metavar="N", help="how many [the run's eval_episodes]")
    parser.add_argument(
        "--seed", metavar="N", default=argparse.SUPPRESS, help="of the episodes [the member's own]"
    )
    add_sample_argument(parser)
    parser.add_argument(
        "--opponent",
        metavar="NAME",
        help="in a game: random, past or a run folder [the run's eval_opponents]",
    )
    parser.add_argument("--task", metavar="NAME", help="one of the run's eval_tasks [its own task]")
    add_settings(parser, ["env_params", "env_ranges", "log_info"])
    parser.add_argument(
        "--sweep",
        nargs="+",
        action="extend",
        default=argparse.SUPPRESS,
        metavar="NAME=VALUES",
        help="a grid of the environment's parameters, such as env_params.g=8,10",
    )
    parser.add_argument(
        "--record", type=Path, metavar="FILE", help="an .npz file for every step of the episodes"
    )
    parser.add_argument(
        "--out",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="FILE",
        help="the table (.csv, .md, .tex), and a sweep's curve or heat map (.png, .pdf, .svg)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one object, with mean_return, returns and table"
    )
    add_env_argument(parser)


def run(args: argparse.Namespace) -> int:
    given = given_settings(args)
    episodes = args.episodes and SETTINGS["eval_episodes"].kind("episodes", args.episodes)  # before JAX loads
    member = chosen_member(RunFolder.open(args.folder), args.member, args.checkpoint)
    if args.own_process:
        use_compilation_cache()
    from jaxpg.evaluating.evaluate import Question, answer, labelled
    from jaxpg.evaluating.stage import samples, staged
    from jaxpg.reports.tables import to_text
    from jaxpg.training.policy import Policy

    variant = {name: given.get(name, {}) for name in ("env_params", "env_ranges")}
    asked = given.get("sweep"), given.get("log_info"), args.opponent, args.record
    question = Question(episodes, given.get("seed"), args.sample, args.task, variant, *asked)
    with contextlib.redirect_stdout(sys.stderr):  # an environment's prints must not spoil the JSON
        stage, player = staged(
            args.folder, member, args.checkpoint, args.policy, env=args.env, allow_edits=args.allow_edits
        )
        scores = answer(
            stage, labelled(stage, args.policy or args.folder, player, args.against), question, args.out
        )
    returns = next(iter(scores.by_policy.values()))[EVAL_RETURN]
    if not (scores.axes or abs(returns.mean()) < float("inf")):
        raise RunError("NaN or infinity in the reward of an evaluation episode")
    if args.json:
        print(json.dumps(finite_or_none(_as_json(scores))))
        return 0
    members = stage.config.num_members
    who = f"Member {member} of {members}: mean" if members > 1 else "Mean"
    how = ("sampled " if samples(player, args.sample) else "greedy ") if isinstance(player, Policy) else ""
    cells = f" in each of {returns[..., 0].size} cells" if scores.axes else ""
    print(
        f"{who} return {returns.mean():.5g} over {returns.shape[-1]} {how}episodes{cells} "
        f"(std {returns.std():.3g}, from {returns.min():.5g} to {returns.max():.5g})"
    )
    print(to_text(scores.cells()), end="")
    for path in filter(None, (args.record, *args.out)):
        print(f"wrote {path}")
    return 0


def _as_json(scores: "Scores") -> dict[str, object]:
    """A sweep makes each mean, and the returns, nested lists with a level for each parameter."""
    label, results = next(iter(scores.by_policy.items()))
    means = {name: by_label[label].value.tolist() for name, by_label in scores.estimates().items()}
    first = {"mean_return": means.pop("return"), "returns": results[EVAL_RETURN].tolist()}
    return first | means | {"table": scores.records()}
