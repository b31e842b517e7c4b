"""The two questions that the agent asks, and what a teacher may answer."""

from typing import NamedTuple, Protocol, runtime_checkable

from distill.teacher.memory import Map, Point


class Situation(NamedTuple):
    """All that a teacher is told. It comes from observations and the mission alone."""

    mission: str
    map: Map
    subgoal: str
    """Empty until the first decision."""
    feedback: str
    """Why the last waypoint was not reached, if it was not."""


class Decision(NamedTuple):
    interaction: int | None
    """The action to take on the cell in front, if any: pick up, drop, toggle or done."""
    subgoal: str
    """What to work towards after it."""


class Waypoint(NamedTuple):
    point: Point
    face: bool = False
    """Stop in front of the point and ask for a decision, as happens at any solid object."""
    only_look: bool = False
    """Having faced the point, ask for the next waypoint and not for a decision."""


class GaveUp(Exception):
    """The teacher has no answer, for the reason given. The episode is recorded as failed."""


@runtime_checkable
class Teacher(Protocol):
    name: str
    """Who is playing, as files and reports will say."""

    def decide(self, situation: Situation) -> Decision:
        """The interaction tier. It is asked at the start, and in front of each faced waypoint."""

    def place_waypoint(self, situation: Situation) -> Waypoint:
        """The waypoint tier. It is asked whenever the agent has a sub-goal and nowhere to walk."""
