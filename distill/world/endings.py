"""The ways to win or lose that tasks add to the goal and the lava. Each is a `rules.Ending`."""

import jax
import jax.numpy as jnp

from distill.world import cells
from distill.world.rules import TARGET, State, position_at, read

Verdict = tuple[jax.Array, jax.Array]


def base_rules(before: State, action: jax.Array, after: State) -> Verdict:
    return jnp.bool(False), jnp.bool(False)


def pick_up_target(before: State, action: jax.Array, after: State) -> Verdict:
    return (action == cells.PICK_UP) & _is_target(after.carrying), jnp.bool(False)


def fetch_only_target(before: State, action: jax.Array, after: State) -> Verdict:
    won = _is_target(after.carrying)
    return won, (after.carrying != cells.EMPTY) & ~won


def open_door(before: State, action: jax.Array, after: State) -> Verdict:
    return (action == cells.TOGGLE) & _is_open(after, door=0), jnp.bool(False)


def open_doors_in_order(before: State, action: jax.Array, after: State) -> Verdict:
    won = _is_open(after, door=1) & _is_open(before, door=0)
    too_soon = _is_open(after, door=1) | (_is_open(after, door=0) & _is_open(before, door=1))
    return won, too_soon & ~won


def babyai_pick_up(before: State, action: jax.Array, after: State) -> Verdict:
    return (before.carrying == cells.EMPTY) & _is_target(after.carrying), jnp.bool(False)


def babyai_open(before: State, action: jax.Array, after: State) -> Verdict:
    front = read(after, *position_at(after, ahead=1))
    is_open = cells.kind_of(front) == cells.OPEN_DOOR
    return (action == cells.TOGGLE) & is_open & _is_target(front), jnp.bool(False)


def _is_target(code: jax.Array) -> jax.Array:
    return code & TARGET != 0


def _is_open(state: State, door: int) -> jax.Array:
    return cells.kind_of(read(state, *state.doors[door])) == cells.OPEN_DOOR
