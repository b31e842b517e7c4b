"""The two halves of an IMPALA stage: convolve and pool, then two residual blocks."""

import flax.linen as nn
from jax import Array

from nlrl.networks.convolution import convolve, convolve_frames, max_pool

_KERNEL_INIT = nn.initializers.lecun_normal()


class Downsample(nn.Module):
    """A K×3×3 convolution that merges K frames into one, then a pool that halves its size.

    `[..., K, H, W, C]` to `[..., H / 2, W / 2, channels]`.
    """

    channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", _KERNEL_INIT, (x.shape[-4], 3, 3, x.shape[-1], self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        # A bias commutes with a maximum, and after the pool there is a quarter as much to add to.
        return max_pool(convolve_frames(x, kernel)) + bias.astype(x.dtype)


class Conv(nn.Module):
    """A 3×3 convolution that keeps the shape `[..., H, W, C]`."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels = x.shape[-1]
        kernel = self.param("kernel", _KERNEL_INIT, (3, 3, channels, channels))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        return convolve(x, kernel) + bias.astype(x.dtype)


class Residuals(nn.Module):
    """Two residual blocks: IMPALA's ReLU-conv-ReLU-conv, or else conv-ReLU-conv-ReLU."""

    relu_after_conv: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for block in range(2):
            branch = x
            for layer in range(2):
                conv = Conv(name=f"conv_{block}_{layer}")
                branch = nn.relu(conv(branch)) if self.relu_after_conv else conv(nn.relu(branch))
            x = x + branch
        return x
