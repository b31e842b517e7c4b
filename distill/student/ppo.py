"""PPO on recurrent unrolls, with a limit on how far one update may move the policy.

rlax is imported where it is used: it takes over a second, and only PPO needs it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from distill.settings import Settings
from distill.student.acting import Choice
from distill.student.network import Params, predict
from distill.student.rewards import training_rewards
from distill.student.rollout import Rollout

# The step size is applied by hand: it depends on the budget, which a resumed run may raise.
OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(eps=1e-5))


class Learner(NamedTuple):
    params: Params
    optimiser: optax.OptState


class Batch(NamedTuple):
    """All `[T, B, ...]`."""

    choice: Choice
    advantage: jax.Array
    value_target: jax.Array
    is_real: jax.Array
    hidden: jax.Array
    """`[1, B, H]`: the GRU's state before the first step."""


class Losses(NamedTuple):
    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    kl: jax.Array


def estimate_advantages(
    rollout: Rollout,
    last_value: jax.Array,
    discount: float,
    gae_lambda: float,
    reward_scale: float | None = None,
) -> jax.Array:
    """GAE `[T, B]`. A time limit ends the trace but, unlike a termination, still bootstraps."""
    import rlax

    values = jnp.concatenate([rollout.choice.prediction.value, last_value[None]])
    discounts, lambdas = discount * ~rollout.terminated, gae_lambda * ~rollout.truncated
    estimate = jax.vmap(rlax.truncated_generalized_advantage_estimation, in_axes=1, out_axes=1)
    rewards = training_rewards(rollout.reward, rollout.won, reward_scale)
    return estimate(rewards, discounts, lambdas, values) * rollout.is_real


def make_batch(
    rollout: Rollout,
    last_value: jax.Array,
    hidden: jax.Array,
    settings: Settings,
    reward_scale: float | None = None,
) -> Batch:
    advantage = estimate_advantages(
        rollout, last_value, settings.discount, settings.gae_lambda, reward_scale
    )
    normalised = jax.nn.standardize(advantage, axis=None, epsilon=1e-10)
    value_target = rollout.choice.prediction.value + advantage
    return Batch(rollout.choice, normalised, value_target, rollout.is_real, hidden[None])


def ppo_loss(params: Params, batch: Batch, settings: Settings) -> tuple[jax.Array, Losses]:
    import rlax

    choice, weight = batch.choice, batch.is_real / batch.is_real.mean().clip(1e-6)
    _, new = predict(params, batch.hidden[0], choice.percept)
    log_new, log_old = jax.nn.log_softmax(new.logits), jax.nn.log_softmax(choice.prediction.logits)
    ratio = jnp.exp(rlax.batched_index(log_new - log_old, choice.action))
    advantage = weight * batch.advantage
    losses = Losses(
        policy_loss=rlax.clipped_surrogate_pg_loss(ratio.ravel(), advantage.ravel(), settings.clip),
        value_loss=jnp.mean(weight * optax.squared_error(new.value, batch.value_target)),
        entropy=jnp.mean(weight * -jnp.sum(jnp.exp(log_new) * log_new, axis=-1)),
        kl=jnp.mean(weight * optax.losses.kl_divergence_with_log_targets(log_new, log_old)),
    )
    extras = settings.value_cost * losses.value_loss - settings.entropy_cost * losses.entropy
    return losses.policy_loss + extras, losses


class _Descent(NamedTuple):
    tried: jax.Array
    candidate: Learner
    candidate_kl: jax.Array
    accepted: Learner
    losses: Losses


def ppo_update(
    learner: Learner, batch: Batch, step_size: jax.Array, key: jax.Array, settings: Settings
) -> tuple[Learner, Losses]:
    """Epochs of minibatch steps, which stop before the step that would pass `settings.max_kl`.

    Each step's KL is measured on the next minibatch, in the pass that finds the next gradient.
    """
    order = _minibatch_order(key, batch.is_real.shape[1], settings)

    def descend(state: _Descent) -> _Descent:
        minibatch = jax.tree.map(lambda part: part[:, order[state.tried % len(order)]], batch)
        params, optimiser = state.candidate
        grads, losses = jax.grad(ppo_loss, has_aux=True)(params, minibatch, settings)
        kept = optax.tree.where(
            losses.kl <= settings.max_kl, (state.candidate, losses), (state.accepted, state.losses)
        )
        direction, optimiser = OPTIMISER.update(grads, optimiser)
        candidate = Learner(optax.tree.add_scale(params, -step_size, direction), optimiser)
        return _Descent(state.tried + 1, candidate, losses.kl, *kept)

    def goes_on(state: _Descent) -> jax.Array:
        return (state.tried <= len(order)) & (state.candidate_kl <= settings.max_kl)

    first = _Descent(jnp.int32(0), learner, jnp.float32(0), learner, Losses(*jnp.zeros(4)))
    last = jax.lax.while_loop(goes_on, descend, first)
    return last.accepted, last.losses


def _minibatch_order(key: jax.Array, size: int, settings: Settings) -> jax.Array:
    """Which environments each gradient step takes. An unroll is never split."""
    epochs = jnp.tile(jnp.arange(size), (settings.epochs, 1))
    shuffled = jax.random.permutation(key, epochs, axis=1, independent=True)
    return shuffled.reshape(settings.epochs * settings.minibatches, -1)
