"""The actor: one pure step from the newest frames to actions, and a shell that plays a pool."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlrl.envs.pool import Pool, TimeStep
from nlrl.experiment.errors import UserError
from nlrl.networks.actor_critic import frames_seen
from nlrl.networks.arithmetic import piece_size


class ActorState(NamedTuple):
    observations: Array
    """uint8 `[N, K, H, W]`, oldest frame first."""
    keys: Array
    """`[N]`. With a key for each game, the split into pools has no bearing on the actions."""


class Choice(NamedTuple):
    """An actor step's outputs. All but the actions stay on the device, for the learner."""

    actions: Array
    log_probs: Array
    frame: Array


def actor_step(
    network: nn.Module, params: Any, state: ActorState, frame: Array, first: Array
) -> tuple[ActorState, Choice]:
    """Stacks `frame` `[N, H, W]` on the frames before it, and samples an action in each game."""
    shifted = jnp.concatenate([state.observations[:, 1:], frame[:, None]], axis=1)
    observations = jnp.where(first[:, None, None, None], frame[:, None], shifted)
    log_policy = jax.nn.log_softmax(_logits(network, params, observations))
    keys = jax.vmap(jax.random.split)(state.keys)
    actions = jax.vmap(jax.random.categorical)(keys[:, 0], log_policy)
    log_probs = jnp.take_along_axis(log_policy, actions[:, None], axis=1)[:, 0]
    return ActorState(observations, keys[:, 1]), Choice(actions, log_probs, frame)


def _logits(network: nn.Module, params: Any, observations: Array) -> Array:
    def on_piece(piece: Array) -> Array:
        return jnp.asarray(network.apply(params, piece)[0], jnp.float32)

    size = piece_size(observations.shape)
    if size == len(observations):
        return on_piece(observations)
    pieces = observations.reshape(-1, size, *observations.shape[1:])
    return jax.lax.collapse(jax.lax.map(on_piece, pieces), 0, 2)


class Actor:
    """Plays the games of one pool, and keeps their scores."""

    def __init__(self, pool: Pool, compiled_step: jax.stages.Compiled, state: ActorState) -> None:
        self.pool = pool
        self._compiled_step = compiled_step
        self._state = state
        self.scores = np.zeros(pool.size)
        """Of each game so far; final where the latest time step is `last`."""

    def act(self, params: Any, time_step: TimeStep) -> Choice:
        """Answers the pool's latest time step with one jitted call."""
        self._state, choice = self._compiled_step(
            params, self._state, time_step.frame, time_step.first
        )
        self.scores = np.where(time_step.first, 0, self.scores + time_step.reward)
        return choice


def make_actors(network: nn.Module, params: Any, pools: list[Pool], key: Array) -> list[Actor]:
    """An actor for each of several equal pools. They share one compiled step."""
    size, frame_shape = pools[0].size, pools[0].frame_shape
    shape = (size, frames_seen(network), *frame_shape)
    _check_outputs(network, params, shape, pools[0].num_actions)
    keys = jax.random.split(key, len(pools) * size).reshape(len(pools), size)
    states = [ActorState(jnp.zeros(shape, jnp.uint8), each) for each in keys]
    frame, first = np.zeros((size, *frame_shape), np.uint8), np.zeros(size, bool)
    step = jax.jit(partial(actor_step, network), donate_argnums=1)
    compiled = step.lower(params, states[0], frame, first).compile()
    return [Actor(pool, compiled, state) for pool, state in zip(pools, states, strict=True)]


def _check_outputs(
    network: nn.Module, params: Any, shape: tuple[int, ...], num_actions: int
) -> None:
    outputs = jax.eval_shape(network.apply, params, jax.ShapeDtypeStruct(shape, jnp.uint8))
    found, expected = jax.tree.map(jnp.shape, outputs), ((shape[0], num_actions), (shape[0],))
    if found != expected:
        raise UserError(
            f"For frames of shape {shape} in a game with {num_actions} actions, the network must "
            f"return (logits, values) with shapes {expected}, not {found}."
        )
