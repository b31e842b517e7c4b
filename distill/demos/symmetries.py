"""Augmentation beyond the paper: an episode in a mirror, and in other colours."""

from collections.abc import Sequence

import numpy as np

from distill.teacher.demonstration import Demonstration
from distill.world import cells
from distill.world.levels import Level, mirror_actions
from distill.world.replay import replay_all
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


def keep_valid(
    task: Task, demonstrations: Sequence[Demonstration], candidates: Sequence[Sequence[Level]]
) -> list[list[Level]]:
    """For each demonstration, those of its candidate levels on which it plays out as it did."""
    pairs = [(index, level) for index, levels in enumerate(candidates) for level in levels]
    actions = [actions_on(level, bytes(demonstrations[index].actions)) for index, level in pairs]
    episodes = replay_all(task, [level for _, level in pairs], actions)
    valid: list[list[Level]] = [[] for _ in demonstrations]
    for (index, level), episode in zip(pairs, episodes, strict=True):
        if episode.earns(demonstrations[index].episode_return, margin=1e-3):
            valid[index].append(level)
    return valid


def actions_on(level: Level, actions: bytes) -> np.ndarray:
    """`actions`, which were made for the plain level, as they go on `level`."""
    plain = np.frombuffer(actions, np.uint8)
    return mirror_actions(plain) if level.mirrored else plain
