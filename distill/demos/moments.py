"""An episode as the moments that mattered, and as a replay by the shortest ways between some."""

from collections.abc import Iterable
from typing import NamedTuple

from distill.teacher.demonstration import Demonstration, Stop
from distill.teacher.game import Game
from distill.teacher.memory import Map, Point, Pose
from distill.teacher.names import cell_name
from distill.teacher.paths import find_path
from distill.world import cells
from distill.world.replay import ROUNDING
from distill.world.tasks import Task

_SCENERY = (cells.UNSEEN, cells.EMPTY, cells.WALL, cells.FLOOR)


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


def find_moments(task: Task, shown: Demonstration) -> tuple[list[Moment], Game]:
    """Where the player interacted, saw new cells or came to face a thing; and the ended game."""
    game, moments = Game(task, shown.seed), []
    known, last_pose = game.map, game.map.pose
    found: tuple[int, ...] = ()
    things = len(known.things)
    for step, action in enumerate(shown.actions):
        pose, front, seen = known.pose, known.code(known.pose.front), len(known.cells)
        has_found, things = len(known.things) > things, len(known.things)
        game.act(action)
        has_effect = action > cells.FORWARD and known.code(pose.front) != front
        if has_effect or step == len(shown.actions) - 1:
            moments.append(Moment(step, pose, front, action, found, has_found))
        elif pose != last_pose and (found or _is_thing(front)):
            moments.append(Moment(step, pose, front, None, found, has_found))
        found, last_pose = tuple(known.cells.values())[seen:], pose
    return moments, game


def follow_waypoints(task: Task, shown: Demonstration, stops: Iterable[Stop]) -> Demonstration:
    """Plays the level again, by the shortest ways between the player's poses at `stops`.

    At a stop that faces something it does what the player did. It halts where there is no way on,
    and where it would act without having seen a thing that the player had: see `hindsight`.
    """
    player, game, made = Game(task, shown.seed), Game(task, shown.seed), []
    for stop in stops:
        player.act_all(shown.actions[player.map.steps : stop.step])
        path = _path_to(player.map, game.map)
        if path is None or game.ended:
            break
        game.act_all(path)
        if game.map.pose != player.map.pose and not game.ended:
            break
        if stop.face and not player.map.things <= game.map.things:
            break
        made.append(stop.model_copy(update={"step": game.map.steps}))
        game.act_all(shown.actions[stop.step : stop.step + stop.face])
    return game.record(shown.player, waypoints=made)


def is_no_worse(replayed: Demonstration, shown: Demonstration) -> bool:
    return replayed.solved and replayed.episode_return >= shown.episode_return - ROUNDING


def _path_to(player: Map, follower: Map) -> list[int] | None:
    unseen: set[Point] = player.open_points() - follower.cells.keys()
    goal = player.pose
    passable = follower.open_points() | unseen
    return find_path(passable, follower.pose, goal.point, face=False, heading=goal.heading)


def _is_thing(code: int) -> bool:
    return cells.kind_of(code) not in _SCENERY
