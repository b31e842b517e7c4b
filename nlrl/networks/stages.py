"""The layers of a torso: the two halves of an IMPALA stage, and the shallow network's layer."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from nlrl.networks.convolution import add_bias, convolve, convolve_patches, max_pool, on_images


class FrameConv(nn.Module):
    """A convolution that merges K frames into one. Laid side by side, they are its channels."""

    channels: int
    newest_weight: float | None = None
    """If given, the kernel reads the K - 1 changes from frame to frame, and then the newest frame
    times this."""

    def prepare(self, x: Array, size: int) -> tuple[Array, Array, Array]:
        """`x` `[..., K, H, W, C]` as `[..., H, W, K × C]`, a kernel for that, and a bias."""
        shape = x.shape[-4], size, size, x.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        if self.newest_weight is not None:
            # Taking the differences in the kernel is the same, and costs nothing for each pixel.
            changes, newest = kernel[:-1], kernel[-1:] * self.newest_weight
            kernel = jnp.concatenate([-changes, newest]) + jnp.concatenate([0 * newest, changes])
        return (
            lax.collapse(jnp.moveaxis(x, -4, -2), x.ndim - 2),
            lax.collapse(jnp.moveaxis(kernel, 0, 2), 2, 4),
            self.param("bias", nn.initializers.zeros, (self.channels,)),
        )


class Downsample(FrameConv):
    """A K×3×3 convolution, then a pool: `[..., K, H, W, C]` to `[..., H / 2, W / 2, channels]`."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x, kernel, bias = self.prepare(x, size=3)
        # A bias commutes with a maximum, and after the pool there is a quarter as much to add to.
        return on_images(lambda images: add_bias(max_pool(convolve(images, kernel)), bias), x)


class PatchConv(FrameConv):
    """A strided convolution of `to_patches`: `[..., K, h + 1, w + 1, P]` to `[..., h, w, C']`."""

    @nn.compact
    def __call__(self, patches: Array) -> Array:
        patches, kernel, bias = self.prepare(patches, size=2)
        return convolve_patches(patches, kernel) + bias.astype(patches.dtype)


class Conv(nn.Module):
    """A 3×3 convolution that keeps the shape of images, as `on_images` lays them out."""

    channels: int

    @nn.compact
    def __call__(self, images: Array) -> Array:
        shape = 3, 3, self.channels, self.channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return add_bias(convolve(images, kernel), bias)


class Residuals(nn.Module):
    """Two residual blocks: IMPALA's ReLU-conv-ReLU-conv, or else conv-ReLU-conv-ReLU."""

    relu_after_conv: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def blocks(images: Array) -> Array:
            for block in range(2):
                y = images
                for layer in range(2):
                    conv = Conv(x.shape[-1], name=f"conv_{block}_{layer}")
                    y = nn.relu(conv(y)) if self.relu_after_conv else conv(nn.relu(y))
                images = images + y
            return images

        return on_images(blocks, x)
