"""The schedule on which actors and the learner take turns.

Emulators run on EnvPool's threads, and JAX returns before the device has finished. So one Python
thread can keep both busy: it gives each pool its actions in turn, and at fixed points it starts an
update. No step depends on timing, and an error anywhere is raised in the caller.

At the end of each round, all hosts learn the same scores and news.
"""

import signal
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from nlrl.envs.pool import Pool
from nlrl.experiment.agent import Agent, first_inputs
from nlrl.experiment.errors import UserError
from nlrl.experiment.hosts import from_all, noticing_lost_hosts
from nlrl.experiment.signals import StopRequest
from nlrl.impala.actor import Batch, Recorder, make_actors
from nlrl.impala.learner import Replay, TrainState, empty_replay, learner_step_with_replay
from nlrl.impala.loss import Unroll
from nlrl.impala.settings import Settings
from nlrl.impala.sharding import (
    REPLICATED,
    SHARDED,
    across_hosts,
    make_mesh,
    on_each_device,
    on_this_host,
    shard,
)
from nlrl.networks.agents import Network, as_agent


class Update(NamedTuple):
    """An update that has been started. Reading its arrays waits for it."""

    state: TrainState
    """Valid until the next update, which reuses its memory."""
    metrics: dict[str, Array]
    policy_lag: float
    """The mean number of updates made between taking the batch's actions and learning from them."""
    scores: list[float]
    """Of the episodes that have ended since the update before."""
    ends_round: bool
    """A round takes one unroll from every environment."""


class ActorLearner:
    """An endless iterator of updates. The actor and learner steps are compiled on construction."""

    def __init__(
        self,
        network: Network,
        settings: Settings,
        state: TrainState,
        pools: list[Pool],
        keys: Array,
    ) -> None:
        """`pools` hold this host's environments, and `keys` has one for each of those."""
        self.mesh = mesh = make_mesh(settings.batch_size, pools[0].size * jax.process_count())
        self.state, self._version = shard(state, mesh, REPLICATED), int(state.updates)
        self._unroll_length = settings.unroll_length
        self._actors = make_actors(network, self.state.params, pools, keys, mesh)
        self._recorder = Recorder(settings, len(pools), mesh)
        self.batches: list[Batch] = []
        """Those of the latest whole round."""
        batch = _unroll_shapes(as_agent(network), settings, pools[0].observation_shape, mesh)
        self._replay = _start_replay(settings, batch, mesh)
        self._seed = np.uint32(settings.seed)
        step: Any = partial(learner_step_with_replay, network, settings, mesh.axis_names)
        given = REPLICATED, SHARDED, SHARDED, REPLICATED
        step = on_each_device(step, mesh, given, (REPLICATED, SHARDED, REPLICATED))
        inputs = across_hosts(self.state, mesh, REPLICATED), self._replay, batch, self._seed
        self._learner_step = jax.jit(step, donate_argnums=(0, 1)).lower(*inputs).compile()
        self._scores: list[float] = []

    def __iter__(self) -> Iterator[Update]:
        one_step = np.arange(len(self._actors))
        one_round = np.tile(one_step, self._unroll_length)
        self._take_turns(np.concatenate([one_step, one_round]))
        while True:
            # While the actors play this round, the learner works through the round before.
            self.batches = batches = self._recorder.take_batches()
            for batch, turns in zip(batches, np.array_split(one_round, len(batches)), strict=True):
                lag = self._version - batch.version
                metrics = self.learn(batch.unroll)
                scores, self._scores = self._scores, []
                yield Update(self.state, metrics, lag, scores, ends_round=batch is batches[-1])
                self._take_turns(turns)

    def learn(self, unroll: Unroll) -> dict[str, Array]:
        """Starts an update. Actors use its parameters from their next turn on."""
        state = across_hosts(self.state, self.mesh, REPLICATED)
        unroll = across_hosts(unroll, self.mesh, SHARDED)
        state, self._replay, metrics = self._learner_step(state, self._replay, unroll, self._seed)
        self.state, metrics = on_this_host((state, metrics), self.mesh)
        self._version += 1
        return metrics

    def _take_turns(self, pool_indices: np.ndarray) -> None:
        for index in pool_indices:
            actor = self._actors[index]
            turn = actor.act(self.state.params, actor.pool.receive())
            self._recorder.add(index, turn, self._version)
            self._scores += actor.scores[turn.time_step.last].tolist()


def _start_replay(settings: Settings, batch: Unroll, mesh: Mesh) -> Replay | None:
    if not settings.replays:
        return None
    capacity = -(-min(settings.replay_frames, settings.frames) // settings.frames_per_update)
    return jax.jit(
        lambda: empty_replay(batch, capacity), out_shardings=NamedSharding(mesh, SHARDED)
    )()


def _unroll_shapes(agent: Agent, settings: Settings, shape: tuple[int, ...], mesh: Mesh) -> Unroll:
    """The shapes, types and sharding of a batch, for observations of `shape`."""
    size, length = settings.batch_size, settings.unroll_length

    def blank(observation: Array) -> Unroll:
        state, inputs = agent.preprocess(
            agent.initial_state(observation), first_inputs(observation)
        )
        frames, first, actions = jax.tree.map(lambda x: x[:, None].repeat(length + 1, 1), inputs)
        floats = [jnp.zeros((size, length), jnp.float32)] * 3
        return Unroll(frames, first, actions[:, 1:], *floats, state, actions[:, :1])  # type: ignore[call-arg]

    like = partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, SHARDED))
    shapes = jax.eval_shape(blank, jax.ShapeDtypeStruct((size, *shape), jnp.uint8))
    return jax.tree.map(lambda x: like(x.shape, x.dtype), shapes)


class Diverged(UserError):
    """The loss, the gradient or the parameters are not finite."""

    def __init__(self, what: str, frames: int) -> None:
        super().__init__(
            f"The {what} stopped being finite by frame {frames:,}. The last good checkpoint is "
            "untouched.\nTry a lower --learning-rate or --precision float32, with a new --out."
        )


class Round(NamedTuple):
    frames: int
    """Learned from since the run began."""
    metrics: dict[str, float]
    state: TrainState
    """Valid until the next round."""
    is_last: bool
    """The budget is spent, or some host has been told to stop."""


def in_rounds(
    updates: Iterable[Update], settings: Settings, frames: int, stop: StopRequest
) -> Iterator[Round]:
    """Goes on from `frames`. Reading metrics waits for the device, so it is done once a round."""
    unread: list[Update] = []
    with noticing_lost_hosts():
        for update in updates:
            frames += settings.frames_per_update
            unread.append(update)
            if update.ends_round or frames >= settings.frames:
                means = _mean_metrics(unread, frames)
                scores, stopping = _hear_from_all(unread, stop)
                is_last = stopping or frames >= settings.frames
                yield Round(frames, scores | means, update.state, is_last)
                if is_last:
                    return
                unread.clear()


def _mean_metrics(updates: list[Update], frames: int) -> dict[str, float]:
    metrics = jax.device_get([update.metrics for update in updates])
    means = {name: float(np.mean([each[name] for each in metrics])) for name in metrics[0]}
    if not np.isfinite(list(means.values())).all():
        raise Diverged("loss or its gradient", frames)
    lag = np.mean([update.policy_lag for update in updates])
    return {"policy_lag": round(float(lag), 4), **means}


def _hear_from_all(updates: list[Update], stop: StopRequest) -> tuple[dict[str, float], bool]:
    """The episodes that have ended on any host, and whether a signal has come to any."""
    scores = [score for update in updates for score in update.scores]
    episodes, totals, signals = from_all(len(scores), sum(scores), stop.received or 0)
    if signals.any():
        stop.received = signal.Signals(int(signals.max()))
    mean = {"score": float(totals.sum() / episodes.sum())} if episodes.any() else {}
    return {"games": int(episodes.sum()), **mean}, bool(signals.any())
