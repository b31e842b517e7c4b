"""Runs one jitted function for several students at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


def for_each(function: Callable, members: Sequence[tuple], *shared: Any, **static: Any) -> list:
    """`function(*member, *shared, **static)` for each of `members`, as one program under `vmap`."""
    if len(members) == 1:
        return [function(*members[0], *shared, **static)]
    return _mapped(function, tuple(static.items()), list(members), shared)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _mapped(function: Callable, static: tuple, members: list[tuple], shared: tuple) -> list:
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    results = jax.vmap(lambda member: function(*member, *shared, **dict(static)))(stacked)
    return [jax.tree.map(lambda leaf, n=n: leaf[n], results) for n in range(len(members))]
