"""Behaviour cloning of the policy, and of the value from the trajectories' discounted returns."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import optax

from distill.demos.trajectories import Trajectories
from distill.settings import Settings
from distill.student.acting import Memory, first_memory, forget
from distill.student.network import Params, Prediction, predict
from distill.student.perception import Bearings, Percept, after_action, perceive
from distill.student.streams import Unroll, stream_unrolls

_WEIGHT_DECAY = 0.1
_LABEL_SMOOTHING = 0.004  # Leaves every useful action likely enough for PPO to try it.


class CloneState(NamedTuple):
    params: Params
    optimiser: optax.OptState
    memory: Memory
    key: jax.Array


def clone(
    params: Params,
    data: Trajectories,
    settings: Settings,
    on_update: Callable[[int, jax.Array], None] = lambda done, loss: None,
) -> Params:
    """`params` after `settings.clone_updates` steps of cloning."""
    size, key = settings.clone_batch, jax.random.key(settings.seed)
    unrolls = stream_unrolls(data, settings.unroll, size, settings.discount, settings.seed)
    state = _first_state(params, key, settings)
    for done in range(1, settings.clone_updates + 1):
        state, loss = cloning_update(state, next(unrolls), settings)
        on_update(done, loss)
    return state.params


def cloning_loss(
    prediction: Prediction, percepts: Percept, unroll: Unroll, value_cost: float
) -> jax.Array:
    labels = jax.nn.one_hot(unroll.actions, prediction.logits.shape[-1])
    targets = labels + _LABEL_SMOOTHING * ~percepts.is_futile
    policy_loss = optax.softmax_cross_entropy(prediction.logits, targets).mean()
    return policy_loss + value_cost * optax.squared_error(prediction.value, unroll.returns).mean()


@functools.partial(jax.jit, static_argnames="settings")
def cloning_update(
    state: CloneState, unroll: Unroll, settings: Settings
) -> tuple[CloneState, jax.Array]:
    key, dropout_key = jax.random.split(state.key)
    bearings, percepts = jax.lax.scan(_follow, state.memory.bearings, unroll)
    percepts = _drop_features(dropout_key, percepts, settings.clone_dropout)

    def loss_of(params: Params) -> tuple[jax.Array, jax.Array]:
        hidden, prediction = predict(params, state.memory.hidden, percepts)
        return cloning_loss(prediction, percepts, unroll, settings.value_cost), hidden

    (loss, hidden), grads = jax.value_and_grad(loss_of, has_aux=True)(state.params)
    updates, optimiser = _optimiser(settings).update(grads, state.optimiser, state.params)
    params = optax.apply_updates(state.params, updates)
    return CloneState(params, optimiser, Memory(bearings, hidden), key), loss


@functools.partial(jax.jit, static_argnames="settings")
def _first_state(params: Params, key: jax.Array, settings: Settings) -> CloneState:
    memory = first_memory(params, settings.clone_batch)
    return CloneState(params, _optimiser(settings).init(params), memory, key)


def _follow(bearings: Bearings, now: Unroll) -> tuple[Bearings, Percept]:
    """Perceives one step as the student would, had it taken the demonstrated actions."""
    bearings, percept = jax.vmap(perceive)(forget(bearings, now.is_first), now.observations)
    after = jax.vmap(after_action)(bearings, now.observations.view, now.actions)
    return after, percept


def _drop_features(key: jax.Array, percepts: Percept, rate: float) -> Percept:
    """Dropout with one mask for each unroll, so that the GRU cannot fill in what is hidden."""
    kept = jax.random.bernoulli(key, 1 - rate, percepts.features.shape[1:])
    return percepts._replace(features=percepts.features * kept / (1 - rate))


def _optimiser(settings: Settings) -> optax.GradientTransformation:
    schedule = optax.linear_schedule(settings.clone_learning_rate, 0, settings.clone_updates)
    return optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=_WEIGHT_DECAY)
    )
