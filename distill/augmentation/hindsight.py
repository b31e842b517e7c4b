"""Keeps hindsight out of augmentation.

A shorter walk may skip the look at a cue, and still win, since it copies the player's choice.
Nothing says which thing was the cue. So before each interaction, and before its last action, a
variant must have seen every thing that the player had seen by then.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distill.demos.maps import NORTH, Map
from distill.envs import cells


class Sighting(NamedTuple):
    x: int
    y: int
    deeds: int
    """How many interactions the player had made when it first saw the thing there."""


def find_sightings(actions: Sequence[int], views: np.ndarray) -> list[Sighting]:
    """Those of a player, from its replayed `views` `[T + 1, n, n]`."""
    known = Map(views[0])
    for action, view in zip(actions[:-1], views[1:], strict=False):
        known.update(action, view)
    deeds = np.cumsum([0, *np.greater(actions, cells.FORWARD)]).tolist()
    return [Sighting(*point, deeds[known.first_seen[point]]) for point in sorted(known.things)]


def have_seen(
    sightings: Sequence[Sighting], actions: Sequence[np.ndarray], views: Sequence[np.ndarray]
) -> np.ndarray:
    """Whether each variant made all of `sightings` in time. Its `views` are those it acted on."""
    lengths = np.array([len(taken) for taken in actions])
    starts, taken, seen = (
        np.cumsum(lengths) - lengths,
        np.concatenate(actions),
        np.concatenate(views),
    )

    def so_far(changes: np.ndarray) -> np.ndarray:
        """At each step, the sum of `changes` over the steps before it in the same variant."""
        before = np.cumsum(changes, dtype=np.int32) - changes
        return before - np.repeat(before[starts], lengths)

    size, steps = seen.shape[1], np.arange(len(seen))
    heading = (NORTH + so_far((taken == cells.RIGHT).astype(np.int8) - (taken == cells.LEFT))) & 3
    dx, dy = np.array(cells.AHEAD, np.int8).T[:, heading]
    advances = (taken == cells.FORWARD) & cells.is_any(seen[:, size // 2, -2], cells.ENTERABLE)
    x, y, deeds = so_far(dx * advances), so_far(dy * advances), so_far(taken > cells.FORWARD)
    has_seen_all = np.ones(len(lengths), bool)
    for thing in sightings:
        east, south = thing.x - x, thing.y - y
        row, column = size - 1 - (east * dx + south * dy), south * dx - east * dy + size // 2
        is_in_time = (deeds <= thing.deeds) & (row >= 0) & (row < size)
        looks = steps[is_in_time & (column >= 0) & (column < size)]
        sees = np.zeros(len(seen), bool)
        sees[looks] = seen[looks, column[looks], row[looks]] != cells.UNSEEN
        has_seen_all &= np.logical_or.reduceat(sees, starts)
    return has_seen_all
