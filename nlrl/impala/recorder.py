"""From the steps that actors take to the batches that the learner takes."""

from collections import deque
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from nlrl.envs.pool import Pool, TimeStep
from nlrl.impala.actor import Choice
from nlrl.impala.loss import Unroll
from nlrl.impala.placement import GAMES, SPLIT, on_each_device
from nlrl.impala.settings import Settings


class Record(NamedTuple):
    """One step of one pool."""

    seen: TimeStep
    choice: Choice
    version: int
    """How many updates the parameters behind the choice had had."""


class Batch(NamedTuple):
    unroll: Unroll
    version: float
    """The mean over its steps."""


class Recorder:
    """Keeps the last K + T steps of each pool: an unroll, and the history of its first step."""

    def __init__(self, settings: Settings, pools: list[Pool], num_frames: int, mesh: Mesh) -> None:
        """Each batch is this host's share of one: its devices' share of `mesh`."""
        self._settings = settings
        # Each device makes its part of every batch from its own games, so none waits for another.
        split = partial(_split_into_unrolls, batch_size=settings.batch_size // mesh.size)
        layout = SPLIT, *[PartitionSpec(None, GAMES)] * 3
        self._split = jax.jit(on_each_device(split, mesh.local_mesh, layout, SPLIT))
        self._window = num_frames + settings.unroll_length
        self._records: list[deque[Record]] = [deque(maxlen=self._window) for _ in pools]

    def add(self, pool_index: int, record: Record) -> None:
        records = self._records[pool_index]
        # The very first frame also stands in for the history that it lacks.
        records.extend([record] * (1 if records else self._window))

    def batches(self) -> list[Batch]:
        """The latest unroll of every game. No frame leaves the device."""
        settings, length = self._settings, self._settings.unroll_length
        pools = [list(records) for records in self._records]

        def table(field: str) -> np.ndarray:
            """`[pools, games, K + T]`."""
            return np.array([[getattr(r.seen, field) for r in p] for p in pools]).swapaxes(1, 2)

        # What follows an action arrives with the next frame.
        rewards = table("reward")[..., -length:]
        ends = (table("game_over") | table("life_lost") & settings.cut_at_lost_life)[..., -length:]
        unrolls = self._split(
            [[record.choice for record in pool] for pool in pools],
            table("first"),
            rewards.clip(-1, 1) if settings.clip_rewards else rewards,
            np.where(ends, 0, settings.discount).astype(np.float32),
        )
        pool_versions = [np.mean([r.version for r in pool[-length - 1 : -1]]) for pool in pools]
        versions = np.repeat(pool_versions, rewards.shape[1]).reshape(len(unrolls), -1)
        return [Batch(u, float(v.mean())) for u, v in zip(unrolls, versions, strict=True)]


def _split_into_unrolls(
    pools: list[list[Choice]], first: Array, rewards: Array, discounts: Array, batch_size: int
) -> list[Unroll]:
    first, rewards, discounts = (jax.lax.collapse(x, 0, 2) for x in (first, rewards, discounts))
    over_time = [jax.tree.map(lambda *steps: jnp.stack(steps, axis=1), *pool) for pool in pools]
    choices = jax.tree.map(lambda *parts: jnp.concatenate(parts), *over_time)
    # The newest choice opens the next unroll. This one takes only its frame, to bootstrap from.
    taken = np.s_[:, -rewards.shape[1] - 1 : -1]
    whole = Unroll(
        choices.frame, first, choices.actions[taken], choices.log_probs[taken], rewards, discounts
    )
    starts = range(0, len(rewards), batch_size)
    return [Unroll(*(field[start : start + batch_size] for field in whole)) for start in starts]
