"""The non-local block: every position attends to every other, across space and time."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nlrl.networks.precision import precision_policy


class NonLocalBlock(nn.Module):
    """Equations 5 to 7 of the paper: `z = W_z softmax(theta(x) phi(x)ᵀ) g(x) + x`.

    Takes `[B, ..., C]` and returns the same shape, computing in the input's floating type.
    W_z starts at zero, so adding a new block to a network changes none of its outputs.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if x.ndim < 3 or not jnp.issubdtype(x.dtype, jnp.floating):
            raise ValueError(
                "NonLocalBlock takes floats of shape [batch, positions..., channels], "
                f"not {x.dtype} of shape {x.shape}."
            )
        channels = x.shape[-1]
        positions = jnp.asarray(x).reshape(len(x), -1, channels)
        theta, phi, g = (
            nn.Dense(channels, dtype=positions.dtype, name=name)(positions)
            for name in ("theta", "phi", "g")
        )
        w_z = nn.Dense(channels, dtype=positions.dtype, kernel_init=nn.initializers.zeros, name="z")
        return (w_z(attend(theta, phi, g)) + positions).reshape(x.shape)


def attend(query: Array, key: Array, value: Array) -> Array:
    """`softmax(query keyᵀ) value`, with no scale, for inputs of shape `[B, positions, C]`."""
    policy = precision_policy()
    channels = query.shape[-1]
    suits_cudnn = query.dtype.itemsize == 2 and channels % 8 == 0 and channels <= 128
    if policy.fused_attention and suits_cudnn:
        query, key, value = query[:, :, None], key[:, :, None], value[:, :, None]  # One head.
        heads = jax.nn.dot_product_attention(query, key, value, scale=1.0, implementation="cudnn")
        return heads[:, :, 0]
    # A few observations at a time, and again for the gradient, so a batch's scores are never held.
    attend_one = jax.checkpoint(lambda inputs: _attend_one(*inputs), prevent_cse=False)
    at_once = None if policy.on_host else 64
    return jax.lax.map(attend_one, (query, key, value), batch_size=at_once)


def _attend_one(query: Array, key: Array, value: Array) -> Array:
    scores = jnp.matmul(query, key.T, preferred_element_type=jnp.float32)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Dividing the result, rather than the weights, spares a pass over the square matrix.
    return (weights @ value / weights.sum(-1, keepdims=True)).astype(value.dtype)
