"""Waypoints for an episode that came with none: by rule, or by a language model as in the paper.

Either way they are kept only if the shortest walks between them earn no less, and see no less.
"""

import itertools
from collections.abc import Sequence

from distill.demos.moments import Moment, find_moments, follow_waypoints, is_no_worse
from distill.settings import Settings
from distill.teacher.demonstration import Demonstration, Subgoal, checked_demonstrations
from distill.teacher.llm.answers import checked_subgoal
from distill.teacher.llm.description import Chart
from distill.teacher.llm.dialogue import Answer, Dialogue, Fault
from distill.teacher.llm.texts import fill
from distill.teacher.memory import Map, Pose
from distill.teacher.names import cell_name
from distill.teacher.paths import find_path
from distill.teacher.picture import Scene
from distill.teacher.questions import GaveUp
from distill.world import cells
from distill.world.tasks import Task

MIN_FIND = 5
"""A look that shows fewer new cells is no waypoint, unless it finds what is used next."""

_AIMS: dict[int | None, str] = {
    cells.PICK_UP: "pick up the {}",
    cells.DROP: "drop the load",
    cells.TOGGLE: "toggle the {}",
}


class KeptMoment(Answer):
    step: int
    subgoal: str


class InferenceAnswer(Answer):
    waypoints: list[KeptMoment]


def lacks_waypoints(shown: Demonstration) -> bool:
    return shown.solved and not shown.waypoints and shown.inferred_by is None


def infer_waypoints(shown: Demonstration, task: Task | None = None) -> Demonstration:
    """`shown` with waypoints chosen by rule, or with none if no choice survives replay."""
    checked_demonstrations([shown])
    task = task or Task(shown.task)
    moments, game = find_moments(task, shown)
    tidy = _tidy(moments, game.map)
    with_finds = [m for m in moments if m in tidy or (m.found_a_thing and m.action is None)]
    for kept in (tidy, with_finds, moments):
        if is_no_worse(follow_waypoints(task, shown, (moment.stop for moment in kept)), shown):
            deeds = {m.step: _aim(m) for m in kept if m.action is not None}
            return _annotated(shown, "rule", kept, deeds)
    return _annotated(shown, "rule", [], {})


def infer_with_model(
    shown: Demonstration, task: Task, dialogue: Dialogue, settings: Settings
) -> Demonstration:
    """`shown` with the waypoints that the model chose, or with none and the reason why."""
    moments, game = find_moments(task, shown)
    by_step, name = {moment.step: moment for moment in moments}, settings.model_name

    def use(answer: InferenceAnswer) -> Demonstration:
        aims = {kept.step: checked_subgoal(kept.subgoal) for kept in answer.waypoints}
        if unlisted := sorted(aims.keys() - by_step.keys()):
            raise Fault(f"Step {unlisted[0]} is not a listed moment.")
        kept = [by_step[step] for step in sorted({*aims, moments[-1].step})]
        replayed = follow_waypoints(task, shown, (moment.stop for moment in kept))
        if not is_no_worse(replayed, shown):
            missed = kept[min(len(replayed.waypoints), len(kept) - 1)].step
            raise Fault(f"Its replay failed by step {missed}. An earlier look or deed is missing.")
        return _annotated(shown, name, kept, aims)

    chart = Chart(game.map, settings)
    prompt = fill("episode.txt", mission=game.mission, chart=chart, moments=moments)
    try:
        return dialogue.ask("inference", prompt, InferenceAnswer, use, Scene.of(game.map), "")
    except GaveUp as reason:
        failure = f"no waypoints were inferred, so it is used as played: {reason}"
        return _annotated(shown, name, [], {}).model_copy(update={"failure": failure})


def as_intended(shown: Demonstration, task: Task) -> Demonstration:
    """The episode to vary: with inferred waypoints, the direct walk between them."""
    shown = infer_waypoints(shown, task) if lacks_waypoints(shown) else shown
    if shown.inferred_by is None:
        return shown
    replayed = follow_waypoints(task, shown, shown.waypoints)
    return replayed if is_no_worse(replayed, shown) else shown


def _tidy(moments: Sequence[Moment], known: Map) -> list[Moment]:
    """Each lasting interaction, after the looks that led to first seeing its cell."""
    kept: list[Moment] = []
    for deed in _lasting([moment for moment in moments if moment.action is not None]):
        since, pose = (kept[-1].step, kept[-1].pose) if kept else (0, Pose())
        find = known.first_seen[deed.pose.front]
        looks = [m for m in moments if since < m.step <= find and m.action is None]
        looks = [m for m in looks if len(m.found) >= MIN_FIND or m.step == find]
        kept += [*_turning_points(pose, looks, known), deed]
    return kept


def _lasting(deeds: Sequence[Moment]) -> list[Moment]:
    """Without shutting and reopening a door, or taking a thing and putting it straight back."""
    lasting: list[Moment] = []
    for deed in deeds[:-1]:
        here = [other for other in lasting if other.pose.front == deed.pose.front]
        if cells.kind_of(deed.front) in cells.DOORS and here:
            continue
        undoes = here and {here[-1].action, deed.action} == {cells.PICK_UP, cells.DROP}
        lasting = lasting[:-1] if undoes and here[-1] is lasting[-1] else [*lasting, deed]
    return [*lasting, *deeds[-1:]]


def _turning_points(start: Pose, looks: Sequence[Moment], known: Map) -> list[Moment]:
    """The last look, and those that are not on a shortest walk to the look after them."""
    passable = {*known.open_points(), *known.points_of(*cells.DOORS, *cells.ITEMS)}

    def steps(here: Pose, there: Pose) -> int:
        return len(find_path(passable, here, there.point, face=False, heading=there.heading) or ())

    kept = []
    for look, after in itertools.pairwise(looks):
        if steps(start, look.pose) + steps(look.pose, after.pose) > steps(start, after.pose):
            kept.append(look)
            start = look.pose
    return [*kept, *looks[-1:]]


def _aim(deed: Moment) -> str:
    return _AIMS.get(deed.action, "finish at the {} cell").format(cell_name(deed.front))


def _annotated(
    shown: Demonstration, by: str, kept: Sequence[Moment], aims: dict[int, str]
) -> Demonstration:
    """`aims` are by the step at which each is reached. Each is set when the one before it is."""
    subgoals: list[Subgoal] = []
    for start, step in zip([0, *sorted(aims)], sorted(aims), strict=False):
        if not subgoals or subgoals[-1].text != aims[step]:
            subgoals.append(Subgoal(step=start, text=aims[step]))
    stops = tuple(moment.stop for moment in kept)
    notes = {"waypoints": stops, "subgoals": shown.subgoals or tuple(subgoals), "inferred_by": by}
    return shown.model_copy(update=notes)
