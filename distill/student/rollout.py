"""Gathers experience for PPO.

An episode that has ended takes one more step, which only looks at its last observation. That
gives the value from which a time limit bootstraps, and it is left out of every loss.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from distill.student.acting import Choice, Memory, bar, choose, first_memory, forget
from distill.student.network import Params
from distill.world.cells import NUM_ACTIONS
from distill.world.interface import IDLE, World


class Actors(NamedTuple):
    """`B` episodes under way."""

    state: Any
    memory: Memory
    has_ended: jax.Array
    earned: jax.Array
    """The sum of each episode's rewards so far."""


class Rollout(NamedTuple):
    """All `[T, B, ...]`."""

    choice: Choice
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    won: jax.Array
    is_real: jax.Array
    """False for the extra step after an episode's end."""
    earned: jax.Array
    """In the episode so far, this step included."""


def start_actors(
    params: Params, world: World, levels: jax.Array, size: int, key: jax.Array
) -> Actors:
    state = world.reset(jax.random.choice(key, levels, (size,)))
    return Actors(state, first_memory(params, size), jnp.zeros(size, bool), jnp.zeros(size))


def roll_out(
    params: Params, world: World, levels: jax.Array, actors: Actors, length: int, key: jax.Array
) -> tuple[Actors, Rollout, jax.Array]:
    """`length` steps on levels drawn from `levels`, and the value of the state after the last."""
    shape = (length, len(actors.has_ended))
    action_key, level_key = jax.random.split(key)
    noise = bar(jax.random.gumbel(action_key, (*shape, NUM_ACTIONS)), world.num_actions)
    fresh = jax.random.choice(level_key, levels, shape)

    def advance(actors: Actors, drawn: tuple[jax.Array, jax.Array]) -> tuple[Actors, Rollout]:
        (noise, fresh), is_real = drawn, ~actors.has_ended
        memory, choice = choose(params, actors.memory, world.observe(actors.state), noise)
        state, outcome = world.step(actors.state, jnp.where(is_real, choice.action, IDLE))
        terminated, truncated = outcome.terminated & is_real, outcome.truncated & is_real
        state = world.restart(state, actors.has_ended, fresh)
        memory = memory._replace(bearings=forget(memory.bearings, actors.has_ended))
        reward, won = outcome.reward * is_real, outcome.won & is_real
        earned = (actors.earned + reward) * is_real
        step = Rollout(choice, reward, terminated, truncated, won, is_real, earned)
        return Actors(state, memory, terminated | truncated, earned), step

    actors, rollout = jax.lax.scan(advance, actors, (noise, fresh))
    _, last = choose(params, actors.memory, world.observe(actors.state), noise[0])
    return actors, rollout, last.prediction.value
