"""Two ways to line a frame up with earlier ones: within one observation, or along an unroll.

Consecutive observations share all but one frame. So along an unroll, what a layer computes from
two or four frames can be computed once, and used by every observation that holds those frames.
"""

from typing import Protocol

import jax.numpy as jnp
from jax import Array


class Grouping(Protocol):
    def __call__(self, x: Array, count: int, spacing: int = 1) -> Array:
        """`[B, L, ...]` to `[B, L', count, ...]`: groups that lie `spacing` frames apart."""


def within_observation(x: Array, count: int, spacing: int = 1) -> Array:
    """Groups that do not overlap. Earlier groupings have already left `x` at `spacing`."""
    return x.reshape(len(x), -1, count, *x.shape[2:])


def along_unroll(x: Array, count: int, spacing: int = 1, *, first: Array) -> Array:
    """A group ending at each frame that has enough frames before it.

    `first` is `[B, at least L]`, aligned with the end of `x`, and marks frames that start an
    episode. Such a frame stands in for all that would come before it.
    """
    delayed = [x]
    for _ in range((count - 1) * spacing):
        earlier, later = delayed[-1][:, :-1], delayed[-1][:, 1:]
        starts = first[:, -later.shape[1] :].reshape(later.shape[:2] + (1,) * (x.ndim - 2))
        delayed.append(jnp.where(starts, later, earlier))
    length = delayed[-1].shape[1]
    return jnp.stack([frames[:, -length:] for frames in delayed[::-spacing]], axis=2)
