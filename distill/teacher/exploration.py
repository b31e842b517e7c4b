"""Where the scripted teacher looks next: the pose that shows most for the steps that it costs."""

from collections.abc import Iterable, Mapping

from distill.teacher.memory import Map, Point, Pose, neighbours
from distill.teacher.questions import Waypoint
from distill.world import cells

DEPTH = 3
"""Unseen cells count up to this far past the border. Those further off may be behind a wall."""
PATIENCE = 2
"""Added to the cost of each walk, so that a glimpse next door does not beat a good view."""
STRIDE = 3
"""How much further than the best pose a waypoint may lie, while the way on shows more."""


def look_further(known: Map, costs: Mapping[Pose, int], border: Iterable[Point]) -> Waypoint | None:
    """A waypoint that reveals cells beyond `border`. `costs` lists poses nearest first."""
    wanted = _unseen_past(known, border)
    best, best_rate = None, 0.0
    for pose, cost in costs.items():
        if len(wanted) / (cost + PATIENCE) <= best_rate:
            break
        rate = len(wanted.intersection(known.unseen_from(pose))) / (cost + PATIENCE)
        if rate > best_rate:
            best, best_rate = pose, rate
    if best is None:
        return None
    if best.point == known.pose.point:
        return Waypoint(best.front, face=True, only_look=True)
    return Waypoint(_stride_on(known, best, wanted).point)


def _unseen_past(known: Map, border: Iterable[Point]) -> set[Point]:
    wanted: set[Point] = set()
    layer = set(border)
    for _ in range(DEPTH):
        layer = {near for point in layer for near in neighbours(point) if near not in known.cells}
        wanted |= layer
    return wanted


def _stride_on(known: Map, pose: Pose, wanted: set[Point]) -> Pose:
    for _ in range(STRIDE):
        wanted = wanted.difference(known.unseen_from(pose))
        further = pose.after(cells.FORWARD)
        if known.kind(pose.front) not in cells.OPEN or wanted.isdisjoint(
            known.unseen_from(further)
        ):
            break
        pose = further
    return pose
