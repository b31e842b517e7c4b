"""Runs one function for one student, or for several at once, as a single compiled program."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nlrl.experiment.devices import default_device

# On a CPU, LLVM's higher levels take half as long again to compile these, and they run no faster.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1}


def for_each(function: Callable, members: Sequence[tuple], *shared: Any, **static: Any) -> list:
    """`function(*member, *shared, **static)` for each of `members`, under `vmap` if several."""
    program = _program(function, default_device().platform, **static)
    return program(list(members), shared)


@functools.cache
def _program(function: Callable, platform: str, **static: Any) -> Callable:
    def apply(members: list[tuple], shared: tuple) -> list:
        def call(member: tuple) -> Any:
            return function(*member, *shared, **static)

        if len(members) == 1:
            return [call(members[0])]
        results = jax.vmap(call)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *members))
        return [jax.tree.map(operator.itemgetter(n), results) for n in range(len(members))]

    apply.__name__ = function.__name__  # For profiles and compilation logs.
    return jax.jit(apply, compiler_options=_CPU_OPTIONS if platform == "cpu" else None)
