"""How to compute on each kind of device. No other module asks what the device is."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from nlrl.experiment.devices import default_device

# Pixels of input. On a CPU, this much of a batch keeps a layer's activations in the cache.
_PIECE_PIXELS = 2**18


@dataclass(frozen=True)
class Arithmetic:
    """The fastest way to the same result, up to rounding."""

    dtype: jax.typing.DTypeLike
    """Of the convolutions, the attention and the hidden layer. All else is float32."""
    fused_attention: bool
    """Whether cuDNN's attention, which never stores its scores, is at hand."""
    on_host: bool
    """Whether the device is the CPU, which is fast only on pieces that fit in its cache."""


def choose_arithmetic() -> Arithmetic:
    """The arithmetic for JAX's default device, which `jax.default_device` may have changed."""
    device = default_device()
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    # NVIDIA's cards have bfloat16 units, and cuDNN's attention, from Ampere (8.0) on.
    is_recent_cuda = is_cuda and float(device.compute_capability) >= 8
    return Arithmetic(
        dtype=jnp.bfloat16 if is_recent_cuda else jnp.float32,
        fused_attention=is_recent_cuda,
        on_host=device.platform == "cpu",
    )


def piece_size(batch_shape: tuple[int, ...]) -> int:
    """How many of a batch of frames `[B, ...]` to compute at once. It divides B."""
    count, pixels_each = batch_shape[0], math.prod(batch_shape[1:])
    if not choose_arithmetic().on_host:
        return count
    most = max(1, _PIECE_PIXELS // pixels_each)
    return max(size for size in range(1, most + 1) if count % size == 0)


def in_pieces(function: Callable[..., Array], frames: Array, *others: Array) -> Array:
    """`function` of a batch, which must treat each of its members alone, a piece at a time."""
    size = piece_size(frames.shape)
    if size == len(frames):
        return function(frames, *others)
    pieces = [x.reshape(-1, size, *x.shape[1:]) for x in (frames, *others)]
    return jax.lax.collapse(jax.lax.map(lambda piece: function(*piece), pieces), 0, 2)
