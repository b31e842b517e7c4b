"""The schedule on which actors and the learner take turns.

Emulators run on EnvPool's threads, and JAX returns before the device has finished. So one Python
thread can keep both busy: it gives each pool its actions in turn, and at fixed points it starts an
update. No step depends on timing, and an error anywhere is raised in the caller.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from nlrl.envs.pool import Pool
from nlrl.impala.actor import make_actors
from nlrl.impala.learner import TrainState, learner_step_with_replay
from nlrl.impala.loss import Unroll
from nlrl.impala.placement import (
    COPIED,
    SPLIT,
    across_hosts,
    make_mesh,
    on_each_device,
    on_this_host,
    place,
)
from nlrl.impala.recorder import Record, Recorder
from nlrl.impala.replay import Replay, empty_replay
from nlrl.impala.settings import Settings
from nlrl.networks.actor_critic import frames_seen


class Update(NamedTuple):
    """An update that has been started. Reading its arrays waits for it."""

    state: TrainState
    """Valid until the next update, which reuses its memory."""
    metrics: dict[str, Array]
    policy_lag: float
    """The mean number of updates made between taking the batch's actions and learning from them."""
    scores: list[float]
    """Of the games that have ended since the update before."""
    ends_round: bool
    """A round takes one unroll from every game."""


class ActorLearner:
    """An endless iterator of updates. The actor and learner steps are compiled on construction."""

    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        state: TrainState,
        pools: list[Pool],
        keys: Array,
    ) -> None:
        """`pools` hold this host's games, and `keys` has one for each of those."""
        self.mesh = mesh = make_mesh(settings.batch_size, pools[0].size * jax.process_count())
        self.state, self._version = place(state, mesh, COPIED), int(state.updates)
        self._unroll_length = settings.unroll_length
        self._actors = make_actors(network, self.state.params, pools, keys, mesh)
        self.recorder = Recorder(settings, pools, frames_seen(network), mesh)
        batch = unroll_shapes(settings, frames_seen(network), pools[0].frame_shape, mesh)
        self._replay = _start_replay(settings, batch, mesh)
        self._seed = np.uint32(settings.seed)
        step: Any = partial(learner_step_with_replay, network, settings, mesh.axis_names)
        step = on_each_device(step, mesh, (COPIED, SPLIT, SPLIT, COPIED), (COPIED, SPLIT, COPIED))
        inputs = across_hosts(self.state, mesh, COPIED), self._replay, batch, self._seed
        self._learner_step = jax.jit(step, donate_argnums=(0, 1)).lower(*inputs).compile()
        self._scores: list[float] = []

    def __iter__(self) -> Iterator[Update]:
        one_step = np.arange(len(self._actors))
        one_round = np.tile(one_step, self._unroll_length)
        self._take_turns(np.concatenate([one_step, one_round]))
        while True:
            # While the games play this round, the learner works through the round before.
            batches = self.recorder.batches()
            for batch, turns in zip(batches, np.array_split(one_round, len(batches)), strict=True):
                lag = self._version - batch.version
                metrics = self.learn(batch.unroll)
                scores, self._scores = self._scores, []
                yield Update(self.state, metrics, lag, scores, ends_round=batch is batches[-1])
                self._take_turns(turns)

    def learn(self, unroll: Unroll) -> dict[str, Array]:
        """Starts an update. Actors use its parameters from their next turn on."""
        state, unroll = (
            across_hosts(self.state, self.mesh, COPIED),
            across_hosts(unroll, self.mesh, SPLIT),
        )
        state, self._replay, metrics = self._learner_step(state, self._replay, unroll, self._seed)
        self.state, metrics = on_this_host((state, metrics), self.mesh)
        self._version += 1
        return metrics

    def _take_turns(self, pool_indices: np.ndarray) -> None:
        for index in pool_indices:
            actor = self._actors[index]
            seen = actor.pool.receive()
            choice = actor.act(self.state.params, seen)
            actor.pool.send(np.asarray(choice.actions))
            self.recorder.add(index, Record(seen, choice, self._version))
            self._scores += actor.scores[seen.last].tolist()


def _start_replay(settings: Settings, batch: Unroll, mesh: Mesh) -> Replay | None:
    if not settings.replays:
        return None
    capacity = -(-min(settings.replay_frames, settings.frames) // settings.frames_per_update)
    return jax.jit(
        lambda: empty_replay(batch, capacity), out_shardings=NamedSharding(mesh, SPLIT)
    )()


def unroll_shapes(
    settings: Settings, num_frames: int, frame_shape: tuple[int, int], mesh: Mesh
) -> Unroll:
    """The shapes and types of a batch, and its split over `mesh`."""
    like: Any = partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, SPLIT))
    steps = (settings.batch_size, settings.unroll_length)
    window = (settings.batch_size, num_frames + settings.unroll_length)
    return Unroll(
        frames=like((*window, *frame_shape), jnp.uint8),
        first=like(window, bool),
        actions=like(steps, jnp.int32),
        log_probs=like(steps, jnp.float32),
        rewards=like(steps, jnp.float32),
        discounts=like(steps, jnp.float32),
    )
