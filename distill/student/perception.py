"""From one agent's observations to the network's input. Nothing here is learned."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from distill.student import landmarks
from distill.student.landmarks import Landmarks
from distill.student.trail import Trail, extend, no_trail, visits_at
from distill.world import cells
from distill.world.interface import Observation
from distill.world.rules import interact
from distill.world.sight import view_offsets

# Each sort of a task's own object shows as a pair of planes that nothing else lights together.
_PLANES = (
    (cells.UNSEEN,),
    (cells.WALL, cells.OWN_OBSTACLE, cells.OWN_WALL),
    (cells.LAVA, cells.OWN_FLOOR, cells.OWN_ITEM),
    (*cells.SHUT_DOORS, cells.OWN_FLOOR, cells.OWN_WALL),
    (*cells.ITEMS, cells.OWN_ITEM, cells.OWN_OBSTACLE),
)
_PLANE_BITS = np.array([sum(1 << kind for kind in kinds) for kinds in _PLANES])
_THRESHOLDS = (0, 1, 3)  # Beside, near, and out of a sideways view.
_NO_ACTION = cells.NUM_ACTIONS


class Bearings(NamedTuple):
    """What the agent has kept of its episode so far."""

    landmarks: Landmarks
    trail: Trail
    last_action: jax.Array
    steps: jax.Array


class Percept(NamedTuple):
    """The network's input."""

    features: jax.Array
    """float32 `[..., F]`."""
    is_futile: jax.Array
    """bool `[..., NUM_ACTIONS]`: the actions that, by the base rules, would change nothing."""
    steps: jax.Array
    """int32 `[...]`: 0 where an episode begins."""


def first_bearings() -> Bearings:
    return Bearings(landmarks.no_landmarks(), no_trail(), jnp.int32(_NO_ACTION), jnp.int32(0))


@jax.jit
def perceive(bearings: Bearings, observation: Observation) -> tuple[Bearings, Percept]:
    view = observation.view
    marks = landmarks.look(bearings.landmarks, observation)
    parts = [
        _PLANE_BITS[:, None] >> cells.kind_of(view.ravel()) & 1 == 1,
        visits_at(bearings.trail, *view_offsets(len(view))) > 0,
        *_describe(_held(view)),
        *_describe(_front(view)),
        *_locate(marks, view),
        jnp.arange(cells.NUM_ACTIONS) == bearings.last_action,
    ]
    flags = jnp.concatenate([part.ravel() for part in parts])
    features = jnp.concatenate([flags, observation.mission.sketch], dtype=jnp.float32)
    return bearings._replace(landmarks=marks), Percept(features, _futile(view), bearings.steps)


@jax.jit
def after_action(bearings: Bearings, view: jax.Array, action: jax.Array) -> Bearings:
    advanced = (action == cells.FORWARD) & cells.is_any(_front(view), cells.ENTERABLE)
    marks = landmarks.move(bearings.landmarks, action, advanced)
    trail = extend(bearings.trail, action, advanced)
    return Bearings(marks, trail, action.astype(jnp.int32), bearings.steps + 1)


def _futile(view: jax.Array) -> jax.Array:
    actions, front = jnp.arange(cells.NUM_ACTIONS), _front(view).astype(jnp.uint16)
    new_front, _ = interact(actions, front, _held(view).astype(jnp.uint16))
    is_interaction = (actions >= cells.PICK_UP) & (actions <= cells.TOGGLE)
    is_bump = (actions == cells.FORWARD) & ~cells.is_any(front, cells.ENTERABLE)
    is_by_base_rules = ~cells.is_any(front, cells.OWN) & ~cells.is_any(_held(view), cells.OWN)
    return is_bump | (is_interaction & is_by_base_rules & (new_front == front))


def _held(view: jax.Array) -> jax.Array:
    return view[len(view) // 2, -1]


def _front(view: jax.Array) -> jax.Array:
    return view[len(view) // 2, -2]


def _describe(code: jax.Array) -> list[jax.Array]:
    is_coloured = cells.is_any(code, (*cells.ITEMS, *cells.DOORS, cells.FLOOR, *cells.OWN))
    return [
        jnp.arange(cells.NUM_KINDS) == cells.kind_of(code),
        (jnp.arange(len(cells.COLOURS)) == cells.colour_of(code)) & is_coloured,
    ]


def _locate(marks: Landmarks, view: jax.Array) -> list[jax.Array]:
    """Coarse yes-or-no facts about each landmark, which carry over between layouts."""
    ahead, right = marks.ahead, marks.right
    facts = [
        landmarks.is_in_view(marks, view),
        ahead == 0,
        right == 0,
        (right == 0) & (ahead == 1),
        cells.is_any(marks.code, cells.SHUT_DOORS),
        *(offset > limit for offset in (ahead, -ahead, right, -right) for limit in _THRESHOLDS),
    ]
    is_known = marks.code != cells.UNSEEN
    return [is_known, jnp.stack(facts) & is_known]
