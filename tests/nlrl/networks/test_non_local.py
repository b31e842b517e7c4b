import jax
import numpy as np
import pytest

from nlrl import NonLocalBlock
from tests.nlrl.helpers import random_params


def equations_5_to_7(params, x):
    """One observation, in float64, a pair of positions at a time."""

    def embed(name, vector):
        layer = params["params"][name]
        return vector @ layer["kernel"].astype(np.float64) + layer["bias"]

    positions = x.reshape(-1, x.shape[-1]).astype(np.float64)
    z = []
    for x_i in positions:
        f = [np.exp(embed("theta", x_i) @ embed("phi", x_j)) for x_j in positions]
        y_i = sum(f_ij * embed("g", x_j) for f_ij, x_j in zip(f, positions, strict=True)) / sum(f)
        z.append(embed("z", y_i) + x_i)
    return np.reshape(z, x.shape)


@pytest.mark.parametrize("shape", [(2, 7, 5), (3, 3, 4, 8), (2, 2, 3, 3, 32)])
@pytest.mark.parametrize("scale", [1, 4])
def test_equals_the_papers_equations(shape, scale):
    x = scale * np.random.default_rng(0).normal(size=shape).astype(np.float32)
    params = random_params(NonLocalBlock(), x)
    expected = [equations_5_to_7(params, each) for each in x]
    np.testing.assert_allclose(NonLocalBlock().apply(params, x), expected, atol=2e-5 * scale**2)


def test_a_new_block_changes_nothing():
    x = np.random.default_rng(0).normal(size=(2, 3, 3, 4)).astype(np.float32)
    output, _ = NonLocalBlock().init_with_output(jax.random.key(0), x)
    np.testing.assert_array_equal(output, x)


def test_the_scores_of_a_whole_batch_are_never_held():
    x = jax.ShapeDtypeStruct((64, 2, 21, 21, 32), np.float32)
    block = NonLocalBlock()
    params = jax.eval_shape(block.init, jax.random.key(0), x)
    gradient = jax.jit(jax.grad(lambda params, x: block.apply(params, x).sum()))
    memory = gradient.lower(params, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 64 * 882 * 882 * 4 / 2


@pytest.mark.parametrize("x", [np.zeros((2, 4)), np.zeros((2, 3, 4), np.uint8)])
def test_input_without_positions_or_floats_is_refused(x):
    with pytest.raises(ValueError, match=r"floats of shape \[batch, positions..., channels\]"):
        NonLocalBlock().init(jax.random.key(0), x)
