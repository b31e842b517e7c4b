import chex
import flax.linen as nn
import jax
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nlrl.networks.convolution import convolve_frames, max_pool

sides = st.integers(1, 9)


def value_and_gradients(function, *inputs):
    def both(*inputs):
        output, pull_back = jax.vjp(function, *inputs)
        weights = np.random.default_rng(1).normal(size=output.shape).astype(np.float32)
        return output, pull_back(weights)

    return jax.jit(both)(*inputs)


@settings(max_examples=12)
@given(sides, sides)
def test_max_pool_equals_flax_even_among_equal_inputs(height, width):
    x = np.random.default_rng(0).integers(-2, 1, (2, height, width, 3)).astype(np.float32)
    expected = value_and_gradients(lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"), x)
    chex.assert_trees_all_close(value_and_gradients(max_pool, x), expected, atol=1e-6)


@settings(max_examples=8)
@given(sides, sides, st.integers(1, 3), st.integers(1, 4))
@example(3, 8, 1, 2)
@example(3, 6, 2, 4)
@example(3, 8, 3, 3)
def test_folded_convolution_equals_the_native_3d_one(height, width, channels, depth):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(2, 3 * depth, height, width, channels)).astype(np.float32)
    kernel = generator.normal(size=(depth, 3, 3, channels, 5)).astype(np.float32)

    def folded(x, kernel):
        return convolve_frames(x.reshape(2, 3, depth, height, width, channels), kernel)

    def native(x, kernel):
        layout = ("NTHWC", "THWIO", "NTHWC")
        return jax.lax.conv_general_dilated(x, kernel, (depth, 1, 1), "SAME", None, None, layout)

    expected = value_and_gradients(native, x, kernel)
    chex.assert_trees_all_close(value_and_gradients(folded, x, kernel), expected, atol=1e-4)
