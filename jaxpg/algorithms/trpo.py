"""Trust region policy optimisation (Schulman et al., 2015).

Maximise the mean of ρÂ while the mean KL(π_old ‖ π) stays within `max_kl`: take the natural gradient F⁻¹g
by conjugate gradients, scale it to that bound, and shrink it until it really keeps the bound and gains.
The critic is then fitted by minibatch SGD.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxpg.algorithms.actor_critic import Algorithm
from jaxpg.algorithms.iteration import Iteration
from jaxpg.experience.records import Batch, Samples
from jaxpg.math.distributions import Distribution
from jaxpg.math.losses import surrogate_loss, value_loss
from jaxpg.math.trust_region import natural_step
from jaxpg.types import Params, State


class TRPO(Algorithm):
    """Trust region policy optimisation: a natural-gradient step within `max_kl`, and SGD for the critic."""

    default_settings = {
        "num_envs": 32,
        "rollout_length": 64,
        "learning_rate": 1e-3,
        "epochs": 4,
        "minibatches": 8,
        "estimator": "gae",
        "gae_lambda": 0.95,
        "n_steps": 5,
        "normalize_advantage": True,
        "discount_weight": False,
        "max_grad_norm": 0.5,
        "max_kl": 0.01,
        "cg_iterations": 10,
        "cg_damping": 0.1,
    }
    true_float32 = True  # rounding would make the Fisher matrix asymmetric, and blur the KL against its bound

    def improve(
        self, key: Array, params: Params, state: State, batch: Batch, now: Iteration
    ) -> tuple[Params, State, dict[str, Array]]:
        hyper, model = now.hyper, LocalModel(params, batch, now)
        old_loss, gradient = model.loss_and_gradient()

        def damped_product(vector: Array) -> Array:
            return model.fisher_product(vector) + hyper.cg_damping * vector

        step = natural_step(damped_product, -gradient, hyper.max_kl, self.settings["cg_iterations"])

        def acceptable(fraction: Array) -> Array:
            trial = model.measure(model.old + fraction * step)
            return (trial["approx_kl"] <= hyper.max_kl) & (trial["policy_loss"] < old_loss)

        fraction = now.line_search(acceptable)
        flat = jnp.where(fraction > 0, model.old + fraction * step, model.old)

        def critic_loss(params: Params, samples: Samples) -> tuple[Array, dict[str, Array]]:
            value = now.outputs(params, samples, all_heads=False).value
            error = value_loss(value, samples.target, stop_gradients=False)
            return error, {"value_loss": error}

        # The critic's steps may not touch what the policy reads, or they would leave the trust region.
        params, state, fitted = now.descend(
            key, critic_loss, model.unravel(flat), state, batch, keep_policy=True
        )
        of_both = {
            "loss": fitted["loss"] + old_loss,
            "grad_norm": jnp.hypot(fitted["grad_norm"], jnp.linalg.norm(gradient)),
        }
        return params, state, fitted | model.measure(flat) | of_both | {"step_fraction": fraction}

    def gradient(self, params: Params, batch: Batch, now: Iteration) -> Params:
        """The gradient of the surrogate loss."""
        model = LocalModel(params, batch, now)
        return model.unravel(model.loss_and_gradient()[1])


class LocalModel:
    """The surrogate and the KL around `params`, as means over the batch and functions of flat parameters."""

    def __init__(self, params: Params, batch: Batch, now: Iteration) -> None:
        self.old, self.unravel = ravel_pytree(params)
        self._now, self._mean = now, now.batch_mean(batch)

    def measure(self, flat: Array) -> dict[str, Array]:
        """The surrogate loss, the entropy and the exact KL from the old policy."""

        def terms(samples: Samples) -> dict[str, Array]:
            entropy = samples.total(self._policy(flat, samples).entropy())
            return {
                "policy_loss": self._loss(flat, samples),
                "approx_kl": self._kl(flat, samples),
                "entropy": entropy,
            }

        return self._mean(terms)

    def loss_and_gradient(self) -> tuple[Array, Array]:
        return self._mean(lambda samples: jax.value_and_grad(self._loss)(self.old, samples))

    def fisher_product(self, vector: Array) -> Array:
        """F v, where F is the Hessian of the KL at the old parameters."""
        return self._mean(
            lambda s: jax.jvp(lambda flat: jax.grad(self._kl)(flat, s), (self.old,), (vector,))[1]
        )

    def _policy(self, flat: Array, samples: Samples) -> Distribution:
        return self._now.outputs(self.unravel(flat), samples, all_heads=False).policy

    def _loss(self, flat: Array, samples: Samples) -> Array:
        log_prob = self._policy(flat, samples).log_prob(samples.action)
        return samples.total(
            surrogate_loss(log_prob, samples.log_prob, samples.advantage, stop_gradients=False)
        )

    def _kl(self, flat: Array, samples: Samples) -> Array:
        return samples.total(self._policy(self.old, samples).kl(self._policy(flat, samples)))  # type: ignore[arg-type]
