"""A 3×3 convolution by Winograd's minimal filtering, F(3×3, 3×3), as in Lavin and Gray 2016.

Each 3×3 tile of the output takes 25 products of channels, where a direct convolution takes 81. They
are plain matrix products, in the gradients too, and those XLA runs near a CPU's limit.

Pixels are `[H, W, B × C]` here. With the batch and the channels as one innermost axis, every sum
over a tile is a sum of long, contiguous vectors.
"""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

TILE = 3

# Toom-Cook's matrices for the points 0, 1, -1, 2 and infinity. Along one axis, the three outputs
# of five inputs d and a kernel g are  _OUTPUT @ ((_KERNEL @ g) * (_INPUT @ d)).
_POINTS = np.array([0, 1, -1, 2])
_KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True) / [[2], [-2], [-6], [6]], [0, 0, 1]])
_OUTPUT = np.vstack([np.vander(_POINTS, 3, increasing=True), [0, 0, 1]]).T
_INPUT = np.array(
    [[2, -1, -2, 1, 0], [0, -2, -1, 1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]]
)


def winograd_convolve(pixels: Array, kernel: Array) -> Array:
    """`[H, W, B × C]` and `[3, 3, C, D]` to `[H, W, B × D]`, with `SAME` padding."""
    height, width, _ = pixels.shape
    whole_tiles = jnp.pad(pixels, [(0, -height % TILE), (0, -width % TILE), (0, 0)])
    both_axes = np.kron(_KERNEL, _KERNEL).astype(kernel.dtype)
    weights = jnp.tensordot(both_axes, lax.collapse(kernel.swapaxes(0, 1), 0, 2), axes=1)
    return _convolve(whole_tiles, weights)[:height, :width]


# JAX's own gradient would pad each slice of a tile back to full size, and add them all up.
@jax.custom_vjp
def _convolve(pixels: Array, weights: Array) -> Array:
    return _forward(pixels, weights)[0]


def _forward(pixels: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    # Each transform of an axis puts its five terms in front: `[5, 5, H / 3, W / 3, B × C]`.
    terms = _transform_input(_transform_input(pixels, axis=0), axis=2)
    products = _multiply(terms, weights)
    return _transform_output(_transform_output(products, axis=2), axis=0), (terms, weights)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    terms, weights = saved
    grad = _output_gradient(_output_gradient(grad, axis=0), axis=2)
    count, inputs, outputs = weights.shape
    weights_grad = terms.reshape(count, -1, inputs).mT @ grad.reshape(count, -1, outputs)
    terms_grad = _multiply(grad, weights.mT)
    return _input_gradient(_input_gradient(terms_grad, axis=2), axis=0), weights_grad


_convolve.defvjp(_forward, _backward)


def _multiply(terms: Array, weights: Array) -> Array:
    count, channels, _ = weights.shape
    return (terms.reshape(count, -1, channels) @ weights).reshape(*terms.shape[:-1], -1)


def _transform_input(x: Array, axis: int) -> Array:
    """A tile's five inputs are its own three, and the nearest of the tile on each side."""
    own = split_tiles(x, axis, TILE)
    return jnp.stack(
        _mix(_INPUT, [pad_along(own[-1], axis, 1, -1), *own, pad_along(own[0], axis, -1, 1)])
    )


def _input_gradient(terms: Array, axis: int) -> Array:
    before, first, middle, last, after = _mix(_INPUT.T, list(terms))
    own = [first + pad_along(after, axis, 1, -1), middle, last + pad_along(before, axis, -1, 1)]
    return join_tiles(own, axis)


def _transform_output(terms: Array, axis: int) -> Array:
    return join_tiles(_mix(_OUTPUT, list(terms)), axis)


def _output_gradient(x: Array, axis: int) -> Array:
    return jnp.stack(_mix(_OUTPUT.T, split_tiles(x, axis, TILE)))


def _mix(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Array]:
    """`matrix @ arrays`, written out so that its zeros and ones cost nothing."""

    def weigh(row: list[int]) -> list[Array]:
        return [
            x if w == 1 else lax.mul(x, x.dtype.type(w))
            for w, x in zip(row, arrays, strict=True)
            if w
        ]

    return [reduce(lax.add, weigh(row)) for row in matrix.tolist()]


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
