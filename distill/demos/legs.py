"""Cuts a demonstration into legs: walks that each end at a waypoint or an interaction."""

from typing import NamedTuple

import numpy as np

from distill.teacher.demonstration import Demonstration
from distill.teacher.memory import Map, Point, Pose, neighbours
from distill.teacher.paths import cell_distances
from distill.world import cells
from nlrl.experiment.errors import UserError


class Leg(NamedTuple):
    open_points: set[Point]
    """Where the player knew that it could walk, by the end of the leg."""
    ends: list[Pose]
    """The poses at which a variant may end the leg."""
    then: tuple[int, ...] = ()
    """The action that follows, if the leg leads up to one."""


def cut_into_legs(shown: Demonstration, views: np.ndarray) -> list[Leg]:
    """`views` are those of the replayed episode. Coordinates are relative to its start."""
    known, legs = Map(views[0]), []
    start, stops = known.pose, {stop.step for stop in shown.waypoints}
    for step, action in enumerate(shown.actions):
        is_last = step == len(shown.actions) - 1
        # A last move leads onto the goal or up to a thing, so it counts as an interaction.
        is_interaction = action > cells.FORWARD or is_last
        if is_interaction:
            ends = [known.pose] if action < cells.FORWARD else _sides(known, start)
            legs.append(Leg(known.open_points(), ends, (action,)))
        elif step in stops and known.pose != start:
            legs.append(Leg(known.open_points(), _nudged(known)))
        if is_interaction or step in stops:
            start = known.pose
        known.update(action, views[step + 1])
    return legs


def check_waypoints(shown: Demonstration, views: np.ndarray) -> None:
    """Legs are cut at each waypoint's `step`, so a `point` that disagrees would be ignored."""
    known, is_interrupted = Map(views[0]), False
    for step, action in enumerate(shown.actions):
        is_blocked = known.kind(known.pose.front) not in cells.ENTERABLE
        for stop in (stop for stop in shown.waypoints if stop.step == step):
            reached = known.pose.front if stop.face else known.pose.point
            if stop.point != reached and (shown.inferred_by or not (is_interrupted or is_blocked)):
                raise UserError(
                    f"The episode with seed {shown.seed} has a waypoint at {stop.point} at step "
                    f"{step}, when its actions have led to {reached}. Correct it, or delete the "
                    "episode's waypoints to have them inferred."
                )
        kinds_known = set(known.cells.values())
        known.update(action, views[step + 1])
        is_interrupted = not kinds_known.issuperset(known.cells.values())


def _nudged(known: Map) -> list[Pose]:
    """An exploration waypoint and its open neighbours. The heading stays, so the view is alike."""
    beside = [point for point in neighbours(known.pose.point) if known.kind(point) in cells.OPEN]
    return [known.pose, *(Pose(*point, known.pose.heading) for point in beside)]


def _sides(known: Map, start: Pose) -> list[Pose]:
    """The poses that face the same cell as the player, and are no further from `start`."""
    distances = cell_distances(known.open_points(), start.point)
    around = neighbours(known.pose.front)
    poses = [Pose(*point, (side + 2) % 4) for side, point in enumerate(around)]
    furthest = distances.get(known.pose.point, 0)
    return [pose for pose in poses if distances.get(pose.point, np.inf) <= furthest]
