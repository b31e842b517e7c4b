"""The form of each tier's reply, and its check against the map.

A reply holds the decision alone. Anthropic's API refuses, and bills, a request for reasoning in it.
"""

from typing import Annotated, Literal

from distill.teacher.llm.description import Chart
from distill.teacher.llm.dialogue import Answer, Fault
from distill.teacher.memory import Map, Point
from distill.teacher.names import cell_name, load_name, one_line
from distill.teacher.paths import find_path
from distill.teacher.questions import Decision, Waypoint
from distill.world import cells
from nlrl.experiment.settings import AnyCase

MAX_SUBGOAL_LETTERS = 400

_Arrival = Annotated[Literal["enter", "look", "interact"], AnyCase]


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
    if answer.interaction == "none":
        return Decision(None, checked_subgoal(answer.subgoal))
    action = cells.ACTION_NAMES.index(answer.interaction)
    if obstacle := _obstacle_to(action, known):
        raise Fault(f'"{answer.interaction}" is impossible: {obstacle}.')
    return Decision(action, checked_subgoal(answer.subgoal))


def to_waypoint(answer: WaypointAnswer | CitedWaypointAnswer, known: Map, chart: Chart) -> Waypoint:
    point = chart.point(answer.x, answer.y)
    kind = known.kind(point) if point in chart.shown else cells.UNSEEN
    waypoint = Waypoint(point, answer.arrive != "enter", only_look=answer.arrive == "look")
    if obstacle := _obstacle_to_walk(waypoint, kind, known):
        raise Fault(f"The waypoint {chart.spell(point)} {obstacle}.")
    if isinstance(answer, CitedWaypointAnswer):
        _check_citations(answer.candidates, point, known, chart)
    return waypoint


def checked_subgoal(text: str) -> str:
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


def _check_citations(candidates: list[Candidate], chosen: Point, known: Map, chart: Chart) -> None:
    points = [chart.point(candidate.x, candidate.y) for candidate in candidates]
    if chosen not in points:
        raise Fault(f"The waypoint {chart.spell(chosen)} is not among the candidates.")
    for candidate, point in zip(candidates, points, strict=True):
        if point in chart.shown:
            is_true = chart.bears_out(candidate.citation, point)
            truth = f'on the line "{cell_name(known.code(point), known.own)}"'
        else:
            is_true, truth = "unseen" in candidate.citation.lower(), 'on no line, so "unseen"'
        if not is_true:
            raise Fault(f"The citation for {chart.spell(point)} is wrong. That cell is {truth}.")
