"""The two-tier agent: it asks a teacher what to do, and does it in Farama's environment."""

from collections import Counter

from distill.teacher.demonstration import Demonstration, Stop, Subgoal
from distill.teacher.game import Game
from distill.teacher.paths import find_path
from distill.teacher.questions import GaveUp, Situation, Teacher, Waypoint
from distill.world import cells
from distill.world.tasks import Task

MAX_RETURNS = 5
"""An agent that is this often in one pose, with the same load and map, is going in circles."""


def play_episode(
    task: Task, seed: int, teacher: Teacher, *, interrupt: bool = True
) -> Demonstration:
    """One episode, solved or not, on the level that `seed` makes.

    With `interrupt`, a walk stops as soon as a new kind of cell comes into view.
    """
    if not isinstance(teacher, Teacher) or isinstance(teacher, type):
        raise TypeError(f"Expected a teacher, such as ScriptedTeacher(), not {teacher!r:.60}.")
    game, failure = Game(task, seed), None
    agent = _Agent(game, teacher, interrupt)
    try:
        agent.play()
    except GaveUp as reason:
        failure = str(reason)
    return game.record(
        teacher.name, waypoints=agent.stops, subgoals=agent.subgoals, failure=failure
    )


class _Agent:
    def __init__(self, game: Game, teacher: Teacher, interrupt: bool) -> None:
        self._game, self._map, self._teacher = game, game.map, teacher
        self._interrupt, self._feedback = interrupt, ""
        self.stops: list[Stop] = []
        self.subgoals: list[Subgoal] = []

    def play(self) -> None:
        self._decide()
        visits: Counter[int] = Counter()
        while not self._game.ended:
            state = hash((self._map.pose, self._map.carrying, frozenset(self._map.cells.items())))
            visits[state] += 1
            if visits[state] > MAX_RETURNS:
                raise GaveUp(f"it went in a loop: {MAX_RETURNS} waypoints led to nothing new")
            if self._walk_to(self._teacher.place_waypoint(self._situation())):
                self._decide()

    def _situation(self) -> Situation:
        subgoal = self.subgoals[-1].text if self.subgoals else ""
        return Situation(self._game.mission, self._map, subgoal, self._feedback)

    def _decide(self) -> None:
        situation = self._situation()
        interaction, subgoal = self._teacher.decide(situation)
        if interaction is not None:
            if interaction >= self._game.num_actions:
                raise GaveUp(f"it chose {cells.ACTION_NAMES[interaction]}, which the task lacks")
            self._game.act(interaction)
        if subgoal != situation.subgoal and not self._game.ended:
            self.subgoals.append(Subgoal(step=self._map.steps, text=subgoal))

    def _walk_to(self, waypoint: Waypoint) -> bool:
        """Walks until it arrives or is interrupted. Returns whether a decision is now due."""
        point, kind = waypoint.point, self._map.kind(waypoint.point)
        face = waypoint.face or kind not in cells.ENTERABLE
        path = find_path(self._map.open_points(), self._map.pose, point, face=face)
        if path is None:
            self._feedback = f"No known way leads to {point}."
            return False
        self._feedback = self._follow(path)
        self.stops.append(Stop(step=self._map.steps, point=point, face=face))
        return face and not (self._feedback or waypoint.only_look or self._game.ended)

    def _follow(self, path: list[int]) -> str:
        """Returns why the walk stopped early, if it did."""
        kinds_known = set(self._map.cells.values())
        for action in path:
            if self._game.ended:
                break
            if self._interrupt and not kinds_known.issuperset(self._map.cells.values()):
                return "The last walk stopped early, as something new came into view."
            is_blocked = self._map.kind(self._map.pose.front) not in cells.ENTERABLE
            if action == cells.FORWARD and is_blocked:
                return "The last walk stopped early, as something moved into the way."
            self._game.act(action)
        return ""
