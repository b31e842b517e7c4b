"""A picture of what the agent knows. It is drawn from the map, so it can give nothing away."""

from typing import NamedTuple, Self

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj
from minigrid.utils.rendering import fill_coords, point_in_circle

from distill.teacher.memory import Map, Point, Pose
from distill.world import cells

TILE_PIXELS = 24
UNSEEN_COLOUR = (236, 236, 236)
WAYPOINT_COLOUR = (255, 0, 0)


class Scene(NamedTuple):
    """A map at one moment."""

    cells: dict[Point, int]
    in_view: frozenset[Point]
    pose: Pose
    waypoint: Point | None = None

    @classmethod
    def of(cls, known: Map, waypoint: Point | None = None) -> Self:
        return cls(dict(known.cells), known.in_view, known.pose, waypoint)


def draw(scene: Scene, frame: Scene | None = None) -> np.ndarray:
    """uint8 `[H, W, 3]`, north up, large enough for the cells of `frame` and a margin of one."""
    points = np.array(list((frame or scene).cells))
    (left, top), (right, bottom) = points.min(axis=0) - 1, points.max(axis=0) + 1
    rows = [[_tile(scene, (x, y)) for x in range(left, right + 1)] for y in range(top, bottom + 1)]
    return np.vstack([np.hstack(row) for row in rows])


def _tile(scene: Scene, point: Point) -> np.ndarray:
    tile = np.full((TILE_PIXELS, TILE_PIXELS, 3), UNSEEN_COLOUR, np.uint8)
    if point in scene.cells:
        thing = WorldObj.decode(*cells.to_image(np.array(scene.cells[point])).tolist())
        heading = scene.pose.heading if point == scene.pose.point else None
        tile[:] = Grid.render_tile(thing, heading, point in scene.in_view, TILE_PIXELS)
    if point == scene.waypoint:
        outer, inner = point_in_circle(0.5, 0.5, 0.5), point_in_circle(0.5, 0.5, 0.38)
        fill_coords(tile, lambda x, y: outer(x, y) and not inner(x, y), WAYPOINT_COLOUR)
    return tile
