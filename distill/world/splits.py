"""Training, validation and test layouts that have none in common."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from distill.world.levels import Level
from distill.world.tasks import Task

# Of the 256 values of a fingerprint's first byte: 5/8 for training, 1/8 validation, 1/4 test.
_BOUNDS = (160, 192)
MIN_DISTINCT = 20


class Splits(NamedTuple):
    """Seeds, which are also indices into `levels`."""

    levels: list[Level]
    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    held_out: frozenset[bytes]
    """The fingerprints of validation and test. Empty if the task has too few layouts to split."""


def split_layouts(task: Task, count: int, demonstrated: Collection[int] = ()) -> Splits:
    """Shares out seeds 0 to `count` - 1 by what their layouts hold.

    Two seeds can give one layout, so ranges of seeds would overlap. The layouts of the
    `demonstrated` seeds always count as training.
    """
    levels = [Level(seed) for seed in range(count)]
    prints = [task.snapshot(level).fingerprint for level in levels]
    known = {task.snapshot(Level(seed)).fingerprint for seed in demonstrated}
    shares = np.digitize([0 if mark in known else mark[0] for mark in prints], _BOUNDS)
    if len(set(prints)) < MIN_DISTINCT or len(set(shares)) < 3:
        shares, held_out = np.digitize(np.arange(count) * 256 // count, _BOUNDS), frozenset[bytes]()
    else:
        held_out = frozenset(mark for mark, share in zip(prints, shares, strict=True) if share)
    training, validation, test = (np.flatnonzero(shares == n).astype(np.int32) for n in range(3))
    return Splits(levels, training, validation, test, held_out)
