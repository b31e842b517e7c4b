"""IMPALA's loss (Espeholt et al. 2018): a V-trace policy gradient, a value and an entropy term."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import rlax
from jax import Array

from nlrl.impala.settings import Settings

PUBLISHED = Settings()


class Unroll(NamedTuple):
    """T consecutive steps from each of B games, for a network that sees K frames."""

    frames: Array
    """uint8 `[B, K + T, H, W]`. Observation t, for t from 0 to T, is `frames[:, t : t + K]`."""
    first: Array
    """bool `[B, K + T]`. The frame starts a game, and stands in for those before it."""
    actions: Array
    """int `[B, T]`, taken on observation t."""
    log_probs: Array
    """float `[B, T]`, of those actions under the policy that took them."""
    rewards: Array
    """float `[B, T]`, for those actions."""
    discounts: Array
    """float `[B, T]`, of the value of observation t + 1: zero where the return ends."""


class LossTerms(NamedTuple):
    """Each is summed over time and batch, and has no weight yet."""

    policy_loss: Array
    value_loss: Array
    entropy: Array
    steps: Array
    """How many steps counted."""


def check_unroll(unroll: Unroll, num_frames: int) -> None:
    """Raises unless `unroll` suits a network that sees `num_frames` frames."""
    if jnp.ndim(unroll.actions) != 2:
        raise ValueError(f"Expected actions of shape [B, T], not {jnp.shape(unroll.actions)}.")
    batch, length = unroll.actions.shape
    steps, window = (batch, length), (batch, num_frames + length)
    expected = {"frames": (*window, *unroll.frames.shape[-2:]), "first": window}
    for name, array in unroll._asdict().items():
        if array.shape != expected.get(name, steps):
            raise ValueError(
                f"For {batch} unrolls of {length} steps and a network that sees {num_frames} "
                f"frames, {name} must have the shape {expected.get(name, steps)}, "
                f"not {array.shape}."
            )
    if unroll.first.dtype != bool or not jnp.issubdtype(unroll.actions.dtype, jnp.integer):
        raise ValueError(
            "Expected bool `first` and integer `actions`, "
            f"not {unroll.first.dtype} and {unroll.actions.dtype}."
        )


def vtrace_loss(
    logits: Array, values: Array, unroll: Unroll, settings: Settings = PUBLISHED
) -> tuple[Array, LossTerms]:
    """The summed loss, from the logits `[B, T + 1, A]` and values `[B, T + 1]` of an unroll."""
    batch, length = unroll.actions.shape
    require_shape = partial(chex.assert_shape, exception_type=ValueError)
    require_shape(logits, (batch, length + 1, None))
    require_shape(values, (batch, length + 1))
    require_shape([unroll.log_probs, unroll.rewards, unroll.discounts], (batch, length))

    log_policy = jax.nn.log_softmax(logits[:, :-1])
    log_probs = jnp.take_along_axis(log_policy, unroll.actions[..., None], axis=-1)[..., 0]
    # A step into a new game ignored its action. With an importance weight of zero it has no error
    # and no advantage, and no trace crosses it, while the step before it still bootstraps.
    counts = ~unroll.first[:, -length:]
    rho = jnp.where(counts, jnp.exp(jax.lax.stop_gradient(log_probs) - unroll.log_probs), 0)
    estimate = partial(rlax.vtrace_td_error_and_advantage, lambda_=settings.vtrace_lambda)
    v_tm1, v_t = values[:, :-1], values[:, 1:]
    vtrace = jax.vmap(estimate)(v_tm1, v_t, unroll.rewards, unroll.discounts, rho)

    terms = LossTerms(
        policy_loss=-jnp.sum(log_probs * jax.lax.stop_gradient(vtrace.pg_advantage), where=counts),
        value_loss=0.5 * jnp.sum(vtrace.errors**2, where=counts),
        entropy=-jnp.sum(jnp.exp(log_policy) * log_policy, where=counts[..., None]),
        steps=counts.sum(),
    )
    weighted = settings.baseline_cost * terms.value_loss - settings.entropy_cost * terms.entropy
    return terms.policy_loss + weighted, terms
