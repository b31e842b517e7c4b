"""Plays one whole episode on each of a list of levels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from distill.student.acting import Memory, choose_seeded, first_memory, forget
from distill.student.network import Params
from distill.world.interface import IDLE, World

# Few enough that one long episode costs little. A slot takes the next level when its own ends.
_SLOTS = 32


class _Pool(NamedTuple):
    state: Any
    memory: Memory
    playing: jax.Array
    """int32 `[slots]`: places in the list of levels. Past its end, a slot is idle."""
    returns: jax.Array


@jax.jit
def evaluate(params: Params, world: World, levels: jax.Array, temperature: float) -> jax.Array:
    """The return on each of `levels`. An episode's actions are sampled with its level as seed."""
    count, slots = len(levels), min(len(levels), _SLOTS)

    def advance(pool: _Pool) -> _Pool:
        is_busy, observation = pool.playing < count, world.observe(pool.state)
        seeds = levels.at[pool.playing].get(mode="clip")
        memory, actions = choose_seeded(params, pool.memory, observation, seeds, temperature)
        state, outcome = world.step(pool.state, jnp.where(is_busy, actions, IDLE))
        returns = pool.returns.at[pool.playing].add(outcome.reward, mode="drop")
        ended = is_busy & (outcome.terminated | outcome.truncated)
        playing = jnp.where(ended, pool.playing.max() + jnp.cumsum(ended), pool.playing)
        state = world.restart(state, ended, levels.at[playing].get(mode="clip"))
        memory = memory._replace(bearings=forget(memory.bearings, ended))
        return _Pool(state, memory, playing, returns)

    state, memory = world.reset(levels[:slots]), first_memory(params, slots)
    first = _Pool(state, memory, jnp.arange(slots), jnp.zeros(count))
    return jax.lax.while_loop(lambda pool: pool.playing.min() < count, advance, first).returns
