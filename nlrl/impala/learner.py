"""The learner: one pure step from a batch of unrolls, and any replayed ones, to new parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from nlrl.experiment.agent import NO_ACTION, Agent, AgentInput, Params, first_inputs
from nlrl.experiment.errors import UserError
from nlrl.experiment.settings import require_type, select
from nlrl.impala.loss import LossTerms, Unroll, check_unroll, vtrace_loss
from nlrl.impala.settings import LossSettings, Settings
from nlrl.impala.sharding import REPLICATED, on_each_device
from nlrl.networks.actor_critic import ActorCritic
from nlrl.networks.agents import Network, as_agent, extend
from nlrl.networks.layers import STATISTICS, frame_statistics
from nlrl.networks.precision import microbatch_size, to_microbatches


class Replay(NamedTuple):
    """A ring of N unrolls for each of a batch's B rows, so each device keeps those of its own.

    V-trace corrects for their age as for the policy lag (Espeholt et al. 2018, section 5.2.2).
    """

    unrolls: Unroll
    """All `[B, N, ...]`."""
    added: Array
    """int32 `[B]`: how many each row has been given."""


def empty_replay(batch: Unroll, capacity: int) -> Replay:
    """For `capacity` batches with the shapes and types of `batch`."""
    rings = jax.tree.map(lambda x: jnp.zeros((x.shape[0], capacity, *x.shape[1:]), x.dtype), batch)
    return Replay(rings, jnp.zeros(batch.actions.shape[0], jnp.int32))


def add_batch(replay: Replay, batch: Unroll) -> Replay:
    """`batch` takes the place of the oldest."""
    slot = replay.added[0] % replay.unrolls.actions.shape[1]
    unrolls = jax.tree.map(lambda ring, new: ring.at[:, slot].set(new), replay.unrolls, batch)
    return Replay(unrolls, replay.added + 1)


def sample_batches(replay: Replay, key: Array, count: int) -> Unroll:
    """`[count, B, ...]`. Each unroll is drawn evenly, and on its own, from its row's ring."""
    rows, capacity = replay.unrolls.actions.shape[:2]
    slots = jax.random.randint(key, (count, rows), 0, jnp.minimum(replay.added, capacity))
    return jax.tree.map(lambda ring: ring[jnp.arange(rows), slots], replay.unrolls)


class TrainState(NamedTuple):
    """All that a checkpoint holds. Random keys follow from the seed and `updates`."""

    params: Params
    """All the network's variables. Gradients change those of the collection `params` alone."""
    optimizer: optax.OptState
    updates: Array
    """int32 `[]`, how many new batches have been learned from."""


def learning_rate(settings: Settings) -> optax.Schedule:
    """By the count of gradient steps."""
    return optax.linear_schedule(settings.learning_rate, 0, settings.gradient_steps)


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
    network: Network, settings: Settings, key: Array, frame_shape: tuple[int, ...] | None = None
) -> TrainState:
    """The state before any update.

    Args:
        network: A module or an agent, as `as_agent` takes it.
        settings: Those of the optimiser are read.
        key: Draws the parameters.
        frame_shape: Of one observation. By default, that of `settings.frame_size`.
    """
    require_type(settings, Settings)
    frame = jnp.zeros((1, *(frame_shape or [settings.frame_size] * 2)), jnp.uint8)
    params = as_agent(network).init(key, first_inputs(frame))
    if others := sorted(params.keys() - {"params", STATISTICS}):
        raise UserError(
            f"The network keeps {', '.join(others)} beside its parameters, and the trainer would "
            "never update that. Use LayerNorm or GroupNorm in place of BatchNorm."
        )
    optimizer = make_optimizer(settings).init(_weights(params))
    return TrainState(params, optimizer, jnp.zeros((), jnp.int32))


def make_initializer(
    network: Network, settings: Settings, frame_shape: tuple[int, ...]
) -> jax.stages.Wrapped:
    """A jitted `key -> state`. It runs once, so optimising it would cost seconds for nothing."""
    init = partial(init_state, network, settings, frame_shape=frame_shape)
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 0})


def make_learner_step(
    network: Network, settings: Settings, mesh: Mesh | None = None
) -> jax.stages.Wrapped:
    """A jitted `(state, unroll) -> (state, metrics)`. It reuses the memory of the state given.

    The metrics are the summed `loss`, its `policy_loss`, `value_loss` and `entropy` for one step,
    `grad_norm` and `learning_rate`.

    Args:
        network: A module or an agent, as `as_agent` takes it.
        settings: Those of the loss and the optimiser are read, and the budget.
        mesh: If given, each of its devices takes an equal share of the batch.
    """
    require_type(settings, Settings)
    step: Callable = partial(learner_step, as_agent(network), settings)
    if mesh is not None:
        axes = mesh.axis_names
        step = on_each_device(
            partial(step, axes=axes), mesh, (REPLICATED, PartitionSpec(axes)), REPLICATED
        )
    return jax.jit(step, donate_argnums=0)


def learner_step(
    network: Network,
    settings: Settings,
    state: TrainState,
    unroll: Unroll,
    replayed: Unroll | None = None,
    axes: tuple[str, ...] = (),
) -> tuple[TrainState, dict[str, Array]]:
    """One update: a gradient step on `unroll`, then one on each of `replayed` `[R, B, ...]`.

    The metrics are those of the first. `axes` name the devices that hold the rest of each batch.
    """
    check_unroll(unroll)
    state = state._replace(params=_track_frames(as_agent(network), state, unroll, axes))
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
    network: Network,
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
    network: Network, settings: Settings, axes: tuple[str, ...], state: TrainState, unroll: Unroll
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


def _track_frames(agent: Agent, state: TrainState, unroll: Unroll, axes: tuple[str, ...]) -> Params:
    """The variables, with any frame statistics the mean of those of every new batch so far."""
    if STATISTICS not in state.params:
        return state.params
    unroll = _burn_in(agent, state.params, unroll)
    newest = frame_statistics(extend(unroll.state, unroll.frames, unroll.first).pixels)
    newest, weight = jax.lax.pmean(newest, axes), 1 / (state.updates + 1)
    tracked = optax.incremental_update(newest, state.params[STATISTICS], weight)
    return state.params | {STATISTICS: tracked}


def _weights(params: Params) -> Params:
    return {"params": params["params"]}


def loss_and_gradient(
    network: Network, settings: LossSettings, params: Params, unroll: Unroll
) -> tuple[tuple[Array, LossTerms], Params]:
    """The loss is a sum over unrolls, so adding up microbatches changes nothing."""
    agent, weights = as_agent(network), _weights(params)
    unroll, settings = _burn_in(agent, params, unroll), select(settings, LossSettings)

    @partial(jax.value_and_grad, has_aux=True)
    def on_batch(weights: Params, batch: Unroll) -> tuple[Array, LossTerms]:
        _, output = agent.unroll(params | weights, batch.state, agent_inputs(batch))
        return vtrace_loss(output.logits.swapaxes(0, 1), output.value.T, batch, settings)

    size = microbatch_size((unroll.frames, unroll.state))
    # Flax's own convolutions have very slow gradients inside a loop on CPU; ours do not.
    if size == len(unroll.first) or not isinstance(agent.network, ActorCritic):
        return on_batch(weights, unroll)

    def accumulate(total: Any, microbatch: Unroll) -> tuple[Any, None]:
        return optax.tree.add(total, on_batch(weights, microbatch)), None

    zero = jnp.zeros((), jnp.float32)
    nothing = (zero, LossTerms(zero, zero, zero, zero)), optax.tree.zeros_like(weights)
    return jax.lax.scan(accumulate, nothing, to_microbatches(unroll, size))[0]


def agent_inputs(unroll: Unroll) -> AgentInput:
    """What the agent was given along `unroll`, `[L, B, ...]`."""
    unknown = jnp.full_like(unroll.first[:, unroll.actions.shape[1] :], NO_ACTION, jnp.int32)
    before = unknown if unroll.prev_actions is None else unroll.prev_actions
    inputs = AgentInput(unroll.frames, unroll.first, jnp.concatenate([before, unroll.actions], 1))
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), inputs)


def _burn_in(agent: Agent, params: Params, unroll: Unroll) -> Unroll:
    """`unroll` with just T + 1 observations, and the agent's state before those."""
    state, extra = unroll.state, unroll.first.shape[1] - unroll.actions.shape[1] - 1
    if state is None:
        state = agent.initial_state(jax.tree.map(lambda x: x[:, 0], unroll.frames))
    if extra:
        state, _ = agent.unroll(
            params, state, jax.tree.map(lambda x: x[:extra], agent_inputs(unroll))
        )
    late = {name: getattr(unroll, name) for name in ("frames", "first", "prev_actions")}
    return unroll._replace(state=state, **jax.tree.map(lambda x: x[:, extra:], late))
