"""How far can an update trust the surrogate, and what happens when nothing holds it close?

First exactly, along the gradient in the three-state MDP. Then on CartPole, where PPO with and
without its clip takes the same many steps on each batch, beside TRPO and a single step (A2C).
"""

from collections.abc import Sequence
from typing import Any

import common
import drawing
import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes

import jaxpg
from jaxpg import exact

SHARED: dict[str, Any] = {
    "env": "CartPole-v1",
    "num_envs": 32,
    "rollout_length": 32,
    "learning_rate": 2e-3,
    "schedule": "constant",
    "normalize_obs": False,
    "normalize_reward": True,
}
UPDATES: dict[str, dict[str, Any]] = {
    "PPO": {"algo": "ppo", "epochs": 10, "minibatches": 4},
    "PPO without the clip": {"algo": "ppo", "epochs": 10, "minibatches": 4, "importance_weight": "per_step"},
    "TRPO": {"algo": "trpo", "minibatches": 4},
    "A2C": {"algo": "a2c"},
}


@jax.jit
@jax.vmap
def along_the_gradient(distance: Array) -> tuple[Array, Array, Array]:
    """The true improvement, the surrogate and the bound, after the logits move by `distance`."""
    mdp, old = exact.three_state_mdp(), common.OLD_LOGITS
    gradient = exact.unrolled_gradient(mdp, old)
    new = old + distance * gradient / (gradient**2).sum() ** 0.5
    return (
        exact.performance_difference(mdp, old, new),
        exact.surrogate(mdp, old, new),
        exact.improvement_bound(mdp, old, new),
    )


def draw_step(axes: Axes, longest: float, title: str) -> None:
    distances = np.linspace(0, longest, 400)
    with jax.enable_x64():
        true, surrogate, bound = jax.device_get(along_the_gradient(distances))
    for name, values, dashes in (
        ("true improvement", true, "-"),
        ("surrogate", surrogate, "--"),
        ("lower bound", bound, ":"),
    ):
        axes.plot(distances, values, dashes, color="black", label=name)
    top = 1.05 * max(true.max(), surrogate.max())
    axes.set_ylim(-0.3 * top, top)
    axes.set(xlabel="length of the step in the logits", ylabel="change in J", title=title)


def train(config: jaxpg.Config, seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each update's KL(old ‖ new) over its own batch, and the batch's mean return: `[seed, iteration]`.

    The logged `approx_kl` would not compare: PPO's is a mean over an update, TRPO's its end.
    """
    trainer = jaxpg.make_trainer(config)

    def iteration(old: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        new, metrics = trainer.step(old)
        _, seen, _ = trainer.collect(old)  # the same keys, so the batch of that step
        before = trainer.policy(old).distribution(seen.obs)
        after = trainer.policy(old._replace(params=new.params)).distribution(seen.obs)
        return new, (before.kl(after).mean(), metrics.episode_return)

    def run(key: Array) -> tuple[Array, Array]:
        return jax.lax.scan(iteration, trainer.init(key), length=config.budget // config.batch_size)[1]

    return jax.device_get(jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), seeds)))


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, "trust_region")
    parser.add_argument("--seeds", type=common.count(), default=8, help="seeds of each kind of update")
    parser.add_argument("--total-steps", type=common.count(4096), default=65_536, help="steps of each seed")
    args = parser.parse_args(argv)

    figure, (far, near, kl_axes, return_axes) = drawing.panels(2, 2, (8.4, 6.2))
    draw_step(far, 8.0, "Three states: a long step")
    draw_step(near, 0.02, "The start of the same step")
    near.locator_params(axis="x", nbins=5)
    rows = []
    for name, settings in UPDATES.items():
        config = jaxpg.Config(**SHARED, **settings, total_steps=args.total_steps)
        kl, returns = train(config, args.seeds)
        steps = config.batch_size * np.arange(1, kl.shape[1] + 1)
        drawing.curve(kl_axes, steps, kl, name, drawing.METHODS.index(name))
        drawing.curve(return_axes, steps, returns, "", drawing.METHODS.index(name))
        late = np.nanmean(returns[:, -(len(steps) // 4) :], axis=1)
        rows.append(
            {"update": name, "mean KL": kl.mean(), "largest KL": kl.max()}
            | {
                "return in the last quarter": float(drawing.interquartile_mean(late)),
                "worst seed": late.min(),
            }
        )
    kl_axes.set(yscale="log", ylim=(1e-5, None))  # a collapsed policy no longer moves at all
    for axes, name in ((kl_axes, "KL of one update (nats)"), (return_axes, "episode return")):
        drawing.steps_axis(axes)
        axes.set(ylabel=name, title=f"CartPole, {args.seeds} seeds")
    drawing.legend(figure, drawing.CAPTION)
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    main()
