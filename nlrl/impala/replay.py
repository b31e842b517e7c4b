"""The latest batches, kept on the device to be learned from again.

V-trace corrects for their age as it does for the policy lag (Espeholt et al. 2018, section 5.2.2).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from nlrl.impala.loss import Unroll


class Replay(NamedTuple):
    """A ring of N unrolls for each of a batch's B rows, so each device keeps those of its own."""

    unrolls: Unroll
    """All `[B, N, ...]`."""
    added: Array
    """int32 `[B]`: how many each row has been given."""


def empty_replay(batch: Unroll, capacity: int) -> Replay:
    """For `capacity` batches with the shapes and types of `batch`."""
    rings = (jnp.zeros((x.shape[0], capacity, *x.shape[1:]), x.dtype) for x in batch)
    return Replay(Unroll(*rings), jnp.zeros(batch.actions.shape[0], jnp.int32))


def add_batch(replay: Replay, batch: Unroll) -> Replay:
    """`batch` takes the place of the oldest."""
    slot = replay.added[0] % replay.unrolls.actions.shape[1]
    unrolls = jax.tree.map(lambda ring, new: ring.at[:, slot].set(new), replay.unrolls, batch)
    return Replay(unrolls, replay.added + 1)


def sample_batches(replay: Replay, key: Array, count: int) -> Unroll:
    """`[count, B, ...]`. Each unroll is drawn evenly, and on its own, from its row's ring."""
    rows, capacity = replay.unrolls.actions.shape[:2]
    slots = jax.random.randint(key, (count, rows), 0, jnp.minimum(replay.added, capacity))
    return jax.tree.map(lambda ring: ring[jnp.arange(rows), slots], replay.unrolls)
