"""REINFORCE (Williams, 1992).

A2C's step, with the rewards of whole episodes in place of a critic's estimate. `estimator` chooses the
weight on ∇log π(a_t|s_t):

    trajectory      Σ_k γᵏ r_k, over the whole episode
    reward_to_go    G_t = Σ_{k≥t} γ^{k−t} r_k
    baseline        G_t − V(s_t)

Any of these has the trainer play out every episode that it begins.
"""

from jaxpg.algorithms.a2c import A2C
from jaxpg.networks.base import Head


class REINFORCE(A2C):
    """A2C's step on whole episodes, with their rewards in place of a critic's estimate."""

    default_settings = {
        "num_envs": 16,
        "rollout_length": 32,
        "learning_rate": 3e-3,
        "estimator": "baseline",
        "normalize_advantage": True,
        "discount_weight": False,
        "max_grad_norm": 0.5,
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    }

    def heads(self) -> dict[str, Head]:
        """Only the baseline needs a critic."""
        heads = super().heads()
        return heads if self.settings["estimator"] == "baseline" else {"policy": heads["policy"]}
