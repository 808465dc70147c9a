"""Does population-based training beat a random sweep from the same ranges, at equal total steps?

Each population draws its own starting points, and trains them once with exchanges and once without.
On both sides the winner is picked by a last periodic evaluation, and scored on fresh episodes.
"""

from typing import Any

import common
import drawing
import numpy as np
from scipy import stats

import jaxpg

RANGES = {"learning_rate": "log:1e-5:1e-1", "entropy_coef": "log:1e-4:1", "gae_lambda": "uniform:0.5:1"}
BUDGETS = {"CartPole-v1": 12_288, "Pendulum-v1": 65_536}
"""Short, to leave the winners some room below the task's ceiling."""
ROUNDS = 8


def winning_score(config: jaxpg.Config) -> float:
    latest: dict[int, float] = {}

    def note(row: dict[str, Any]) -> None:
        if row["step"] >= config.budget and row["eval_return"] is not None:
            latest[row["member"]] = row["eval_return"]

    members = jaxpg.train(config, False, callbacks=[note])["members"]
    return members[max(latest, key=latest.__getitem__)]["eval_return"]


def main() -> None:
    parser = common.parser(__doc__, "pbt")
    parser.add_argument("--envs", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--populations", type=common.count(2), default=8)
    parser.add_argument("--members", type=common.count(2), default=8, help="in each population")
    parser.add_argument("--total-steps", type=common.count(), help="for each member, in place of the task's")
    args = parser.parse_args()
    seeds, rows = range(common.FIRST_SEED, common.FIRST_SEED + args.populations), []
    figure, panels = drawing.panels(1, len(args.envs), (3.6 * len(args.envs), 3.4))
    for env, axes in zip(args.envs, panels, strict=True):
        steps = args.total_steps or BUDGETS[env]
        swept = jaxpg.preset(env).replace(sweep=RANGES, sweep_draws=args.members, total_steps=steps)
        swept = swept.replace(log_every=steps, eval_every=steps, periodic_episodes=16, eval_episodes=64)
        jaxpg.configure(swept)
        methods = {"random sweep": swept, "PBT": swept.replace(pbt_every=steps // ROUNDS)}
        scores = np.array(
            [
                [winning_score(method.replace(seed=s, sweep_seed=s)) for s in seeds]
                for method in methods.values()
            ]
        )
        gain = stats.ttest_rel(scores[1], scores[0]).confidence_interval()
        for name, ours, theirs in zip(methods, scores, scores[::-1], strict=True):
            interval = f"{gain.low:.0f} to {gain.high:.0f}" if name == "PBT" else ""
            rows.append(
                {"env": env, "method": name, "mean": ours.mean(), "median": np.median(ours)}
                | {"wins": int((ours > theirs).sum()), "gain, 95 % interval": interval}
            )
        axes.plot(list(methods), scores, "o-", color="#0072B2", alpha=0.6)
        axes.set(title=f"{env}, {swept.budget:,} steps", ylabel="the winner's return", xlim=(-0.3, 1.3))
    figure.supxlabel("each line is one population, trained both ways", size="medium")
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    main()
