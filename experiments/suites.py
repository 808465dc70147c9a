"""Does PPO learn in Brax, MuJoCo Playground and Jumanji?

Train each task's preset and compare it with uniformly random legal actions. Where actions are
masked, also count the trained policy's illegal ones. Needs the extras of the chosen suites.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import common
import drawing
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes

import jaxpg
from jaxpg import Environment, Transition

TASKS = {
    "brax": "brax/inverted_pendulum",
    "playground": "playground/CartpoleBalance",
    "jumanji": "jumanji/Game2048-v1",
}
RANDOM_EPISODES = 64


class Referee(Environment):
    """A Jumanji game whose only reward is 1 for each illegal action, or with `legal` each legal one."""

    def __init__(self, game: Environment, legal: bool) -> None:
        self.game, self.legal = game, legal
        self.action_space, self.time_limit = game.action_space, game.time_limit
        self.obs_categories = game.obs_categories

    def reset(self, key: Array, varied: Mapping[str, Array]) -> tuple[Any, Any]:
        return self.game.reset(key, varied)

    def step(self, key: Array, state: Any, action: Array, varied: Mapping[str, Array]) -> Transition:
        return self.game.step(key, state, action, varied)._replace(
            reward=state.action_mask[action] == self.legal
        )


def random_return(env: Environment) -> float:
    """The mean return of uniformly random legal actions, in a `Discrete` or a bounded `Box`."""
    space = env.action_space

    def act_and_step(env_key: Array, action_key: Array, obs: Any, state: Any) -> Transition:
        if isinstance(space, jaxpg.Box):
            low, high = jnp.array([space.low, space.high]).reshape(2, *space.shape)
            action = jax.random.uniform(action_key, space.shape, minval=low, maxval=high)
        else:
            legal = obs.get("action_mask", True) if isinstance(obs, dict) else True
            action = jnp.where(legal, jax.random.uniform(action_key, (space.size,)), -1).argmax()
        return env.step(env_key, state, action, {})

    start_key, play_key = jax.random.split(jax.random.key(0))
    obs, state = jax.jit(jax.vmap(env.reset))(jax.random.split(start_key, RANDOM_EPISODES), {})
    step = jax.jit(jax.vmap(act_and_step))
    returns, playing = np.zeros(RANDOM_EPISODES), np.ones(RANDOM_EPISODES, bool)
    for time in range(env.time_limit):
        keys = jax.random.split(jax.random.fold_in(play_key, time), (2, RANDOM_EPISODES))
        obs, state, reward, terminated, truncated, _ = step(*keys, obs, state)
        returns += np.where(playing, reward, 0)
        playing &= ~np.logical_or(terminated, truncated)
        if not playing.any():
            break
    return float(returns.mean())


def count_actions(env: str, summary: dict[str, Any], legal: bool) -> int:
    """Over the final evaluation's episodes of every member, with sampled actions."""
    referee = Referee(jaxpg.make_env(env), legal)
    folder, members = summary["folder"], range(len(summary["members"]))
    return int(sum(jaxpg.evaluate(folder, member, env=referee, sample=True).sum() for member in members))


def show(axes: Axes, env: str, summary: dict[str, Any]) -> dict[str, Any]:
    """Draw the run's curve over the random policy's return, and give its row of the table."""
    chance = random_return(jaxpg.make_env(env))
    drawing.curve(axes, *common.training_returns(summary), "PPO, training episodes")
    axes.axhline(chance, color="0.4", linestyle="--", linewidth=1, label="random legal actions")
    axes.set(ylabel="return", title=env)
    drawing.steps_axis(axes)
    axes.set_ylim(bottom=0)
    scores = np.array([member["eval_return"] for member in summary["members"]])
    illegal_actions = ""
    if env.startswith("jumanji/"):
        illegal, legal = (count_actions(env, summary, legal) for legal in (False, True))
        illegal_actions = f"{illegal} of {illegal + legal}"
    return {
        "task": env,
        "steps": summary["steps"],
        "random": chance,
        "trained": scores.mean(),
        "lowest seed": scores.min(),
        "highest seed": scores.max(),
        "illegal actions": illegal_actions,
    }


def main() -> None:
    parser = common.parser(__doc__, "suites")
    parser.add_argument("--suites", nargs="+", choices=TASKS, default=list(TASKS), help="which to train")
    parser.add_argument("--seeds", type=common.count(), default=3, help="seeds for each task")
    parser.add_argument("--total-steps", type=common.count(), help="in place of each preset's budget")
    parser.add_argument(
        "--runs", type=Path, default="results/suites", help="run folders, kept for another call"
    )
    args = parser.parse_args()

    study = {
        "envs": [TASKS[suite] for suite in args.suites],
        "variants": {"PPO": {}},
        "num_seeds": args.seeds,
        "total_steps": args.total_steps,
        "devices": 1,
    }
    summaries = common.trained(study, args.runs / f"{args.seeds}x{args.total_steps or 'preset'}")
    figure, grid = drawing.panel_for_each(len(args.suites))
    rows = [show(axes, env, summaries[env, "PPO"]) for env, axes in zip(study["envs"], grid, strict=True)]
    drawing.legend(figure, drawing.CAPTION)
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    main()
