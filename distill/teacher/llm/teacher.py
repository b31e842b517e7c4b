"""A language model as the teacher: the form of each tier's reply, its check, and the asking.

A reply holds the decision alone. Anthropic's API refuses, and bills, a request for reasoning in it.
"""

from collections import deque
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from distill.demos.maps import Map, Point, Scene
from distill.envs import cells
from distill.envs.legend import cell_name, load_name
from distill.settings import Settings
from distill.teacher.agent import Decision, Situation, Waypoint
from distill.teacher.llm.calls import Model
from distill.teacher.llm.description import MapText
from distill.teacher.llm.dialogue import Answer, Dialogue, Fault, fill
from distill.teacher.paths import find_path
from nlrl.experiment.errors import one_line
from nlrl.experiment.settings import AnyCase

MAX_SUBGOAL_LETTERS = 400

_Arrival = Annotated[Literal["enter", "look", "interact"], AnyCase]

T = TypeVar("T")

_DEEDS_RECALLED = 20
_WAYPOINTS_RECALLED = 4


class InteractionAnswer(Answer):
    interaction: Annotated[Literal["none", "pickup", "drop", "toggle", "done"], AnyCase]
    subgoal: str


class FirstAnswer(InteractionAnswer):
    interaction: Annotated[Literal["none"], AnyCase]


class WaypointAnswer(Answer):
    x: int
    y: int
    arrive: _Arrival


class Candidate(Answer):
    x: int
    y: int
    citation: str


class CitedWaypointAnswer(Answer):
    candidates: list[Candidate]
    x: int
    y: int
    arrive: _Arrival


def to_decision(answer: InteractionAnswer, known: Map) -> Decision:
    """Raises `Fault` if the map shows it to be impossible."""
    if answer.interaction == "none":
        return Decision(None, checked_subgoal(answer.subgoal))
    action = cells.ACTION_NAMES.index(answer.interaction)
    if obstacle := _obstacle_to(action, known):
        raise Fault(f'"{answer.interaction}" is impossible: {obstacle}.')
    return Decision(action, checked_subgoal(answer.subgoal))


def to_waypoint(
    answer: WaypointAnswer | CitedWaypointAnswer, known: Map, map_text: MapText
) -> Waypoint:
    """Raises `Fault` if it cannot be reached, or its citations are false."""
    point = map_text.point(answer.x, answer.y)
    kind = known.kind(point) if point in map_text.shown else cells.UNSEEN
    waypoint = Waypoint(point, answer.arrive != "enter", only_look=answer.arrive == "look")
    if obstacle := _obstacle_to_walk(waypoint, kind, known):
        raise Fault(f"The waypoint {map_text.spell(point)} {obstacle}.")
    if isinstance(answer, CitedWaypointAnswer):
        _check_citations(answer.candidates, point, known, map_text)
    return waypoint


def checked_subgoal(text: str) -> str:
    """`text` as one short line, or a `Fault`."""
    if not 0 < len(subgoal := one_line(text).strip()) <= MAX_SUBGOAL_LETTERS:
        raise Fault("A sub-goal must be one short sentence.")
    return subgoal


def _obstacle_to(action: int, known: Map) -> str | None:
    front, carrying = known.code(known.pose.front), known.carrying
    kind, in_front = cells.kind_of(front), f"the cell in front is {cell_name(front, known.own)}"
    if kind in cells.OWN:  # Only the task knows what its own objects answer to.
        return None
    fitting_key = cells.cell(cells.KEY, cells.colour_of(front))
    if action == cells.PICK_UP and kind not in cells.ITEMS:
        return f"{in_front}, not a key, ball or box"
    if action == cells.PICK_UP and carrying != cells.EMPTY:
        return f"the agent must first drop {load_name(carrying, known.own)} on an empty cell"
    if action == cells.DROP and carrying == cells.EMPTY:
        return "the agent carries nothing"
    if action == cells.DROP and kind != cells.EMPTY:
        return f"{in_front}, not empty"
    if action == cells.TOGGLE and kind not in (*cells.DOORS, cells.BOX):
        return f"{in_front}, not a door or box"
    if action == cells.TOGGLE and kind == cells.LOCKED_DOOR and carrying != fitting_key:
        load = load_name(carrying, known.own)
        return f"the door needs the {cell_name(fitting_key)}, and the agent has {load}"
    return None


def _obstacle_to_walk(waypoint: Waypoint, kind: int, known: Map) -> str | None:
    if kind == cells.WALL:
        return "is in a wall"
    if kind == cells.LAVA and not waypoint.face:
        return "is lava"
    if kind == cells.UNSEEN and not waypoint.only_look:
        return 'is not on the map, so the agent can only "look" at it'
    face = waypoint.face or kind not in cells.ENTERABLE
    path = find_path(known.open_points(), known.pose, waypoint.point, face=face)
    if path is None:
        return "is out of reach: no way through known open cells leads there"
    if not path and (waypoint.only_look or not face):
        return "would not move the agent"
    return None


def _check_citations(
    candidates: list[Candidate], chosen: Point, known: Map, map_text: MapText
) -> None:
    points = [map_text.point(candidate.x, candidate.y) for candidate in candidates]
    if chosen not in points:
        raise Fault(f"The waypoint {map_text.spell(chosen)} is not among the candidates.")
    for candidate, point in zip(candidates, points, strict=True):
        if point in map_text.shown:
            is_true = map_text.bears_out(candidate.citation, point)
            truth = f'on the line "{cell_name(known.code(point), known.own)}"'
        else:
            is_true, truth = "unseen" in candidate.citation.lower(), 'on no line, so "unseen"'
        if not is_true:
            raise Fault(f"The citation for {map_text.spell(point)} is wrong. That cell is {truth}.")


class ModelTeacher:
    """A `Teacher` for one episode at a time, whose calls are in `dialogue`.

    Each prompt stands alone, with the map for a memory, so its cost does not grow with the calls.

    Args:
        model: Any function from a `Request` to a `Reply`.
        settings: Those of the prompts and their limits are read.
        name: The player's, if not the model's of `settings`.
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
            InteractionAnswer if situation.subgoal else FirstAnswer,
            lambda answer, _: to_decision(answer, known),
        )
        self.dialogue.amend(subgoal=decision.subgoal)
        if decision.interaction is not None:
            front = cell_name(known.code(known.pose.front), known.own)
            deed = f"{cells.ACTION_NAMES[decision.interaction]} {front}"
            self._deeds.append((deed, known.pose.front))
        return decision

    def place_waypoint(self, situation: Situation) -> Waypoint:
        known = situation.map
        waypoint = self._ask(
            "waypoint",
            situation,
            CitedWaypointAnswer if self._settings.citations else WaypointAnswer,
            lambda answer, map_text: to_waypoint(answer, known, map_text),
        )
        self.dialogue.amend(scene=Scene.of(known, waypoint.point))
        self._waypoints.append(waypoint.point)
        return waypoint

    def _start_episode(self) -> None:
        self.dialogue = Dialogue(self._model, self._settings)
        self._deeds: deque[tuple[str, Point]] = deque(maxlen=_DEEDS_RECALLED)
        self._waypoints: deque[Point] = deque(maxlen=_WAYPOINTS_RECALLED)

    def _ask(
        self, tier: str, situation: Situation, form: type[Answer], use: Callable[[Any, MapText], T]
    ) -> T:
        known, map_text = situation.map, MapText(situation.map, self._settings)
        prompt = fill(
            "situation.txt",
            **situation._asdict(),
            known=known,
            map_text=map_text,
            load=load_name(known.carrying, known.own),
            front=cell_name(known.code(known.pose.front), known.own),
            deeds=[f"{deed} at {map_text.spell(point)}" for deed, point in self._deeds],
            waypoints=[map_text.spell(point) for point in self._waypoints],
        )
        scene, subgoal = Scene.of(known), situation.subgoal
        return self.dialogue.ask(tier, prompt, form, lambda x: use(x, map_text), scene, subgoal)
