"""Waypoints for an episode that came with none: by rule, or by a language model as in the paper.

Either way they are kept only if the shortest walks between them earn no less, and see no less.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from distill.demos.demonstration import Demonstration, Stop, Subgoal, checked_demonstrations
from distill.demos.maps import Map, Point, Pose, Scene
from distill.demos.recording import Recording
from distill.envs import cells
from distill.envs.legend import cell_name
from distill.envs.replay import ROUNDING
from distill.envs.tasks import Task
from distill.settings import Settings
from distill.teacher.agent import GaveUp
from distill.teacher.llm.description import MapText
from distill.teacher.llm.dialogue import Answer, Dialogue, Fault, fill
from distill.teacher.llm.teacher import checked_subgoal
from distill.teacher.paths import find_path

_SCENERY = (cells.UNSEEN, cells.EMPTY, cells.WALL, cells.FLOOR)

MIN_FIND = 5
"""A look that shows fewer new cells is no waypoint, unless it finds what is used next."""

_AIMS: dict[int | None, str] = {
    cells.PICK_UP: "pick up the {}",
    cells.DROP: "drop the load",
    cells.TOGGLE: "toggle the {}",
}


class Moment(NamedTuple):
    step: int
    pose: Pose
    front: int
    """The code of the cell in front."""
    action: int | None
    """What the player then did, if that changed something or ended the episode."""
    found: tuple[int, ...]
    """The codes of the cells that it had just seen for the first time."""
    found_a_thing: bool = False

    @property
    def stop(self) -> Stop:
        face = self.action is not None
        return Stop(step=self.step, point=self.pose.front if face else self.pose.point, face=face)

    @property
    def event(self) -> str:
        if self.action is not None:
            return f"did {cells.ACTION_NAMES[self.action]} with {cell_name(self.front)} in front"
        things = sorted({cell_name(code) for code in self.found if _is_thing(code)})
        among = f", among them {', '.join(things)}" if things else ""
        facing = f", with {cell_name(self.front)} in front" if _is_thing(self.front) else ""
        return f"saw {len(self.found)} new cells{among}{facing}"


def find_moments(task: Task, demo: Demonstration) -> tuple[list[Moment], Recording]:
    """Where the player interacted, saw new cells or came to face a thing; and the whole episode."""
    recording, moments = Recording(task, demo.seed), []
    known, last_pose = recording.map, recording.map.pose
    found: tuple[int, ...] = ()
    things = len(known.things)
    for step, action in enumerate(demo.actions):
        pose, front, seen = known.pose, known.code(known.pose.front), len(known.cells)
        has_found, things = len(known.things) > things, len(known.things)
        recording.act(action)
        has_effect = action > cells.FORWARD and known.code(pose.front) != front
        if has_effect or step == len(demo.actions) - 1:
            moments.append(Moment(step, pose, front, action, found, has_found))
        elif pose != last_pose and (found or _is_thing(front)):
            moments.append(Moment(step, pose, front, None, found, has_found))
        found, last_pose = tuple(known.cells.values())[seen:], pose
    return moments, recording


def follow_waypoints(task: Task, demo: Demonstration, stops: Iterable[Stop]) -> Demonstration:
    """Plays the level again, by the shortest ways between the player's poses at `stops`.

    At a stop that faces something it does what the player did. It halts where there is no way on,
    and where it would act without having seen a thing that the player had: see `hindsight`.
    """
    player, recording, made = Recording(task, demo.seed), Recording(task, demo.seed), []
    for stop in stops:
        player.act_all(demo.actions[player.map.steps : stop.step])
        path = _path_to(player.map, recording.map)
        if path is None or recording.ended:
            break
        recording.act_all(path)
        if recording.map.pose != player.map.pose and not recording.ended:
            break
        if stop.face and not player.map.things <= recording.map.things:
            break
        made.append(stop.model_copy(update={"step": recording.map.steps}))
        recording.act_all(demo.actions[stop.step : stop.step + stop.face])
    return recording.record(demo.player, waypoints=made)


def is_no_worse(replayed: Demonstration, demo: Demonstration) -> bool:
    """Whether `replayed` wins, and earns as much as `demo`."""
    return replayed.solved and replayed.episode_return >= demo.episode_return - ROUNDING


def _path_to(player: Map, follower: Map) -> list[int] | None:
    unseen: set[Point] = player.open_points() - follower.cells.keys()
    goal = player.pose
    passable = follower.open_points() | unseen
    return find_path(passable, follower.pose, goal.point, face=False, heading=goal.heading)


def _is_thing(code: int) -> bool:
    return cells.kind_of(code) not in _SCENERY


class KeptMoment(Answer):
    step: int
    subgoal: str


class InferenceAnswer(Answer):
    waypoints: list[KeptMoment]


def lacks_waypoints(demo: Demonstration) -> bool:
    """Whether it was won, and nobody has yet tried to give it any."""
    return demo.solved and not demo.waypoints and demo.inferred_by is None


def infer_waypoints(demo: Demonstration, task: Task | None = None) -> Demonstration:
    """`demo` with waypoints chosen by rule, or with none if no choice survives replay.

    Args:
        demo: An episode that was won.
        task: Its task, if you have made that already.
    """
    checked_demonstrations([demo])
    task = task or Task(demo.task)
    moments, recording = find_moments(task, demo)
    tidy = _tidy(moments, recording.map)
    with_finds = [m for m in moments if m in tidy or (m.found_a_thing and m.action is None)]
    for kept in (tidy, with_finds, moments):
        if is_no_worse(follow_waypoints(task, demo, (moment.stop for moment in kept)), demo):
            deeds = {m.step: _aim(m) for m in kept if m.action is not None}
            return _annotated(demo, "rule", kept, deeds)
    return _annotated(demo, "rule", [], {})


def infer_with_model(
    demo: Demonstration, task: Task, dialogue: Dialogue, settings: Settings
) -> Demonstration:
    """`demo` with the waypoints that the model chose, or with none and the reason why."""
    moments, recording = find_moments(task, demo)
    by_step, name = {moment.step: moment for moment in moments}, settings.model_name

    def use(answer: InferenceAnswer) -> Demonstration:
        aims = {kept.step: checked_subgoal(kept.subgoal) for kept in answer.waypoints}
        if unlisted := sorted(aims.keys() - by_step.keys()):
            raise Fault(f"Step {unlisted[0]} is not a listed moment.")
        kept = [by_step[step] for step in sorted({*aims, moments[-1].step})]
        replayed = follow_waypoints(task, demo, (moment.stop for moment in kept))
        if not is_no_worse(replayed, demo):
            missed = kept[min(len(replayed.waypoints), len(kept) - 1)].step
            raise Fault(f"Its replay failed by step {missed}. An earlier look or deed is missing.")
        return _annotated(demo, name, kept, aims)

    map_text = MapText(recording.map, settings)
    prompt = fill("episode.txt", mission=recording.mission, map_text=map_text, moments=moments)
    try:
        return dialogue.ask("inference", prompt, InferenceAnswer, use, Scene.of(recording.map), "")
    except GaveUp as reason:
        failure = f"no waypoints were inferred, so it is used as played: {reason}"
        return _annotated(demo, name, [], {}).model_copy(update={"failure": failure})


def as_intended(demo: Demonstration, task: Task) -> Demonstration:
    """The episode to vary: with inferred waypoints, the direct walk between them."""
    demo = infer_waypoints(demo, task) if lacks_waypoints(demo) else demo
    if demo.inferred_by is None:
        return demo
    replayed = follow_waypoints(task, demo, demo.waypoints)
    return replayed if is_no_worse(replayed, demo) else demo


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
    demo: Demonstration, by: str, kept: Sequence[Moment], aims: dict[int, str]
) -> Demonstration:
    """`aims` are by the step at which each is reached. Each is set when the one before it is."""
    subgoals: list[Subgoal] = []
    for start, step in zip([0, *sorted(aims)], sorted(aims), strict=False):
        if not subgoals or subgoals[-1].text != aims[step]:
            subgoals.append(Subgoal(step=start, text=aims[step]))
    stops = tuple(moment.stop for moment in kept)
    notes = {"waypoints": stops, "subgoals": demo.subgoals or tuple(subgoals), "inferred_by": by}
    return demo.model_copy(update=notes)
