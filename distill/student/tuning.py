"""Fine-tuning in rounds: some PPO updates, then a validation that may crown a new best policy."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from distill.settings import Settings
from distill.student.network import Params
from distill.student.ppo import OPTIMISER, Learner, Losses, make_batch, ppo_update
from distill.student.rollout import Actors, roll_out, start_actors
from distill.world.interface import World


class TuningState(NamedTuple):
    """All that a checkpoint holds."""

    learner: Learner
    updates: jax.Array
    best_params: Params
    best_return: jax.Array
    cloned_params: Params
    actors: Actors | None = None
    """The episodes under way. They outlast a round, so its length changes nothing."""


class _Carry(NamedTuple):
    learner: Learner
    actors: Actors
    sums: dict[str, jax.Array]


@jax.jit
def start_tuning(params: Params) -> TuningState:
    learner = Learner(params, OPTIMISER.init(params))
    return TuningState(learner, jnp.int32(0), params, jnp.float32(-jnp.inf), params)


@jax.jit
def keep_best(state: TuningState, validation_return: jax.Array) -> TuningState:
    is_better = validation_return > state.best_return
    return state._replace(
        best_params=optax.tree.where(is_better, state.learner.params, state.best_params),
        best_return=jnp.maximum(validation_return, state.best_return),
    )


def with_actors(
    state: TuningState, key: jax.Array, world: World, levels: jax.Array, envs: int
) -> TuningState:
    """`state`, with `envs` new episodes if it has none under way."""
    if state.actors is not None:
        return state
    key = jax.random.fold_in(jax.random.split(key)[0], state.updates)
    return state._replace(actors=start_actors(state.learner.params, world, levels, envs, key))


@functools.partial(jax.jit, static_argnames=("settings", "reward_scale"))
def tune_round(
    state: TuningState,
    key: jax.Array,
    until: int,
    total: int,
    world: World,
    levels: jax.Array,
    settings: Settings,
    reward_scale: float | None = None,
) -> tuple[TuningState, dict[str, jax.Array]]:
    """Updates on `levels` until `until` of the run's `total` are done, and their mean metrics.

    `training_return` is NaN if no episode ended.
    """
    state, update_key = (
        with_actors(state, key, world, levels, settings.envs),
        jax.random.split(key)[1],
    )

    def update(index: jax.Array, carry: _Carry) -> _Carry:
        (learner, actors, sums), params = carry, carry.learner.params
        act_key, learn_key = jax.random.split(jax.random.fold_in(update_key, index))
        after, rollout, value = roll_out(params, world, levels, actors, settings.unroll, act_key)
        batch = make_batch(rollout, value, actors.memory.hidden, settings, reward_scale)
        step_size = settings.learning_rate * (1 - index / total)
        learner, losses = ppo_update(learner, batch, step_size, learn_key, settings)
        ended = rollout.terminated | rollout.truncated
        metrics = {
            **losses._asdict(),
            "earned": rollout.earned.sum(where=ended),
            "episodes": ended.sum(),
        }
        return _Carry(learner, after, optax.tree.add(sums, metrics))

    zeros = dict.fromkeys([*Losses._fields, "earned", "episodes"], jnp.float32(0))
    first = _Carry(state.learner, state.actors, zeros)  # type: ignore[arg-type]
    learner, actors, sums = jax.lax.fori_loop(state.updates, until, update, first)
    means = {name: sums[name] / (until - state.updates) for name in Losses._fields}
    means["training_return"] = sums["earned"] / sums["episodes"]
    return state._replace(learner=learner, updates=jnp.int32(until), actors=actors), means
