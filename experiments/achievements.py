"""What does PPO achieve in Craftax-Classic, in the 1M steps that Crafter's benchmark allows?

Crafter's score is the geometric mean of the 22 success rates, each in percent and offset by 1 (Hafner, 2021).
Needs the extra `craftax`.
"""

from pathlib import Path

import common
import drawing
import numpy as np

ENV = "craftax/Craftax-Classic-Symbolic-v1"
PREFIX = "eval_info/Achievements/"


def crafter_score(rates: np.ndarray) -> np.ndarray:
    """From percentages `[..., achievement]`."""
    return np.expm1(np.log1p(rates).mean(-1))


def main() -> None:
    parser = common.parser(__doc__, "achievements")
    parser.add_argument("--seeds", type=common.count(), default=3)
    parser.add_argument("--total-steps", type=common.count(), help="in place of the preset's budget")
    parser.add_argument("--runs", type=Path, default="results/achievements", help="kept for another call")
    args = parser.parse_args()
    study = {
        "envs": [ENV],
        "variants": {"PPO": {}},
        "num_seeds": args.seeds,
        "total_steps": args.total_steps,
        "log_info": {"Achievements/*": "last"},
        "devices": 1,
    }
    folder = args.runs / f"{args.seeds}x{args.total_steps or 'preset'}"
    members = common.trained(study, folder)[ENV, "PPO"]["members"]
    by_name = {
        key.removeprefix(PREFIX).replace("_", " "): np.array([member[key] for member in members])
        for key in members[0]
        if key.startswith(PREFIX)
    }
    names = sorted(by_name, key=lambda name: -by_name[name].mean())
    rates = np.transpose([by_name[name] for name in names])
    measures = {
        "return": np.array([member["eval_return"] for member in members]),
        "score, %": crafter_score(rates),
        "mean success rate, %": rates.mean(-1),
    } | {f"{name}, %": by_name[name] for name in names}

    figure, (axes,) = drawing.panels(1, 1, (6.4, 5.2))
    axes.bar_label(axes.barh(names, rates.mean(0)), fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set(xlabel="share of evaluation episodes, %, mean over seeds", xlim=(0, 110), title=ENV)
    rows = [
        {"measure": name, "mean": each.mean(), "lowest seed": each.min(), "highest seed": each.max()}
        for name, each in measures.items()
    ]
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    main()
