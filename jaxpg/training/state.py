"""The one state of training."""

from typing import NamedTuple

from jax import Array

from jaxpg.experience.collector import Actors
from jaxpg.experience.faults import Fault
from jaxpg.learning.hyper import Hyper
from jaxpg.math.counter import StepCount
from jaxpg.math.moments import Moments
from jaxpg.networks.agent import ObsMoments
from jaxpg.training.pool import Pool
from jaxpg.training.unreported import Unreported
from jaxpg.types import Params, State


class TrainState(NamedTuple):
    """Everything that changes. Saving it is exact resume."""

    params: Params
    """The weights of the policy's network."""
    algorithm: State
    """What `Learner.init` made, as it is now. That of a built-in algorithm is internal."""
    obs_moments: ObsMoments
    """The `Moments` of each normalised observation entry, by name. A lone array is "obs"."""
    return_moments: Moments | None
    """Of the discounted return so far, which sets the scale of rewards."""
    running_return: Array | None
    actors: Actors
    hyper: Hyper
    """This agent's values of `Trainer.hyper`. Replace them to change a setting between iterations."""
    key: Array
    """The root of every random stream. It never changes: keys come from `iteration`."""
    iteration: Array
    """The iterations taken."""
    steps: StepCount
    """The environment steps taken. Outside `jit`, `steps.total()` gives them as an integer."""
    fault: Fault
    """`fault.kind` is 0 until a NaN or a mask without a legal action, at step `fault.step.total()`."""
    pool: Pool | None = None
    """A game's past policies."""
    unreported: Unreported | None = None
    """In a run, what its rows cannot count yet. Without it, metrics count each episode as it ends."""
