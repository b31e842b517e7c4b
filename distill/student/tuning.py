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
    """All that a checkpoint holds. Each round starts new episodes, so none is kept here."""

    learner: Learner
    updates: jax.Array
    best_params: Params
    best_return: jax.Array
    cloned_params: Params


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


@functools.partial(jax.jit, static_argnames="settings")
def tune_round(
    state: TuningState,
    key: jax.Array,
    until: int,
    total: int,
    world: World,
    levels: jax.Array,
    settings: Settings,
) -> tuple[TuningState, dict[str, jax.Array]]:
    """Updates on `levels` until `until` of the run's `total` are done, and their mean metrics."""
    start_key, update_key = jax.random.split(jax.random.fold_in(key, state.updates))

    def update(index: jax.Array, carry: _Carry) -> _Carry:
        (learner, actors, sums), params = carry, carry.learner.params
        act_key, learn_key = jax.random.split(jax.random.fold_in(update_key, index))
        after, rollout, value = roll_out(params, world, levels, actors, settings.unroll, act_key)
        batch = make_batch(rollout, value, actors.memory.hidden, settings)
        step_size = settings.learning_rate * (1 - index / total)
        learner, losses = ppo_update(learner, batch, step_size, learn_key, settings)
        episodes = jnp.sum(rollout.terminated | rollout.truncated)
        metrics = {**losses._asdict(), "reward": rollout.reward.sum(), "episodes": episodes}
        return _Carry(learner, after, optax.tree.add(sums, metrics))

    actors = start_actors(state.learner.params, world, levels, settings.envs, start_key)
    zeros = dict.fromkeys([*Losses._fields, "reward", "episodes"], jnp.float32(0))
    first = _Carry(state.learner, actors, zeros)
    learner, _, sums = jax.lax.fori_loop(state.updates, until, update, first)
    means = {name: sums[name] / (until - state.updates) for name in Losses._fields}
    means["training_return"] = sums["reward"] / sums["episodes"].clip(1)
    return state._replace(learner=learner, updates=jnp.int32(until)), means
