"""The student's sense of where things are: the part of its memory that has no weights.

Ten layouts are too few to learn dead reckoning from. So for each of a few sorts of thing, this
keeps where the nearest one was last seen, relative to the agent, and moves that as the agent moves.
It reads the view, the mission and the agent's own actions, and knows nothing of any task.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from distill.world import cells
from distill.world.cells import colour_of, kind_of
from distill.world.interface import Observation
from distill.world.missions import MAX_MENTIONS
from distill.world.sight import view_offsets

_KINDS = (cells.GOAL, *cells.ITEMS, *cells.DOORS)
_LOCKED_DOOR = _KINDS.index(cells.LOCKED_DOOR)
NUM_SORTS = len(_KINDS) + MAX_MENTIONS + 2


class Landmarks(NamedTuple):
    """One landmark of each sort. All fields are int32 `[NUM_SORTS]`."""

    code: jax.Array
    """The cell as it was last seen, or `UNSEEN` if no such thing is known."""
    ahead: jax.Array
    right: jax.Array


def no_landmarks() -> Landmarks:
    return Landmarks(*jnp.zeros((3, NUM_SORTS), jnp.int32))


def move(marks: Landmarks, action: jax.Array, advanced: jax.Array) -> Landmarks:
    """The same places, after the agent has turned or, if `advanced`, stepped forward."""
    turn = (action == cells.RIGHT).astype(int) - (action == cells.LEFT)
    return marks._replace(
        ahead=jnp.where(turn == 0, marks.ahead - advanced, turn * marks.right),
        right=jnp.where(turn == 0, marks.right, -turn * marks.ahead),
    )


def look(marks: Landmarks, observation: Observation) -> Landmarks:
    """Takes the nearest thing of each sort in view, and forgets those that are seen to be gone."""
    size = len(observation.view)
    ahead, right = (offsets.ravel() for offsets in view_offsets(size))
    distance = np.abs(ahead) + np.abs(right)
    order = np.argsort(distance, kind="stable")[1:]  # Nearest first, without the agent's own cell.
    ahead, right, codes = ahead[order], right[order], observation.view.ravel()[order]

    matches = _match_sorts(marks, observation, codes)
    ranks = np.arange(len(order) + 1, dtype=np.min_scalar_type(len(order)))  # Bytes are quickest.
    nearest = jnp.min(jnp.where(matches, ranks[:-1], ranks[-1]), axis=1).astype(int)
    in_view = Landmarks(
        *(jnp.asarray(x, int).at[nearest].get(mode="clip") for x in (codes, ahead, right))
    )
    code = jnp.where(is_in_view(marks, observation.view), cells.UNSEEN, marks.code)
    remembered = marks._replace(code=code)
    return jax.tree.map(lambda a, b: jnp.where(nearest < len(order), a, b), in_view, remembered)


def is_in_view(marks: Landmarks, view: jax.Array) -> jax.Array:
    column, row = marks.right + len(view) // 2, len(view) - 1 - marks.ahead
    there = view.at[column, row].get(
        mode="fill", fill_value=cells.UNSEEN, wrap_negative_indices=False
    )
    return (there != cells.UNSEEN) & ((marks.ahead != 0) | (marks.right != 0))


def _match_sorts(marks: Landmarks, observation: Observation, codes: jax.Array) -> jax.Array:
    """bool `[NUM_SORTS, cells]`. The sorts are each kind of object, each thing that the mission
    names, the locked door of the colour in hand, and the key of the locked door's colour."""
    view, mission = observation
    held, lock = view[len(view) // 2, -1].astype(int), marks.code[_LOCKED_DOOR]
    kinds = [1 << np.array(_KINDS), mission.kinds, 1 << np.array([cells.LOCKED_DOOR, cells.KEY])]
    paired = jnp.stack([(held != cells.EMPTY) << colour_of(held), (lock != 0) << colour_of(lock)])
    colours: list[ArrayLike] = [np.full(len(_KINDS), 0xFF), mission.colours, paired]
    has_kind = jnp.concatenate(kinds)[:, None] >> kind_of(codes)
    has_colour = jnp.concatenate(colours)[:, None] >> colour_of(codes)
    return has_kind & has_colour & 1 == 1
