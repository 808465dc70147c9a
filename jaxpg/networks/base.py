"""The one interface that every network has, and the heads that it puts out."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from jax import Array

from jaxpg.errors import InputError
from jaxpg.math.distributions import Distribution
from jaxpg.types import Carry, Observation, Params

NetworkOutput: TypeAlias = tuple[Any, ...]
"""`(policy, value)`, and then a dictionary of any further heads."""


class Network(NamedTuple):
    """Three pure functions.

    - `init(key, obs)` gives the parameters, from an example `obs[1, 1]`.
    - `initial_carry(batch_size)` gives the memory, batch first; `()` for a feed-forward network.
    - `apply(params, carry, obs[T, B], episode_start[T, B])` gives `(carry, (policy, value))`. It
      resets the carry wherever `episode_start` is set. `policy` is logits `[T, B, A]`, or
      `(mean, log_std)` for continuous actions; with both kinds, `mean` also has the logits.
      `value` is `[T, B]`, or None without a critic. If the algorithm has further heads,
      a third entry holds them: a dictionary of `[T, B, size]`.

    `obs` is float32, normalised and with labels one-hot encoded: an array or a flat dictionary.
    """

    init: Callable[[Array, Observation], Params]
    initial_carry: Callable[[int], Carry]
    apply: Callable[[Params, Carry, Observation, Array], tuple[Carry, NetworkOutput]]


class Arrangement(Protocol):
    """Another way to compute a network, from its parameters as `join` lays them out."""

    def join(self, params: Params) -> Params: ...

    def apply(
        self, params: Params, carry: Carry, obs: Observation, episode_start: Array
    ) -> tuple[Carry, NetworkOutput]: ...


class Head(NamedTuple):
    """A linear layer on top of a torso."""

    size: int = 1
    """How many outputs it has."""
    torso: Literal["actor", "critic"] = "critic"
    """Which one it reads, and so trains. With `shared_torso` they are the same."""
    gain: float = 1.0
    """The scale of its first weights."""
    kept: bool = False
    """Whether a rollout stores its outputs, in `heads` and `next_heads`."""


class Outputs(NamedTuple):
    """The network's outputs. Leading axes are those of its observations."""

    policy: Distribution
    """From the first head, with illegal actions masked."""
    value: Array
    """The head named `value`, without its last axis; zeros where there is none."""
    heads: dict[str, Array]
    """Each head but `policy` and `value`, `[..., size]`. In the first head, an illegal action has −10⁹."""


def actor_critic_heads(policy_size: int, critic: bool = True) -> dict[str, Head]:
    """A small gain starts the policy close to uniform."""
    return {"policy": Head(policy_size, "actor", gain=0.01)} | ({"value": Head()} if critic else {})


def check_heads(heads: Mapping[str, Head], policy_size: int) -> None:
    for name, head in heads.items():
        if not (
            isinstance(head, Head)
            and name.isidentifier()
            and head.torso in ("actor", "critic")
            and head.size > 0
        ):
            raise InputError(
                f"the head {name!r} must be a name with a jaxpg.Head on the actor or the critic, not {head}"
            )
        if name in ("policy", "value") and (head.kept or (name == "value" and head.size != 1)):
            raise InputError(f"the head {name!r} is always stored in its own way; give this one another name")
    first = next(iter(heads.values()), None)
    if first is None or first[:2] != (policy_size, "actor") or "policy" in list(heads)[1:]:
        raise InputError(f"the first head chooses the action, and so must be Head({policy_size}, 'actor')")


def heads_by_torso(heads: Mapping[str, Head], shared: bool) -> dict[str, list[str]]:
    """The torsos that there are, with the names of their heads."""
    torsos: dict[str, list[str]] = {}
    for name, head in heads.items():
        torsos.setdefault("actor" if shared else head.torso, []).append(name)
    return torsos
