"""Do the three forms of the theorem equal autodiff, and what does the finite-n factor cost?"""

import functools
from collections.abc import Sequence

import common
import drawing
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg import exact

HORIZONS = (1, 2, 5, 10, 20, 50, 100)
autodiff = jax.grad(exact.expected_return, argnums=1)


def relative_error(found: Array, true: Array) -> Array:
    return jnp.linalg.norm(found - true) / jnp.linalg.norm(true)


def from_stationary(mdp: exact.MDP, logits: Array) -> exact.MDP:
    return mdp._replace(start=exact.stationary_distribution(mdp, logits))


def form_errors(mdp: exact.MDP, logits: Array) -> tuple[Array, ...]:
    """Of the three forms, and of the third against a gradient that it is often taken for."""
    true, third = autodiff(mdp, logits), exact.stationary_gradient(mdp, logits)
    moving = jax.grad(lambda at: exact.expected_return(from_stationary(mdp, at), at))(logits)
    return (
        relative_error(exact.recursive_gradient(mdp, logits), true),
        relative_error(exact.unrolled_gradient(mdp, logits), true),
        relative_error(third, autodiff(from_stationary(mdp, logits), logits)),
        relative_error(third, moving),
    )


def finite_factor_error(mdp: exact.MDP, logits: Array, horizon: int) -> Array:
    true = autodiff(from_stationary(mdp, logits), logits, horizon)
    return relative_error(exact.stationary_gradient(mdp, logits, horizon), true)


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, "theorem")
    parser.add_argument(
        "--mdps", type=common.count(), default=200, help="random MDPs, each with a random policy"
    )
    parser.add_argument("--states", type=common.count(2), default=10, help="states of each")
    args = parser.parse_args(argv)

    with jax.enable_x64():
        drawn = [exact.random_mdp(seed, args.states) for seed in range(args.mdps)]
        mdps = jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)
        logits = np.random.default_rng(0).standard_normal(mdps.rewards.shape)
        forms = np.array(jax.jit(jax.vmap(form_errors))(mdps, logits))
        finite = np.array(
            [
                jax.jit(jax.vmap(functools.partial(finite_factor_error, horizon=n)))(mdps, logits)
                for n in HORIZONS
            ]
        )

    figure, (left, right) = drawing.panels(1, 2, (8.4, 3.4))
    names = ("recursive", "unrolled", "stationary,\nf held", "stationary,\nf moving")
    for index, errors in enumerate(forms):
        spread = index + np.linspace(-0.25, 0.25, args.mdps)
        left.semilogy(spread, errors, ".", color="C0" if index < 3 else "C1", ms=3, alpha=0.5)
    left.set_xticks(range(len(names)), names)
    left.set(ylabel="relative error against autodiff", title=f"Each form on {args.mdps} random MDPs")
    low, median, high = np.percentile(finite[1:], [5, 50, 95], axis=1)  # at n = 1 it is exact
    drawing.band(right, HORIZONS[1:], median, low, high)
    right.set(xlabel="episode length n", ylabel="relative error", yscale="log")
    right.set_title("The stationary form in n steps")
    figure.supxlabel(
        "left: a dot for each MDP; right: their median, shaded from the 5th to the 95th percentile",
        size="medium",
    )

    names += tuple(f"stationary, n = {n}" for n in HORIZONS)
    rows = [
        {"form": name.replace("\n", " "), "median error": np.median(errors), "largest error": errors.max()}
        for name, errors in zip(names, (*forms, *finite), strict=True)
    ]
    common.report(figure, rows, args.out)


if __name__ == "__main__":
    main()
