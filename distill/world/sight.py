"""What an agent can see. A view is indexed `[column, row]`, with the agent at the bottom middle."""

from typing import Any

import numpy as np


def view_offsets(size: int) -> tuple[np.ndarray, np.ndarray]:
    """How far ahead of the agent each cell of a view lies, and how far to its right."""
    column, row = np.indices((size, size))
    return size - 1 - row, column - size // 2


def spread_light(lit: Any, clear: Any, size: int) -> tuple[Any, Any]:
    """Farama's visibility rule for one row, on bit masks with a bit for each column.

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
