"""Train your own NNX network with your own optax optimiser: python examples/nnx_network.py"""

import jax
import optax
from flax import nnx

import jaxpg


class ActorCritic(nnx.Module):
    """From a batch of observations to `(logits, value)`."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.actor = nnx.Sequential(nnx.Linear(4, 32, rngs=rngs), nnx.tanh, nnx.Linear(32, 2, rngs=rngs))
        self.critic = nnx.Sequential(nnx.Linear(4, 32, rngs=rngs), nnx.tanh, nnx.Linear(32, 1, rngs=rngs))

    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.actor(obs), self.critic(obs)


config = jaxpg.Config(env="CartPole-v1", total_steps=60_000)
# The class, not an instance, so that each seed draws its own weights. This optimiser keeps its own rate.
trainer = jaxpg.make_trainer(config, network=ActorCritic, optimizer=optax.rmsprop(2e-3))
state = trainer.init(jax.random.key(0))
state, metrics = trainer.train(state, config.budget // config.batch_size)
print(f"mean return at the end: {metrics.return_sum[-5:].sum() / metrics.episodes[-5:].sum():.0f}")
