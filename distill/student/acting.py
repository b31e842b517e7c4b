"""The student as a whole, for a batch of agents: perceive, think, choose."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from distill.student.network import Network, Params, Prediction, first_hidden, predict
from distill.student.perception import Bearings, Percept, after_action, first_bearings, perceive
from distill.student.trail import visits_at
from distill.world.cells import NUM_ACTIONS
from distill.world.interface import Observation
from distill.world.jitted import select_rows
from distill.world.missions import encode_mission

_WARMING = 0.2  # Added to the temperature for each action already taken on the cell.
_MAX_WARMING = 2.0


class Memory(NamedTuple):
    """The recurrent state of `B` agents."""

    bearings: Bearings
    hidden: jax.Array


class Choice(NamedTuple):
    """One step of `B` agents, with what the network read and said."""

    action: jax.Array
    percept: Percept
    prediction: Prediction


# It runs once, so optimising it would take longer than it saves.
@functools.partial(
    jax.jit,
    static_argnames=("width", "view_size"),
    compiler_options={"xla_backend_optimization_level": 0},
)
def init_params(key: jax.Array, width: int, view_size: int) -> Params:
    blank = Observation(jnp.zeros((view_size, view_size), jnp.uint8), encode_mission(""))
    _, percept = perceive(first_bearings(), blank)
    percepts = jax.tree.map(lambda part: part[None, None], percept)
    return Network(width).init(key, jnp.zeros((1, width // 2)), percepts)


def first_memory(params: Params, size: int) -> Memory:
    one = Memory(first_bearings(), first_hidden(params))
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), one)


def forget(bearings: Bearings, where: jax.Array) -> Bearings:
    """Starts new episodes. The network clears its own state when it sees that `steps` is 0."""
    return select_rows(where, jax.vmap(lambda _: first_bearings())(where), bearings)


@jax.jit
def choose(
    params: Params,
    memory: Memory,
    observation: Observation,
    noise: jax.Array,
    temperature: float | jax.Array = 1.0,
) -> tuple[Memory, Choice]:
    """Samples the actions, given Gumbel `noise` `[B, NUM_ACTIONS]`."""
    bearings, percept = jax.vmap(perceive)(memory.bearings, observation)
    percepts = jax.tree.map(lambda part: part[None], percept)
    hidden, predictions = predict(params, memory.hidden, percepts)
    prediction = Prediction(*(part[0] for part in predictions))
    action = jnp.argmax(prediction.logits / temperature + noise, axis=-1)
    memory = Memory(jax.vmap(after_action)(bearings, observation.view, action), hidden)
    return memory, Choice(action, percept, prediction)


def bar(noise: jax.Array, num_actions: int) -> jax.Array:
    """`noise` under which no action that the task lacks is ever sampled."""
    return jnp.where(jnp.arange(NUM_ACTIONS) < num_actions, noise, -jnp.inf)


def choose_seeded(
    params: Params,
    memory: Memory,
    observation: Observation,
    seeds: jax.Array,
    temperature: float,
    num_actions: int = NUM_ACTIONS,
) -> tuple[Memory, jax.Array]:
    """How a trained student acts. The randomness depends only on each episode's seed and step.

    A cold policy can circle for ever, so it warms up on cells where it has spent a while.
    """
    keys = jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(seeds), memory.bearings.steps)
    noise = jax.vmap(lambda key: jax.random.gumbel(key, (NUM_ACTIONS,)))(keys)
    visits = jax.vmap(lambda trail: visits_at(trail, 0, 0))(memory.bearings.trail)
    warmed = temperature + jnp.minimum(_WARMING * visits, _MAX_WARMING)
    memory, choice = choose(params, memory, observation, bar(noise, num_actions), warmed[:, None])
    return memory, choice.action
