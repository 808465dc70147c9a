"""REINFORCE, A2C, PPO and TRPO: a short file each, over shared estimators and minibatch SGD."""

from collections.abc import Callable

from jaxpg.algorithms import a2c, ppo, reinforce, trpo
from jaxpg.algorithms.base import Algorithm, Setup

ALGORITHMS: dict[str, Callable[[Setup], Algorithm]] = {
    "reinforce": reinforce.build,
    "a2c": a2c.build,
    "ppo": ppo.build,
    "trpo": trpo.build,
}
