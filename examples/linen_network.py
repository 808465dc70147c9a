"""Train your own Linen network with your own optax optimiser: python examples/linen_network.py"""

import flax.linen as nn
import jax
import optax

import jaxpg


class Residual(nn.Module):
    """From a batch of observations to `(logits, value)`."""

    num_actions: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        hidden = nn.Dense(32)(obs)
        hidden = hidden + nn.Dense(32)(nn.relu(nn.LayerNorm()(hidden)))
        logits = nn.Dense(self.num_actions, kernel_init=nn.initializers.zeros)(hidden)
        return logits, nn.Dense(1)(hidden)


def optimizer(learning_rate: jax.Array) -> optax.GradientTransformation:
    """Given as a function of the rate, it follows the config's schedule and can be swept."""
    return optax.adamw(learning_rate, weight_decay=1e-3)


config = jaxpg.Config(env="CartPole-v1", total_steps=60_000, learning_rate=3e-3)
trainer = jaxpg.make_trainer(config, network=Residual(num_actions=2), optimizer=optimizer)
state = trainer.init(jax.random.key(0))
state, metrics = trainer.train(state, config.budget // config.batch_size)
print(f"mean return at the end: {metrics.return_sum[-5:].sum() / metrics.episodes[-5:].sum():.0f}")
