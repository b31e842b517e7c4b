"""Augmentation beyond the paper: an episode in a mirror, and in other colours."""

import itertools
from collections.abc import Sequence

import numpy as np

from distill.teacher.demonstration import Demonstration
from distill.world import cells
from distill.world.levels import Level, mirror_actions
from distill.world.replay import Replayer
from distill.world.tasks import Task


def candidate_levels(
    task: Task, seed: int, mirror: bool, palettes: int, rng: np.random.Generator
) -> list[Level]:
    """The plain level first, then its different mirror images and recolourings."""
    shuffles = [tuple(rng.permutation(cells.COLOURS).tolist()) for _ in range(palettes)]
    distinct: dict[bytes, Level] = {}
    for palette in [cells.COLOURS, *shuffles]:
        for mirrored in (False, True)[: 1 + mirror]:
            level = Level(seed, mirrored, palette)
            distinct.setdefault(task.snapshot(level).fingerprint, level)
    return list(distinct.values())


def keep_valid(replayer: Replayer, shown: Demonstration, levels: Sequence[Level]) -> list[Level]:
    """Those of `levels` on which the demonstration plays out as it did."""
    episodes = replayer.play([(level, actions_on(level, bytes(shown.actions))) for level in levels])
    is_valid = (episode.is_won and episode.earns(shown.episode_return) for episode in episodes)
    return list(itertools.compress(levels, is_valid))


def actions_on(level: Level, actions: bytes) -> np.ndarray:
    """`actions`, which were made for the plain level, as they go on `level`."""
    plain = np.frombuffer(actions, np.uint8)
    return mirror_actions(plain) if level.mirrored else plain
