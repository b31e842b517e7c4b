"""Behaviour cloning of the policy, and of the value from the trajectories' discounted returns."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import optax

from distill.demos.trajectories import Trajectories
from distill.settings import Settings
from distill.student.acting import Memory, first_memory, forget
from distill.student.network import Params, Prediction, predict
from distill.student.perception import Bearings, Percept, after_action, perceive
from distill.student.streams import Unroll, stream_unrolls
from distill.student.together import for_each

_WEIGHT_DECAY = 0.1
_LABEL_SMOOTHING = 0.004  # Leaves every useful action likely enough for PPO to try it.


class CloneState(NamedTuple):
    params: Params
    optimiser: optax.OptState
    memory: Memory
    key: jax.Array


def clone(
    params: Params, data: Trajectories, settings: Settings, reward_scale: float | None = None
) -> Params:
    """`params` after `settings.clone_updates` steps of cloning. See `rewards` for the scale."""
    for clones, _ in cloning_updates([(params, data, settings.seed)], settings, reward_scale):
        (params,) = clones
    return params


def cloning_updates(
    pupils: Sequence[tuple[Params, Trajectories, int]],
    settings: Settings,
    reward_scale: float | None = None,
) -> Iterator[tuple[list[Params], list[jax.Array]]]:
    """Clones each (parameters, data, seed) together. Yields parameters and losses at each step."""
    settings = settings.for_learning()
    states = [_first_state(params, jax.random.key(seed), settings) for params, _, seed in pupils]
    streams = [
        stream_unrolls(
            data, settings.unroll, settings.clone_batch, settings.discount, seed, reward_scale
        )
        for _, data, seed in pupils
    ]
    for _ in range(settings.clone_updates):
        members = list(zip(states, map(next, streams), strict=True))
        updated = for_each(cloning_update, members, settings=settings)
        states = [state for state, _ in updated]
        yield [state.params for state in states], [loss for _, loss in updated]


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
