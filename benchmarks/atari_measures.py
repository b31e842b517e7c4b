"""The measurements of `benchmarks.atari`. Each expects a process of its own."""

import dataclasses
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import nlrl
from benchmarks.plain import PlainNetwork, WaitingPool
from nlrl.envs.pool import FRAMES_PER_STEP, Pool
from nlrl.experiment.devices import describe_machine
from nlrl.impala.actor import make_actors
from nlrl.impala.learner import make_initializer
from nlrl.impala.loop import ActorLearner
from nlrl.impala.runs import TRAINING, build_network, choose_layout, complete_settings, start_games
from nlrl.impala.settings import Settings

RECALL_GAMES = 1000


def seconds_per_call(function: Callable[[], object], seconds: float) -> float:
    """The mean over as many calls as fill `seconds`, and at least one."""
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < seconds:
        function()
        calls += 1
    return (time.perf_counter() - start) / calls


def machine(settings: Settings) -> dict[str, Any]:
    settings = complete_settings(settings)
    return {
        **describe_machine(),
        "game": settings.game,
        "layout": dataclasses.asdict(choose_layout(settings)),
    }


def emulator_alone(settings: Settings, seconds: float) -> float:
    """Frames/s of the trainer's own pools, taking turns at random actions."""
    layout = choose_layout(settings)
    pools, _ = start_games(settings, layout, (settings.seed, TRAINING))
    generator = np.random.default_rng(0)

    def step_all() -> None:
        for pool in pools:
            pool.receive()
            pool.send(generator.integers(pool.num_actions, size=pool.size))

    seconds_per_call(step_all, 1)
    return layout.envs * FRAMES_PER_STEP / seconds_per_call(step_all, seconds)


def training(settings: Settings, seconds: float, plain: bool) -> dict[str, float]:
    """End to end, then the learner and the actor alone, with a cold compiler."""
    if plain:
        settings = dataclasses.replace(settings, envs=settings.batch_size, pools=1)
        jax.config.update("jax_default_matmul_precision", "float32")
    jax.config.update("jax_enable_compilation_cache", False)
    pools, key = start_games(settings, choose_layout(settings), (settings.seed, TRAINING))
    network = build_network(settings, pools[0].num_actions)
    if plain:
        network = PlainNetwork(settings.network, pools[0].num_actions)
        pools = [WaitingPool(pools[0])]

    start = time.perf_counter()
    state = make_initializer(network, settings, pools[0].frame_shape)(key)
    loop = ActorLearner(network, settings, state, pools, key)
    compile_seconds = time.perf_counter() - start

    return {
        "end_to_end": _end_to_end(loop, settings, seconds),
        "learner": _learner_alone(loop, settings, seconds / 2),
        **_actor_alone(network, loop.state.params, pools[0], seconds / 4),
        "compile_seconds": compile_seconds,
        **_peak_memory(),
    }


def recall_score(network: str, frames: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        nlrl.train(Settings(game="Recall", network=network, frames=frames), folder, quiet=True)
        return nlrl.evaluate(folder, episodes=RECALL_GAMES, quiet=True)["mean"]


def _end_to_end(loop: ActorLearner, settings: Settings, seconds: float) -> float:
    rounds = (update for update in loop if update.ends_round)

    def one_round() -> None:
        jax.block_until_ready(next(rounds).metrics)

    one_round()
    frames = choose_layout(settings).envs * settings.unroll_length * FRAMES_PER_STEP
    return frames / seconds_per_call(one_round, seconds)


def _learner_alone(loop: ActorLearner, settings: Settings, seconds: float) -> float:
    unroll = loop.recorder.batches()[0].unroll
    each = seconds_per_call(lambda: jax.block_until_ready(loop.learn(unroll)), seconds)
    return settings.frames_per_update / each


def _actor_alone(network: Any, params: Any, pool: Pool, seconds: float) -> dict[str, float]:
    """From one pool's frames on the host to its actions on the host."""
    (actor,) = make_actors(network, params, [pool], jax.random.key(0))
    seen = pool.receive()

    def act() -> None:
        np.asarray(actor.act(params, seen).actions)

    act()
    latency = seconds_per_call(act, seconds)
    return {"actor_latency_ms": 1000 * latency, "actor": pool.size * FRAMES_PER_STEP / latency}


def _peak_memory() -> dict[str, float]:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peaks = {"host_gb": resident * (1 if sys.platform == "darwin" else 1024) / 1e9}
    if device := jax.local_devices()[0].memory_stats():
        peaks["device_gb"] = device["peak_bytes_in_use"] / 1e9
    return peaks
