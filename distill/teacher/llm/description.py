"""The agent's map in words, and the check of a quotation from it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Set

from distill.demos.maps import NORTH, Map, Point, Pose, neighbours
from distill.envs import cells
from distill.envs.legend import HEADING_NAMES, cell_name
from distill.settings import PromptSettings

BORDER = "border points"

_POINT = r"\(\s*(-?\d{1,6})\s*,\s*(-?\d{1,6})\s*\)"
_SPAN = re.compile(rf"{_POINT}(?:\s*-\s*{_POINT})?")


class MapText:
    """The map as a model is told it, under the switches in `settings`.

    Methods take and give the agent's own points; `groups` and all text have the model's.
    """

    def __init__(self, known: Map, settings: PromptSettings) -> None:
        self._origin = Pose() if settings.relative_positions else known.pose
        self._compress = settings.compress
        self.shown: Set[Point] = known.cells.keys() if settings.overlay else known.in_view
        groups: dict[str, set[Point]] = defaultdict(set)
        for point in sorted(self.shown, key=lambda p: (cells.kind_of(known.cells[p]), p)):
            groups[cell_name(known.cells[point], known.own)].add(self._told(point))
        if settings.border_points:
            edge = (p for p in self.shown if any(n not in self.shown for n in neighbours(p)))
            groups[BORDER] = {self._told(p) for p in edge if known.kind(p) in cells.OPEN}
        self.groups = dict(groups)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {self._list(points)}" for name, points in self.groups.items())

    def point(self, x: int, y: int) -> Point:
        """The point that the model means."""
        return self._origin.point_at(ahead=-y, right=x)

    def spell(self, point: Point) -> str:
        return _spell(self._told(point))

    def heading(self, pose: Pose) -> str:
        return HEADING_NAMES[(pose.heading - self._origin.heading + NORTH) % 4]

    def bears_out(self, citation: str, point: Point) -> bool:
        """Whether `citation` names a line of the map, and a true part of it that covers `point`."""
        name, _, listed = citation.lower().partition(":")
        group, told = self.groups.get(name.strip(" \"'`"), set()), self._told(point)
        for match in _SPAN.finditer(listed):
            x0, y0 = map(int, match.group(1, 2))
            x1, y1 = map(int, match.group(3, 4)) if match[3] else (x0, y0)
            covers = x0 <= told[0] <= x1 and y0 <= told[1] <= y1
            if covers and all(each in group for each in _between((x0, y0), (x1, y1))):
                return True
        return False

    def _told(self, point: Point) -> Point:
        dx, dy = point[0] - self._origin.x, point[1] - self._origin.y
        ahead_x, ahead_y = cells.AHEAD[self._origin.heading]
        return dy * ahead_x - dx * ahead_y, -(dx * ahead_x + dy * ahead_y)

    def _list(self, points: set[Point]) -> str:
        spans = rectangles(points) if self._compress else ((p, p) for p in sorted(points))
        return " ".join("-".join(map(_spell, dict.fromkeys(span))) for span in spans) or "none"


def rectangles(points: set[Point]) -> Iterator[tuple[Point, Point]]:
    """The corners of rectangles that hold each of `points` once, and no other point."""
    left = set(points)
    for corner in sorted(points):
        if corner in left:
            far = _far_corner(left, corner)
            left.difference_update(_between(corner, far))
            yield corner, far


def _far_corner(points: set[Point], corner: Point) -> Point:
    """That of the largest rectangle in `points` that starts at `corner`."""
    (x, top), areas, height = corner, {}, len(points)
    while (x, top) in points:
        height = next(n for n in itertools.count(1) if n == height or (x, top + n) not in points)
        areas[x, top + height - 1] = (x - corner[0] + 1) * height
        x += 1
    return max(areas, key=areas.__getitem__)


def _between(near: Point, far: Point) -> Iterator[Point]:
    return ((x, y) for x in range(near[0], far[0] + 1) for y in range(near[1], far[1] + 1))


def _spell(point: Point) -> str:
    return f"({point[0]},{point[1]})"
