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

from nlrl.experiment.errors import UserError
from nlrl.impala.loss import LossTerms, Unroll, check_unroll, vtrace_loss
from nlrl.impala.placement import COPIED, on_each_device
from nlrl.impala.replay import Replay, add_batch, sample_batches
from nlrl.impala.settings import Settings
from nlrl.networks.actor_critic import ActorCritic, frames_seen, unroll_network
from nlrl.networks.arithmetic import piece_size
from nlrl.networks.frame_norm import STATISTICS, frame_statistics

Params = Any


class TrainState(NamedTuple):
    """All that a checkpoint holds. Random keys follow from the seed and `updates`."""

    params: Params
    """All the network's variables. Gradients change those of the collection `params` alone."""
    optimizer: optax.OptState
    updates: Array
    """int32 `[]`, how many new batches have been learned from."""


def learning_rate(settings: Settings) -> optax.Schedule:
    """By the count of gradient steps."""
    steps = settings.total_updates * (1 + settings.replays)
    return optax.linear_schedule(settings.learning_rate, 0, steps)


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """Clips by the global norm. RMSProp is TensorFlow 1's, which IMPALA was tuned with."""
    if settings.optimizer == "adam":
        descent = optax.adam(learning_rate(settings), b2=0.99)
    else:
        descent = optax.rmsprop(
            learning_rate(settings),
            decay=settings.rmsprop_decay,
            eps=settings.rmsprop_epsilon,
            eps_in_sqrt=True,
            initial_scale=1.0,
        )
    return optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), descent)


def init_state(
    network: nn.Module, settings: Settings, key: Array, frame_shape: tuple[int, int] | None = None
) -> TrainState:
    """Before any update. `frame_shape` is by default that of `settings.frame_size`."""
    frame_shape = frame_shape or (settings.frame_size, settings.frame_size)
    params = network.init(key, jnp.zeros((1, frames_seen(network), *frame_shape), jnp.uint8))
    if others := sorted(params.keys() - {"params", STATISTICS}):
        raise UserError(
            f"The network keeps {', '.join(others)} beside its parameters, and the trainer would "
            "never update that. Use LayerNorm or GroupNorm in place of BatchNorm."
        )
    optimizer = make_optimizer(settings).init(_weights(params))
    return TrainState(params, optimizer, jnp.zeros((), jnp.int32))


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
    replayed: Unroll | None = None,
    axes: tuple[str, ...] = (),
) -> tuple[TrainState, dict[str, Array]]:
    """One update: a gradient step on `unroll`, then one on each of `replayed` `[R, B, ...]`.

    The metrics are those of the first. `axes` name the devices that hold the rest of each batch.
    """
    check_unroll(unroll, frames_seen(network))
    state = state._replace(params=_track_frames(state, unroll.frames, axes))
    rate = learning_rate(settings)(state.updates * (1 + settings.replays))
    descend = partial(_gradient_step, network, settings, axes)
    if replayed is None:
        state, metrics = descend(state, unroll)
    else:
        batches = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old]), unroll, replayed)
        state, each = jax.lax.scan(descend, state, batches)
        metrics = {name: values[0] for name, values in each.items()}
    return state._replace(updates=state.updates + 1), metrics | {"learning_rate": jnp.asarray(rate)}


def learner_step_with_replay(
    network: nn.Module,
    settings: Settings,
    axes: tuple[str, ...],
    state: TrainState,
    replay: Replay | None,
    unroll: Unroll,
    seed: Array,
) -> tuple[TrainState, Replay | None, dict[str, Array]]:
    """`learner_step`, with `settings.replays` batches from `replay`, which `unroll` joins first."""
    replayed = None
    if replay is not None:
        replay = add_batch(replay, unroll)
        key = jax.random.fold_in(jax.random.key(seed), state.updates)
        own_key = jax.random.fold_in(key, jax.lax.axis_index(axes))
        replayed = sample_batches(replay, own_key, settings.replays)
    state, metrics = learner_step(network, settings, state, unroll, replayed, axes)
    return state, replay, metrics


def _gradient_step(
    network: nn.Module, settings: Settings, axes: tuple[str, ...], state: TrainState, unroll: Unroll
) -> tuple[TrainState, dict[str, Array]]:
    own_share = loss_and_gradient(network, settings, state.params, unroll)
    (loss, terms), grads = jax.lax.psum(own_share, axes)
    changes, optimizer = make_optimizer(settings).update(grads, state.optimizer)
    params = state.params | optax.apply_updates(_weights(state.params), changes)
    steps = jnp.maximum(terms.steps, 1)
    return state._replace(params=params, optimizer=optimizer), {
        "loss": loss,
        "policy_loss": terms.policy_loss / steps,
        "value_loss": terms.value_loss / steps,
        "entropy": terms.entropy / steps,
        "grad_norm": optax.tree.norm(grads),
    }


def _track_frames(state: TrainState, frames: Array, axes: tuple[str, ...]) -> Params:
    """The variables, with any frame statistics the mean of those of every new batch so far."""
    if STATISTICS not in state.params:
        return state.params
    newest, weight = jax.lax.pmean(frame_statistics(frames), axes), 1 / (state.updates + 1)
    tracked = optax.incremental_update(newest, state.params[STATISTICS], weight)
    return state.params | {STATISTICS: tracked}


def _weights(params: Params) -> Params:
    return {"params": params["params"]}


def loss_and_gradient(
    network: nn.Module, settings: Settings, params: Params, unroll: Unroll
) -> tuple[tuple[Array, LossTerms], Params]:
    """The loss is a sum over unrolls, so adding up pieces of the batch changes nothing."""
    weights = _weights(params)

    @partial(jax.value_and_grad, has_aux=True)
    def on_piece(weights: Params, piece: Unroll) -> tuple[Array, LossTerms]:
        logits, values = unroll_network(network, params | weights, piece.frames, piece.first)
        return vtrace_loss(logits, values, piece, settings)

    size = piece_size(unroll.frames.shape)
    # Flax's own convolutions have very slow gradients inside a loop on CPU; ours do not.
    if size == len(unroll.frames) or not isinstance(network, ActorCritic):
        return on_piece(weights, unroll)

    def add_piece(total: Any, piece: Unroll) -> tuple[Any, None]:
        return optax.tree.add(total, on_piece(weights, piece)), None

    pieces = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), unroll)
    zero = jnp.zeros((), jnp.float32)
    nothing = (zero, LossTerms(zero, zero, zero, zero)), optax.tree.zeros_like(weights)
    return jax.lax.scan(add_piece, nothing, pieces)[0]
