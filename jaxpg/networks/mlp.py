"""A normalised dense network, for the critics that an algorithm keeps in its own state."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.networks.layers import Dense, activate


class MLP(nn.Module):
    """From `inputs[..., F]` through layers of `sizes`, each with LayerNorm and ReLU, to `outputs` numbers.

    The normalisation bounds what it makes of inputs that it has never seen, such as untried actions.
    """

    sizes: tuple[int, ...]
    outputs: int
    dtype: jax.typing.DTypeLike = jnp.float32
    cpu_products: bool = False
    true_float32: bool = False

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        hidden = inputs
        with jax.default_matmul_precision("highest" if self.true_float32 else None):
            for size in self.sizes:
                hidden = Dense(size, dtype=self.dtype, cpu_products=self.cpu_products)(hidden)
                hidden = activate("relu", nn.LayerNorm(dtype=self.dtype)(hidden), self.cpu_products)
            return Dense(self.outputs, 0.1, cpu_products=self.cpu_products)(hidden)
