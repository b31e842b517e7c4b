"""Runs one function for one seed, or for several under `vmap`, as a single compiled program."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nlrl.experiment.devices import default_device

# On a CPU, LLVM's higher levels take half as long again to compile these, and they run no faster.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1}


def vmap_seeds(function: Callable, seeds: Sequence[dict], shared: dict, **static: Any) -> list:
    """`function(**own, **shared, **static)` for the `own` arguments of each of `seeds`."""
    return _program(function, default_device().platform, **static)(list(seeds), shared)


@functools.cache
def _program(function: Callable, platform: str, **static: Any) -> Callable:
    def apply(seeds: list[dict], shared: dict) -> list:
        def call(own: dict) -> Any:
            return function(**own, **shared, **static)

        if len(seeds) == 1:
            return [call(seeds[0])]
        results = jax.vmap(call)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *seeds))
        return [jax.tree.map(operator.itemgetter(n), results) for n in range(len(seeds))]

    apply.__name__ = function.__name__  # For profiles and compilation logs.
    return jax.jit(apply, compiler_options=_CPU_OPTIONS if platform == "cpu" else None)
