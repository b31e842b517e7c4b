"""Where the student has been, by dead reckoning from its own actions. It has no weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from distill.world.rules import position_at, turn

_SIZE = 32  # The trail wraps round, so cells this far apart share a count.


class Trail(NamedTuple):
    x: jax.Array
    y: jax.Array
    direction: jax.Array
    visits: jax.Array
    """uint8 `[_SIZE * _SIZE]`: the actions taken on each cell, up to 255."""


def no_trail() -> Trail:
    return Trail(jnp.int32(0), jnp.int32(0), jnp.int32(0), jnp.zeros(_SIZE**2, jnp.uint8))


def extend(trail: Trail, action: jax.Array, advanced: jax.Array) -> Trail:
    is_here = jnp.arange(_SIZE**2) == _index(trail, 0, 0)
    visits = trail.visits + (is_here & (trail.visits < 255))
    x, y = position_at(trail, advanced)
    return Trail(x, y, turn(trail.direction, action), visits)


def visits_at(trail: Trail, ahead: np.ndarray | int, right: np.ndarray | int) -> jax.Array:
    return trail.visits[_index(trail, ahead, right)]


def _index(trail: Trail, ahead: np.ndarray | int, right: np.ndarray | int) -> jax.Array:
    x, y = position_at(trail, ahead, right)
    return (y & _SIZE - 1) * _SIZE + (x & _SIZE - 1)
