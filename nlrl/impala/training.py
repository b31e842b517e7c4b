"""A training run: the loop, with a folder, a progress bar and checkpoints around it."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from nlrl.experiment.devices import enable_compilation_cache
from nlrl.experiment.metrics import MetricsLog, read_metrics
from nlrl.experiment.progress import ProgressBar
from nlrl.experiment.run_folder import RunFolder, open_run
from nlrl.experiment.signals import StopRequest
from nlrl.impala.learner import TrainState, make_initializer
from nlrl.impala.loop import ActorLearner, Update
from nlrl.impala.report import Diverged, Reporter, Summary
from nlrl.impala.runs import TRAINING, build_network, choose_layout, complete_settings, start_games
from nlrl.impala.settings import Settings


def train(
    settings: Settings, out: str | Path, *, network: nn.Module | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Trains in the folder `out`, or resumes there, and returns the figures of `result.json`.

    `network` takes the place of `settings.network`: any Flax module from uint8 frames
    `[B, num_frames, H, W]` to logits `[B, A]` and values `[B]`. `num_frames` is 8 unless the
    module has an attribute of that name.
    """
    started = time.perf_counter()
    enable_compilation_cache()
    settings = complete_settings(_keep_layout(settings, RunFolder(Path(out))), network)
    may_change = "threads", "checkpoint_seconds"
    with open_run(Path(out), settings, budget="frames", may_change=may_change) as run:
        frames = run.checkpoints.latest_step() or 0
        summary = Summary(frames, read_metrics(run.path))
        if frames < settings.frames:
            run.result_file.unlink(missing_ok=True)
            title = f"{settings.game} {settings.network}"
            with ProgressBar(title, settings.frames, frames, quiet=quiet) as bar:
                loop = _prepare(run, settings, network, frames)
                with MetricsLog(run.path, "frames", frames) as log:
                    _learn(loop, run, settings, frames, Reporter(log, summary, bar, started))
        if not run.result_file.exists():
            run.write_result(summary.figures())
        return summary.figures()


def _keep_layout(settings: Settings, run: RunFolder) -> Settings:
    """A run that moves to another machine keeps its games and pools, and so its policy lag."""
    if not run.config_file.exists() or settings.envs or settings.pools:
        return settings
    stored = run.read_settings(Settings)
    if stored.batch_size != settings.batch_size:
        return settings
    return dataclasses.replace(settings, envs=stored.envs, pools=stored.pools)


def _prepare(
    run: RunFolder, settings: Settings, network: nn.Module | None, frames: int
) -> ActorLearner:
    # An emulator's state cannot be saved, so a resumed run starts games that it has not played.
    pools, key = start_games(settings, choose_layout(settings), (settings.seed, TRAINING, frames))
    network = network or build_network(settings, pools[0].num_actions)
    init = make_initializer(network, settings, pools[0].frame_shape)
    init_key = jax.random.key(settings.seed)
    state = run.checkpoints.load(init.trace(init_key).out_info) if frames else init(init_key)
    return ActorLearner(network, settings, jax.device_put(state), pools, key)


def _learn(
    loop: ActorLearner, run: RunFolder, settings: Settings, frames: int, reporter: Reporter
) -> None:
    unreported: list[Update] = []
    saved_at = time.monotonic()
    with StopRequest() as stop:
        for update in loop:
            frames += settings.frames_per_update
            unreported.append(update)
            # Reading metrics waits for the device, so it is done only once a round.
            if not (update.ends_round or stop or frames >= settings.frames):
                continue
            reporter.report(frames, unreported)
            unreported.clear()
            stopping = bool(stop) or frames >= settings.frames
            if stopping or time.monotonic() - saved_at >= settings.checkpoint_seconds:
                _save(run, frames, update.state)
                saved_at = time.monotonic()
            if stopping:
                break


def _save(run: RunFolder, frames: int, state: TrainState) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(state))):
        raise Diverged("parameters", frames)
    run.checkpoints.save(frames, state)
