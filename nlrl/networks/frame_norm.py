"""Each pixel's running mean and spread, which take the background out of a frame.

A ball is a few pixels of a screen that hardly changes. Standardised, it is most of the input.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

STATISTICS = "frame_statistics"
"""The collection of a network's variables that holds them. No gradient changes it."""

# On the scale of 0 to 1, so that a pixel which has seldom changed cannot swamp the rest.
_LEAST_SPREAD = 0.02


class FrameNorm(nn.Module):
    """Standardises each pixel of frames `[..., H, W]`, which run from 0 to 1."""

    clip: float

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        mean = self.variable(STATISTICS, "mean", jnp.zeros, pixels.shape[-2:]).value
        square = self.variable(STATISTICS, "square", jnp.ones, pixels.shape[-2:]).value
        spread = jnp.sqrt(jnp.maximum(square - mean**2, 0)) + _LEAST_SPREAD
        return jnp.clip((pixels - mean) / spread, -self.clip, self.clip)


def frame_statistics(frames: Array) -> dict[str, Any]:
    """Those of `frames` `[B, L, H, W]`, from 0 to 255, laid out as the collection is."""
    pixels = jnp.asarray(frames, jnp.float32) / 255
    return {"frame_norm": {"mean": pixels.mean((0, 1)), "square": (pixels**2).mean((0, 1))}}
