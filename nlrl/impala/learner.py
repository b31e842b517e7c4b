"""The learner: one pure step from a batch of unrolls to new parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from nlrl.impala.loss import LossTerms, Unroll, check_unroll, vtrace_loss
from nlrl.impala.placement import COPIED, on_each_device
from nlrl.impala.settings import Settings
from nlrl.networks.actor_critic import ActorCritic, frames_seen, unroll_network
from nlrl.networks.arithmetic import piece_size

Params = Any


class TrainState(NamedTuple):
    """All that a checkpoint holds. Random keys follow from the seed and `updates`."""

    params: Params
    optimizer: optax.OptState
    updates: Array
    """int32 `[]`, how many have been made."""


def learning_rate(settings: Settings) -> optax.Schedule:
    return optax.linear_schedule(settings.learning_rate, 0, settings.total_updates)


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """TensorFlow 1's RMSProp, which IMPALA was tuned with, after clipping by the global norm."""
    rmsprop = optax.rmsprop(
        learning_rate(settings),
        decay=settings.rmsprop_decay,
        eps=settings.rmsprop_epsilon,
        eps_in_sqrt=True,
        initial_scale=1.0,
    )
    return optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), rmsprop)


def init_state(
    network: nn.Module, settings: Settings, key: Array, frame_shape: tuple[int, int] = (84, 84)
) -> TrainState:
    params = network.init(key, jnp.zeros((1, frames_seen(network), *frame_shape), jnp.uint8))
    return TrainState(params, make_optimizer(settings).init(params), jnp.zeros((), jnp.int32))


def make_initializer(
    network: nn.Module, settings: Settings, frame_shape: tuple[int, int]
) -> jax.stages.Wrapped:
    """A jitted `key -> state`. It runs once, so optimising it would cost seconds for nothing."""
    init = partial(init_state, network, settings, frame_shape=frame_shape)
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 0})


def make_learner_step(
    network: nn.Module, settings: Settings, mesh: Mesh | None = None
) -> jax.stages.Wrapped:
    """A jitted `(state, unroll) -> (state, metrics)`. It reuses the memory of the state given.

    Each device of `mesh` takes an equal share of the batch.
    """
    step: Callable = partial(learner_step, network, settings)
    if mesh is not None:
        axes = mesh.axis_names
        step = on_each_device(partial(step, axes=axes), mesh, (COPIED, PartitionSpec(axes)), COPIED)
    return jax.jit(step, donate_argnums=0)


def learner_step(
    network: nn.Module,
    settings: Settings,
    state: TrainState,
    unroll: Unroll,
    axes: tuple[str, ...] = (),
) -> tuple[TrainState, dict[str, Array]]:
    """`axes` name the devices that hold the rest of the batch."""
    check_unroll(unroll, frames_seen(network))
    own_share = loss_and_gradient(network, settings, state.params, unroll)
    (loss, terms), grads = jax.lax.psum(own_share, axes)
    changes, optimizer = make_optimizer(settings).update(grads, state.optimizer)
    steps = jnp.maximum(terms.steps, 1)
    metrics = {
        "loss": loss,
        "policy_loss": terms.policy_loss / steps,
        "value_loss": terms.value_loss / steps,
        "entropy": terms.entropy / steps,
        "grad_norm": optax.tree.norm(grads),
        "learning_rate": jnp.asarray(learning_rate(settings)(state.updates)),
    }
    params = optax.apply_updates(state.params, changes)
    return TrainState(params, optimizer, state.updates + 1), metrics


def loss_and_gradient(
    network: nn.Module, settings: Settings, params: Params, unroll: Unroll
) -> tuple[tuple[Array, LossTerms], Params]:
    """The loss is a sum over unrolls, so adding up pieces of the batch changes nothing."""

    @partial(jax.value_and_grad, has_aux=True)
    def on_piece(params: Params, piece: Unroll) -> tuple[Array, LossTerms]:
        logits, values = unroll_network(network, params, piece.frames, piece.first)
        return vtrace_loss(logits, values, piece, settings)

    size = piece_size(unroll.frames.shape)
    # Flax's own convolutions have very slow gradients inside a loop on CPU; ours do not.
    if size == len(unroll.frames) or not isinstance(network, ActorCritic):
        return on_piece(params, unroll)

    def add_piece(total: Any, piece: Unroll) -> tuple[Any, None]:
        return optax.tree.add(total, on_piece(params, piece)), None

    pieces = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), unroll)
    zero = jnp.zeros((), jnp.float32)
    nothing = (zero, LossTerms(zero, zero, zero, zero)), optax.tree.zeros_like(params)
    return jax.lax.scan(add_piece, nothing, pieces)[0]
