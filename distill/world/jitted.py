"""The fast world: the jitted rules over a bank of Farama's layouts, all on the device."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from distill.world import cells, rules
from distill.world.interface import Observation, check_levels
from distill.world.layouts import Layout
from distill.world.missions import MissionCode, encode_mission


class Batch(NamedTuple):
    games: rules.State
    levels: jax.Array


class JittedWorld(struct.PyTreeNode):
    """A `World` of pure functions."""

    starts: rules.State
    missions: MissionCode
    ending: rules.Ending = struct.field(pytree_node=False)

    @classmethod
    def of(cls, layouts: Sequence[Layout], missions: Sequence[str]) -> Self:
        starts = stack([layout.start for layout in layouts])
        codes = stack([encode_mission(mission) for mission in missions])
        return jax.device_put(cls(starts, codes, layouts[0].ending))

    @property
    def num_actions(self) -> int:
        return cells.NUM_ACTIONS

    def __len__(self) -> int:
        return len(self.starts.x)

    def reset(self, levels: jax.Array) -> Batch:
        check_levels(levels, len(self))
        return Batch(_take(self.starts, levels), levels)

    def step(self, state: Batch, actions: jax.Array) -> tuple[Batch, rules.Outcome]:
        step = jax.vmap(functools.partial(rules.step, ending=self.ending))
        games, outcome = step(state.games, actions)
        return Batch(games, state.levels), outcome

    def restart(self, state: Batch, where: jax.Array, levels: jax.Array) -> Batch:
        return select_rows(where, self.reset(levels), state)

    def observe(self, state: Batch) -> Observation:
        return Observation(jax.vmap(rules.observe)(state.games), _take(self.missions, state.levels))


def stack(rows: Sequence[Any]) -> Any:
    """Named tuples of arrays as one named tuple, with a new first axis."""
    return type(rows[0])(*map(np.array, zip(*rows, strict=True)))


def select_rows(where: jax.Array, chosen: Any, others: Any) -> Any:
    """For each row of a batch, that of the pytree `chosen` if `where`, or else of `others`."""
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(where, a, b), chosen, others)


def _take(bank: Any, rows: jax.Array) -> Any:
    options: dict[str, Any] = {"mode": "fill", "fill_value": 0, "wrap_negative_indices": False}
    return jax.tree.map(lambda column: column.at[rows].get(**options), bank)
