"""Copies a freshly reset MiniGrid environment into arrays, if the jitted rules can play it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from minigrid import envs
from minigrid.core import world_object as objects
from minigrid.core.grid import Grid
from minigrid.envs.babyai.core import verifier
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel
from minigrid.envs.obstructedmaze import ObstructedMazeEnv
from minigrid.minigrid_env import MiniGridEnv

from distill.envs import cells, rules

_KNOWN_OBJECTS = {
    objects.Wall,
    objects.Floor,
    objects.Door,
    objects.Key,
    objects.Ball,
    objects.Box,
    objects.Goal,
    objects.Lava,
}
_BASE_BEHAVIOUR = ("gen_obs", "gen_obs_grid", "get_view_exts", "_reward", "front_pos", "dir_vec")
_PICK_UP_STEPS = {
    task.step
    for task in (
        envs.BlockedUnlockPickupEnv,
        envs.KeyCorridorEnv,
        envs.UnlockPickupEnv,
        ObstructedMazeEnv,
    )
}


class Layout(NamedTuple):
    start: rules.State
    ending: rules.Ending


class _Aim(NamedTuple):
    ending: rules.Ending
    targets: Sequence[objects.WorldObj] = ()


def read_layout(env: gymnasium.Env) -> Layout | None:
    """The layout of `env`, or None if it has a rule, object or wrapper that is not jitted."""
    unwrapped: Any = env.unwrapped
    things = things_in(unwrapped)
    aim = _read_aim(unwrapped, things) if _keeps_base_behaviour(env, things) else None
    if aim is None:
        return None
    start: dict[str, Any] = {
        "grid": encode_grid(unwrapped.grid, aim.targets),
        "x": np.int32(unwrapped.agent_pos[0]),
        "y": np.int32(unwrapped.agent_pos[1]),
        "direction": np.int32(unwrapped.agent_dir),
        "carrying": np.uint16(cells.EMPTY),
        "steps": np.int32(unwrapped.step_count),
        "max_steps": np.int32(unwrapped.max_steps),
        "sees_through_walls": np.bool(unwrapped.see_through_walls),
    }
    return Layout(rules.State(**start), aim.ending)


def things_in(unwrapped: Any) -> set[objects.WorldObj]:
    """Every object on the grid, in a box or in the agent's hands."""
    things = layer = {*unwrapped.grid.grid, unwrapped.carrying} - {None}
    while layer := {thing.contains for thing in layer} - {None}:
        things = things | layer
    return things


def encode_grid(grid: Grid, targets: Sequence[objects.WorldObj] = ()) -> np.ndarray:
    """uint16 `[height, width]`, as `rules.State` holds it."""

    def encode(thing: objects.WorldObj | None) -> int:
        if thing is None:
            return cells.EMPTY
        kind, colour, state = thing.encode()
        code = cells.cell(
            cells.CLOSED_DOOR - 1 + state if state and kind == cells.OPEN_DOOR else kind, colour
        )
        contents = encode(thing.contains) & 0xFF if kind == cells.BOX else 0
        return code | rules.TARGET * (thing in targets) | contents << 8

    return np.array([encode(thing) for thing in grid.grid], np.uint16).reshape(-1, grid.width)


def _keeps_base_behaviour(env: gymnasium.Env, things: set[objects.WorldObj]) -> bool:
    unwrapped: Any = env.unwrapped
    bare = env.env if type(env) is gymnasium.wrappers.OrderEnforcing else env
    return (
        bare is env.unwrapped
        and all(getattr(type(unwrapped), n) is getattr(MiniGridEnv, n) for n in _BASE_BEHAVIOUR)
        and type(unwrapped.grid) is Grid
        and unwrapped.agent_view_size == rules.VIEW_SIZE
        and unwrapped.action_space == gymnasium.spaces.Discrete(cells.NUM_ACTIONS)
        and unwrapped.carrying is None
        and {type(thing) for thing in things} <= _KNOWN_OBJECTS
        and all(thing.color in cells.COLOURS for thing in things)
        and not any(isinstance(thing.contains, objects.Box) for thing in things)
    )


def _read_aim(unwrapped: Any, things: set[objects.WorldObj]) -> _Aim | None:
    """Tasks are told apart by their `step` method, so a subclass that keeps one is covered too."""

    def place(door: objects.Door) -> np.ndarray:
        return np.array(
            divmod(unwrapped.grid.grid.index(door), unwrapped.grid.width)[::-1], np.int32
        )

    step = type(unwrapped).step
    if step is MiniGridEnv.step:
        return _Aim(rules.BaseRules())
    if step in _PICK_UP_STEPS:
        return _Aim(rules.PickUpTarget(), [unwrapped.obj])
    if step is envs.FetchEnv.step:
        wanted = (unwrapped.targetType, unwrapped.targetColor)
        return _Aim(rules.FetchOnlyTarget(), [t for t in things if (t.type, t.color) == wanted])
    if step is envs.UnlockEnv.step:
        return _Aim(rules.OpenDoor(place(unwrapped.door)))
    if step is envs.RedBlueDoorEnv.step:
        return _Aim(rules.OpenDoorsInOrder(place(unwrapped.red_door), place(unwrapped.blue_door)))
    return _read_instruction(unwrapped.instrs) if step is RoomGridLevel.step else None


def _read_instruction(instruction: Any) -> _Aim | None:
    jitted: dict[type, rules.Ending] = {
        verifier.PickupInstr: rules.BabyAIPickUp(),
        verifier.OpenInstr: rules.BabyAIOpen(),
    }
    ending = jitted.get(type(instruction))
    if ending is None or instruction.strict or verifier.use_done_actions:
        return None
    return _Aim(ending, instruction.desc.obj_set)
