"""A level: what MiniGrid makes from a seed, perhaps mirrored or recoloured afterwards."""

import re
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel

from distill.envs import cells
from distill.envs.layouts import things_in

# Walls, lava, goals and a task's own objects keep their colours, as in "the green goal".
_RECOLOURED = frozenset({"key", "ball", "box", "door", "floor"})
_FIXED = frozenset({"wall", "lava", "goal"})


class Level(NamedTuple):
    seed: int
    mirrored: bool = False
    palette: tuple[str, ...] = cells.COLOURS
    """What each of `cells.COLOURS` becomes."""


def start_level(env: gymnasium.Env, level: Level) -> dict[str, Any]:
    """Resets MiniGrid's environment to `level` and returns the first observation.

    A task may keep positions or colours where this does not look. Only a replay can tell whether
    a mirrored or recoloured level still has the same solutions.
    """
    if level == Level(level.seed):
        return env.reset(seed=level.seed)[0]
    unwrapped: Any = env.unwrapped

    def reset_and_change(**options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        _, info = type(unwrapped).reset(unwrapped, **options)
        if level.mirrored:
            _mirror(unwrapped)
        _recolour(unwrapped, dict(zip(cells.COLOURS, level.palette, strict=True)))
        return unwrapped.gen_obs(), info

    unwrapped.reset = reset_and_change  # Inside any wrappers, so that they see the changed level.
    try:
        return env.reset(seed=level.seed)[0]
    finally:
        del unwrapped.reset


def mirror_actions(actions: np.ndarray) -> np.ndarray:
    """The actions that do in a mirrored level what `actions` do in the plain one."""
    return np.where(actions <= cells.RIGHT, cells.LEFT + cells.RIGHT - actions, actions)


def _mirror(unwrapped: Any) -> None:
    width = unwrapped.grid.width
    rows = [
        unwrapped.grid.grid[start : start + width]
        for start in range(0, len(unwrapped.grid.grid), width)
    ]
    unwrapped.grid.grid = [thing for row in rows for thing in reversed(row)]
    for thing in things_in(unwrapped):
        if thing.cur_pos is not None:
            thing.cur_pos = (width - 1 - thing.cur_pos[0], thing.cur_pos[1])
    unwrapped.agent_pos = (width - 1 - unwrapped.agent_pos[0], unwrapped.agent_pos[1])
    unwrapped.agent_dir = (2 - unwrapped.agent_dir) % 4
    other_side = {"left": "right", "right": "left"}
    unwrapped.mission = re.sub(
        r"\b(left|right)\b", lambda word: other_side[word[0]], unwrapped.mission
    )
    if isinstance(unwrapped, RoomGridLevel):
        unwrapped.update_objs_poss()


def _recolour(unwrapped: Any, palette: dict[str, str]) -> None:
    things = things_in(unwrapped)
    for thing in things:
        if thing.type in _RECOLOURED:
            thing.color = palette[thing.color]
    fixed = "|".join(
        map(re.escape, sorted(_FIXED | {thing.type for thing in things} - _RECOLOURED))
    )
    colour_word = rf"\b({'|'.join(cells.COLOURS)})\b(?! (?:{fixed}))"
    unwrapped.mission = re.sub(colour_word, lambda word: palette[word[0]], unwrapped.mission)
    # Where Fetch, GoToObject and PutNear keep the colours that their missions name.
    for name in vars(unwrapped).keys() & {"targetColor", "target_color", "moveColor"}:
        setattr(unwrapped, name, palette[getattr(unwrapped, name)])
