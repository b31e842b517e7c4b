"""An axis as tiles of a few elements each. XLA fuses all of these into the sums that use them."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax


def split_tiles(x: Array, axis: int, size: int) -> tuple[Array, ...]:
    """The first element of each tile of `size` along `axis`, then the second, and so on."""
    return jnp.unstack(x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :]), axis=axis + 1)


def join_tiles(parts: Sequence[Array], axis: int) -> Array:
    """The inverse of `split_tiles`."""
    return lax.collapse(jnp.stack(parts, axis + 1), axis, axis + 2)


def pad_along(x: Array, axis: int, before: int, after: int, value: float = 0) -> Array:
    """A negative width crops, so widths of 1 and -1 move each element one place on."""
    widths = [(before, after, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, x.dtype.type(value), widths)
