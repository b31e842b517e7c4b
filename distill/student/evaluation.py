"""Plays one whole episode on each of a list of levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from distill.student.acting import Memory, choose_seeded, first_memory, forget
from distill.student.network import Params
from distill.student.together import for_each
from distill.world.interface import IDLE, World, check_levels
from distill.world.jitted import JittedWorld
from nlrl.experiment.devices import default_device

# A slot takes the next level when its own ends. On a CPU, few slots make one long episode cheap.
_CPU_SLOTS, _ACCELERATOR_SLOTS = 32, 1024
# Lists are padded to a multiple of this, so that validation and the test share one program.
_PADDING = 2048
_NO_LIMIT = 2**31 - 1


class _Pool(NamedTuple):
    state: Any
    memory: Memory
    playing: jax.Array
    """int32 `[slots]`: places in the list of levels. From `wanted` on, a slot is idle."""
    wanted: jax.Array
    """How many of the levels to play."""
    steps: jax.Array
    returns: jax.Array
    wins: jax.Array


class Played(NamedTuple):
    """For each level."""

    returns: np.ndarray
    wins: np.ndarray


def evaluate(params: Params, world: World, levels: np.ndarray, temperature: float) -> np.ndarray:
    """The return on each of `levels`. An episode's actions are sampled with its level as seed."""
    return evaluate_each([params], world, levels, temperature)[0].returns


def evaluate_each(
    students: Sequence[Params],
    world: World,
    levels: np.ndarray,
    temperature: float,
    step_limit: int = _NO_LIMIT,
) -> list[Played]:
    """For each student. After `step_limit` steps it ends its episodes and starts no more."""
    check_levels(levels, len(world))
    is_wide = default_device().platform != "cpu" and isinstance(world, JittedWorld)
    padded = np.pad(np.asarray(levels, np.int32), (0, -len(levels) % _PADDING), "edge")
    shared = world, padded, len(levels), temperature, step_limit
    members = [(params,) for params in students]
    played = for_each(_play, members, *shared, slots=_ACCELERATOR_SLOTS if is_wide else _CPU_SLOTS)
    return [
        Played(returns[:count], wins[:count]) for returns, wins, count in jax.device_get(played)
    ]


def _play(
    params: Params,
    world: World,
    levels: jax.Array,
    count: int,
    temperature: float,
    step_limit: int,
    slots: int,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    def advance(pool: _Pool) -> _Pool:
        is_busy, observation = pool.playing < pool.wanted, world.observe(pool.state)
        seeds = levels.at[pool.playing].get(mode="clip")
        memory, actions = choose_seeded(
            params, pool.memory, observation, seeds, temperature, world.num_actions
        )
        state, outcome = world.step(pool.state, jnp.where(is_busy, actions, IDLE))
        returns = pool.returns.at[pool.playing].add(outcome.reward * is_busy, mode="drop")
        wins = pool.wins.at[pool.playing].max(outcome.won & is_busy, mode="drop")
        ended, newest = is_busy & (outcome.terminated | outcome.truncated), pool.playing.max()
        wanted = jnp.where(pool.steps < step_limit, pool.wanted, pool.wanted.clip(max=newest + 1))
        playing = jnp.where(ended, newest + jnp.cumsum(ended), pool.playing)
        state = world.restart(state, ended, levels.at[playing].get(mode="clip"))
        memory = memory._replace(bearings=forget(memory.bearings, ended))
        return _Pool(state, memory, playing, wanted, pool.steps + is_busy.sum(), returns, wins)

    state, memory = world.reset(levels[:slots]), first_memory(params, slots)
    counts = jnp.int32(count), jnp.int32(0)
    totals = jnp.zeros(len(levels)), jnp.zeros(len(levels), bool)
    first = _Pool(state, memory, jnp.arange(slots), *counts, *totals)
    last = jax.lax.while_loop(lambda pool: pool.playing.min() < pool.wanted, advance, first)
    return last.returns, last.wins, last.wanted
