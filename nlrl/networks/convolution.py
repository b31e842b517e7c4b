"""Convolution and pooling over `[..., H, W, C]`, with time folded into channels and batch."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlrl.networks.arithmetic import choose_arithmetic


def convolve(x: Array, kernel: Array) -> Array:
    """A `SAME` 3×3 convolution. With time among the leading axes, it is a 1×3×3 one."""
    images = x.reshape(-1, *x.shape[-3:])
    convolution = _convolve_on_cpu if choose_arithmetic().on_host else _convolve
    return convolution(images, kernel.astype(x.dtype)).reshape(*x.shape[:-1], -1)


def convolve_frames(x: Array, kernel: Array) -> Array:
    """One position in time of a K×3×3 convolution: `[..., K, H, W, C]` to `[..., H, W, C']`.

    That is a 3×3 convolution over the K frames laid side by side as channels.
    """
    side_by_side = lax.collapse(jnp.moveaxis(x, -4, -2), x.ndim - 2, x.ndim)
    return convolve(side_by_side, lax.collapse(jnp.moveaxis(kernel, 0, 2), 2, 4))


def max_pool(x: Array) -> Array:
    """A `SAME` 3×3 maximum with stride 2.

    It equals `nn.max_pool`, down to which of several equal inputs gets the gradient. But that
    gradient is elementwise, where XLA's own scatters and takes longer than the convolutions.
    """
    return _max_pool_along(_max_pool_along(x, x.ndim - 2), x.ndim - 3)


def _max_pool_along(x: Array, axis: int) -> Array:
    # Window i is even[i], odd[i] and even[i + 1].
    widths = [(size % 2, 2) if i == axis else (0, 0) for i, size in enumerate(x.shape)]
    padded = jnp.pad(x, widths, constant_values=-jnp.inf)
    pairs = padded.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    even, odd = (lax.index_in_dim(pairs, i, axis + 1, keepdims=False) for i in (0, 1))
    part = partial(lax.slice_in_dim, axis=axis)
    return _first_max(_first_max(part(even, 0, -1), part(odd, 0, -1)), part(even, 1, None))


def _first_max(a: Array, b: Array) -> Array:
    return jnp.where(b > a, b, a)


def _convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout, padding = ("NHWC", "HWIO", "NHWC"), [(1, 1), (1, 1)]
    return lax.conv_general_dilated(x, kernel, (1, stride), padding, dimension_numbers=layout)


# XLA's CPU backend has a fast convolution for the layout above alone. JAX's own gradients use
# other layouts, which XLA converts outside a loop but runs naively inside one.
@jax.custom_vjp
def _convolve_on_cpu(x: Array, kernel: Array) -> Array:
    # With as few channels as frames have, fetching a pixel's inputs costs more than its sums. So
    # shifted copies of the kernel make `span` pixels of a row at once.
    span = math.gcd(x.shape[2], 4) if x.shape[3] <= 8 else 1
    shifted = [jnp.pad(kernel, [(0, 0), (i, span - 1 - i), (0, 0), (0, 0)]) for i in range(span)]
    return _convolve(x, jnp.concatenate(shifted, axis=3), span).reshape(*x.shape[:3], -1)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _convolve_on_cpu(x, kernel), (x, kernel)


def _backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    x_grad = _convolve_on_cpu(grad, kernel[::-1, ::-1].swapaxes(2, 3))
    # Sliding `grad` over `x`, with the batch in place of the channels, visits the nine taps.
    taps = _convolve(x.transpose(3, 1, 2, 0), grad.transpose(1, 2, 0, 3))
    return x_grad, taps.transpose(1, 2, 0, 3)


_convolve_on_cpu.defvjp(_forward, _backward)
