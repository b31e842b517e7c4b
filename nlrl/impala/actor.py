"""The actor: one pure step from the newest frames to actions, and a shell that plays a pool."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from nlrl.envs.pool import Pool, TimeStep
from nlrl.experiment.errors import UserError
from nlrl.impala.placement import COPIED, SPLIT, on_each_device, one_device, place
from nlrl.networks.actor_critic import frames_seen
from nlrl.networks.arithmetic import in_pieces


class ActorState(NamedTuple):
    observations: Array | np.ndarray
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
    logits = in_pieces(lambda piece: network.apply(params, piece)[0], observations)
    log_policy = jax.nn.log_softmax(logits.astype(jnp.float32))
    keys = jax.vmap(jax.random.split)(state.keys)
    actions = jax.vmap(jax.random.categorical)(keys[:, 0], log_policy)
    log_probs = jnp.take_along_axis(log_policy, actions[:, None], axis=1)[:, 0]
    return ActorState(observations, keys[:, 1]), Choice(actions, log_probs, frame)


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


def make_actors(
    network: nn.Module, params: Any, pools: list[Pool], keys: Array, mesh: Mesh | None = None
) -> list[Actor]:
    """An actor for each of several equal pools, from a key for each of their games.

    They share one compiled step, which splits a pool over this host's devices in `mesh`.
    """
    mesh = (mesh or one_device()).local_mesh
    size, frame_shape = pools[0].size, pools[0].frame_shape
    shape = (size, frames_seen(network), *frame_shape)
    _check_outputs(network, params, shape, pools[0].num_actions)
    states = [
        place(ActorState(np.zeros(shape, np.uint8), each), mesh, SPLIT)
        for each in jnp.split(keys, len(pools))
    ]
    seen = place((np.zeros((size, *frame_shape), np.uint8), np.zeros(size, bool)), mesh, SPLIT)
    step = on_each_device(partial(actor_step, network), mesh, (COPIED, SPLIT, SPLIT, SPLIT), SPLIT)
    lowered = jax.jit(step, donate_argnums=1).lower(place(params, mesh, COPIED), states[0], *seen)
    compiled = lowered.compile()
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
