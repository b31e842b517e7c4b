"""The teacher that puts both of the agent's questions to a language model."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from distill.settings import Settings
from distill.teacher.llm import answers
from distill.teacher.llm.calls import Model
from distill.teacher.llm.description import Chart
from distill.teacher.llm.dialogue import Answer, Dialogue
from distill.teacher.llm.texts import fill
from distill.teacher.memory import Point
from distill.teacher.names import cell_name, load_name
from distill.teacher.picture import Scene
from distill.teacher.questions import Decision, Situation, Waypoint
from distill.world.cells import ACTION_NAMES

T = TypeVar("T")

_DEEDS_RECALLED = 20
_WAYPOINTS_RECALLED = 4


class ModelTeacher:
    """A `Teacher` for one episode at a time, whose calls are in `dialogue`.

    Each prompt stands alone, with the map for a memory, so its cost does not grow with the calls.
    """

    def __init__(self, model: Model, settings: Settings, name: str | None = None) -> None:
        if not callable(model) or not isinstance(settings, Settings):
            raise TypeError("Expected a function from a Request to a Reply, and distill.Settings.")
        self.name, self._model, self._settings = name or settings.model_name, model, settings
        self._start_episode()

    def decide(self, situation: Situation) -> Decision:
        if not situation.subgoal:
            self._start_episode()
        known = situation.map
        decision = self._ask(
            "interaction",
            situation,
            answers.InteractionAnswer if situation.subgoal else answers.FirstAnswer,
            lambda answer, _: answers.to_decision(answer, known),
        )
        self.dialogue.amend(subgoal=decision.subgoal)
        if decision.interaction is not None:
            front = cell_name(known.code(known.pose.front), known.own)
            deed = f"{ACTION_NAMES[decision.interaction]} {front}"
            self._deeds.append((deed, known.pose.front))
        return decision

    def place_waypoint(self, situation: Situation) -> Waypoint:
        known = situation.map
        waypoint = self._ask(
            "waypoint",
            situation,
            answers.CitedWaypointAnswer if self._settings.citations else answers.WaypointAnswer,
            lambda answer, chart: answers.to_waypoint(answer, known, chart),
        )
        self.dialogue.amend(scene=Scene.of(known, waypoint.point))
        self._waypoints.append(waypoint.point)
        return waypoint

    def _start_episode(self) -> None:
        self.dialogue = Dialogue(self._model, self._settings)
        self._deeds: deque[tuple[str, Point]] = deque(maxlen=_DEEDS_RECALLED)
        self._waypoints: deque[Point] = deque(maxlen=_WAYPOINTS_RECALLED)

    def _ask(
        self, tier: str, situation: Situation, form: type[Answer], use: Callable[[Any, Chart], T]
    ) -> T:
        known, chart = situation.map, Chart(situation.map, self._settings)
        prompt = fill(
            "situation.txt",
            **situation._asdict(),
            known=known,
            chart=chart,
            load=load_name(known.carrying, known.own),
            front=cell_name(known.code(known.pose.front), known.own),
            deeds=[f"{deed} at {chart.spell(point)}" for deed, point in self._deeds],
            waypoints=[chart.spell(point) for point in self._waypoints],
        )
        scene, subgoal = Scene.of(known), situation.subgoal
        return self.dialogue.ask(tier, prompt, form, lambda x: use(x, chart), scene, subgoal)
