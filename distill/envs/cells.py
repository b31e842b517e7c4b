"""Cells and views. A cell is one byte: its kind in bits 0 to 3 and its colour in bits 4 to 6.

The functions take Python integers, NumPy arrays and JAX arrays alike. Stored trajectories hold
these codes, so the numbers never change.

A view is indexed `[column, row]`, with the agent at the bottom middle.
"""

import functools
import operator
from typing import Any

import numpy as np

# MiniGrid's own numbers, except that each state of a door is a kind.
UNSEEN, EMPTY, WALL, FLOOR, OPEN_DOOR, KEY, BALL, BOX, GOAL, LAVA = range(10)
CLOSED_DOOR, LOCKED_DOOR = 11, 12
NUM_KINDS = 13
MINIGRID_KINDS = (*range(10), CLOSED_DOOR, LOCKED_DOOR)

# A task's own objects go by what they do. `legend.Legend` has what they are.
OWN = OWN_FLOOR, OWN_ITEM, OWN_OBSTACLE, OWN_WALL = 10, 13, 14, 15
_STAND_INS = {OWN_FLOOR: FLOOR, OWN_ITEM: BALL, OWN_OBSTACLE: BOX, OWN_WALL: WALL}

COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")

ITEMS = (KEY, BALL, BOX)
SHUT_DOORS = (CLOSED_DOOR, LOCKED_DOOR)
DOORS = (OPEN_DOOR, *SHUT_DOORS)
OPAQUE = (WALL, OWN_WALL, *SHUT_DOORS)
OPEN = (EMPTY, FLOOR, OWN_FLOOR, OPEN_DOOR)
ENTERABLE = (*OPEN, GOAL, LAVA)

LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = range(7)
NUM_ACTIONS = 7
ACTION_NAMES = ("left", "right", "forward", "pickup", "drop", "toggle", "done")

# A step ahead for each of MiniGrid's directions: east, south, west, north. y grows southwards.
AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))


def cell(kind: Any, colour: Any = 0) -> Any:
    """The code for a kind and a colour."""
    return kind | colour << 4


def kind_of(code: Any) -> Any:
    """From 0 to 15."""
    return code & 15


def colour_of(code: Any) -> Any:
    """An index into `COLOURS`."""
    return code >> 4 & 7


def is_any(code: Any, kinds: tuple[int, ...]) -> Any:
    """Whether the cell is of one of `kinds`."""
    return functools.reduce(operator.or_, [kind_of(code) == kind for kind in kinds])


def is_image(image: np.ndarray) -> bool:
    """Whether it has the shape and type of a view: integers `[n, n, 3]`, with n odd."""
    is_square = image.ndim == 3 and image.shape[1:] == (len(image), 3)
    return is_square and len(image) % 2 == 1 and len(image) > 1 and image.dtype.kind in "iu"


def to_image(codes: Any) -> Any:
    """MiniGrid's (type, colour, state) triples `[..., 3]` for codes `[...]`.

    A task's own objects come out as the most alike of MiniGrid's. `Legend.to_image` is exact.
    """
    return codes.__array_namespace__().take(_TRIPLES, codes, axis=0, mode="clip")


def _triple(code: int) -> tuple[int, int, int]:
    if (kind := kind_of(code)) in SHUT_DOORS:
        return OPEN_DOOR, colour_of(code), kind - (CLOSED_DOOR - 1)
    return _STAND_INS.get(kind, kind), colour_of(code), 0


_TRIPLES = np.array([_triple(code) for code in range(256)], np.uint8)


def view_offsets(size: int) -> tuple[np.ndarray, np.ndarray]:
    """How far ahead of the agent each cell of a view lies, and how far to its right."""
    column, row = np.indices((size, size))
    return size - 1 - row, column - size // 2


def spread_light(lit: Any, clear: Any, size: int) -> tuple[Any, Any]:
    """MiniGrid's visibility rule for one row, on bit masks with a bit for each column.

    Light enters the row at `lit`, and passes sideways and onwards through `clear` cells.
    Returns the cells of this row that are seen, and those where light enters the next.
    """
    onwards = 0
    rightwards = [(column, column + 1) for column in range(size - 1)]
    leftwards = [(column, column - 1) for column in range(size - 1, 0, -1)]
    for column, beside in rightwards + leftwards:
        passes = (lit & clear) >> column & 1
        lit = lit | passes << beside
        onwards = onwards | passes << column | passes << beside
    return lit, onwards
