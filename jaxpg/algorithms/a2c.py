"""Advantage actor-critic (Mnih et al., 2016).

One gradient step on each rollout, along Â ∇log π(a|s). The advantages come from a critic, so the step
need not wait for episodes to end.
"""

from jax import Array

from jaxpg.algorithms.actor_critic import Algorithm
from jaxpg.algorithms.iteration import Iteration
from jaxpg.experience.records import Samples
from jaxpg.math.losses import approximate_kl, surrogate_loss, value_loss
from jaxpg.networks.base import Outputs


class A2C(Algorithm):
    """Advantage actor-critic: one gradient step on each rollout."""

    default_settings = {
        "num_envs": 16,
        "rollout_length": 16,
        "learning_rate": 2e-3,
        "estimator": "gae",
        "gae_lambda": 0.95,
        "n_steps": 5,
        "normalize_advantage": True,
        "discount_weight": False,
        "max_grad_norm": 0.5,
        "entropy_coef": 0.01,
        "value_coef": 0.5,
    }

    def loss(self, outputs: Outputs, samples: Samples, now: Iteration) -> tuple[Array, dict[str, Array]]:
        """−ρÂ + value_coef · ½ (V − target)² − entropy_coef · entropy. The samples are fresh, so ρ is 1."""
        log_prob = outputs.policy.log_prob(samples.action)
        terms = {
            "policy_loss": surrogate_loss(
                log_prob, samples.log_prob, samples.advantage, stop_gradients=False
            ),
            "entropy": outputs.policy.entropy(),
            "approx_kl": approximate_kl(log_prob - samples.log_prob),
        }
        loss = terms["policy_loss"] - now.hyper.entropy_coef * terms["entropy"]
        if "value" in self.heads():
            terms["value_loss"] = value_loss(outputs.value, samples.target, stop_gradients=False)
            loss = loss + now.hyper.value_coef * terms["value_loss"]
        return loss, terms
