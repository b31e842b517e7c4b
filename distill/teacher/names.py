"""The words for cells, actions and faults, as models and people read and write them."""

from collections.abc import Mapping

import pydantic

from distill.world import cells
from distill.world.legend import OwnObject

HEADING_NAMES = ("east", "south", "west", "north")

_CELL_NAMES = {
    cells.UNSEEN: "unseen",
    cells.EMPTY: "empty",
    cells.WALL: "wall",
    cells.LAVA: "lava",
    cells.FLOOR: "{} floor",
    cells.GOAL: "{} goal",
    cells.KEY: "{} key",
    cells.BALL: "{} ball",
    cells.BOX: "{} box",
    cells.OPEN_DOOR: "open {} door",
    cells.CLOSED_DOOR: "closed {} door",
    cells.LOCKED_DOOR: "locked {} door",
}


def cell_name(code: int, own: Mapping[int, OwnObject] = {}) -> str:
    """`own` is that of the task's `Legend`."""
    if code in own:
        return one_line(own[code].name)
    colour = cells.COLOURS[cells.colour_of(code)]
    return _CELL_NAMES.get(cells.kind_of(code), "{} object").format(colour)


def load_name(carrying: int, own: Mapping[int, OwnObject] = {}) -> str:
    """What the agent carries, to follow the word "carrying"."""
    return "nothing" if carrying == cells.EMPTY else f"the {cell_name(carrying, own)}"


def one_line(text: str) -> str:
    """`text` with no line ends or control codes, so that it is safe to print."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def first_fault(error: pydantic.ValidationError, whole: str) -> str:
    """The field and the cause. `whole` stands for the field if the fault is in none."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"])) or whole
    return one_line(f"{field:.80}: {fault['msg'].removeprefix('Value error, ')}")
