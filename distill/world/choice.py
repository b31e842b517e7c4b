"""Picks the simulator."""

from collections.abc import Sequence

from distill.world.hosted import HostedWorld
from distill.world.interface import World
from distill.world.jitted import JittedWorld
from distill.world.levels import Level
from distill.world.tasks import Task


def make_world(task: Task, levels: Sequence[Level]) -> World:
    """The jitted world if it plays all `levels` exactly as Farama does, or else Farama's own."""
    snapshots = [task.snapshot(level) for level in levels]
    layouts = [snapshot.layout for snapshot in snapshots if snapshot.layout]
    forms = {(layout.ending, layout.start.grid.shape) for layout in layouts}
    if len(layouts) < len(levels) or len(forms) > 1:
        return HostedWorld(task, levels)
    return JittedWorld.of(layouts, [snapshot.mission for snapshot in snapshots])
