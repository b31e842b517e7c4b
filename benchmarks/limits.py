"""The machine's limits: the rate of a large matrix product, and that of writing to memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from benchmarks.harness import seconds
from nlrl.networks.precision import precision_policy


def matmul_flops_per_second(dtype: jax.typing.DTypeLike = jnp.float32) -> float:
    """The best of several timings on one device, with a size that suits it."""
    side = 2048 if precision_policy().on_host else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    multiply = jax.jit(jnp.matmul)
    return 2 * side**3 / min(seconds(lambda: multiply(matrix, matrix), 0.1) for _ in range(5))


def bytes_written_per_second() -> float:
    """The best of several timings of filling an array, in place, that no cache can hold."""
    array, fill = jnp.zeros(2**26), jax.jit(jnp.full_like, donate_argnums=0, keep_unused=True)

    def write() -> jax.Array:
        nonlocal array
        return (array := fill(array, 1.0))

    return array.nbytes / min(seconds(write, 0.05) for _ in range(3))


def count_flops(function: Callable[..., Any], *arguments: Any) -> int:
    """Those of the matrix products and convolutions in a call. A multiply-add is two.

    XLA's own count takes the body of a `scan` only once.
    """
    return _count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count(jaxpr: Jaxpr) -> int:
    return sum(2 * _multiply_adds(step) + _count_inside(step) for step in jaxpr.eqns)


def _count_inside(step: JaxprEqn) -> int:
    times = step.params["length"] if step.primitive.name == "scan" else 1
    return times * sum(map(_count, jaxprs_in_params(step.params)))


def _multiply_adds(step: Any) -> int:
    if step.primitive.name not in ("dot_general", "conv_general_dilated"):
        return 0
    weights, outputs = step.invars[1].aval, step.outvars[0].aval
    layout = step.params["dimension_numbers"]
    if step.primitive.name == "dot_general":
        return outputs.size * math.prod(weights.shape[axis] for axis in layout[0][1])
    return outputs.size * weights.size // weights.shape[layout.rhs_spec[0]]
