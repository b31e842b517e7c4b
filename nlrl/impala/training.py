"""A training run: the loop, with a folder, a progress bar and checkpoints around it."""

import dataclasses
import sys
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from nlrl.experiment.checkpoints import Checkpoints
from nlrl.experiment.devices import enable_compilation_cache, split_cpu, usable_devices
from nlrl.experiment.hosts import from_all, from_leader, is_leader, require_same
from nlrl.experiment.metrics import MetricsLog, read_metrics
from nlrl.experiment.progress import ProgressBar
from nlrl.experiment.run_folder import RunFolder, open_run, with_stored_budget
from nlrl.experiment.settings import Default, settings_as_dict
from nlrl.experiment.signals import StopRequest
from nlrl.impala.learner import TrainState, make_initializer
from nlrl.impala.loop import ActorLearner
from nlrl.impala.report import Reporter, Summary
from nlrl.impala.rounds import Diverged, Round, in_rounds
from nlrl.impala.runs import TRAINING, build_network, choose_layout, complete_settings, start_games
from nlrl.impala.settings import WITHOUT_BEARING, Settings


def train(
    settings: Settings, out: str | Path, *, network: nn.Module | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Trains in the folder `out`, or resumes there, and returns the figures of `result.json`.

    `network` takes the place of `settings.network`: any Flax module from uint8 frames
    `[B, num_frames, H, W]` to logits `[B, A]` and values `[B]`. `num_frames` is 8 unless the
    module has an attribute of that name.

    After `jax.distributed.initialize`, call it on every host. Only process 0 uses `out`, and the
    others return no figures.
    """
    if not isinstance(settings, Settings):
        raise TypeError(f"Expected nlrl.Settings(...), not {type(settings).__name__}.")
    started = time.perf_counter()
    enable_compilation_cache()
    split_cpu()
    settings = _agree_on(settings, Path(out), network)
    if not is_leader():
        return _follow(settings, network)
    with open_run(Path(out), settings, budget="frames", may_change=_may_change(Path(out))) as run:
        frames = _agree_on_start(settings, run.checkpoints)
        summary = Summary(frames, read_metrics(run.path))
        if frames < settings.frames:
            title = f"{settings.game} {settings.network}"
            with ProgressBar(title, settings.frames, frames, quiet=quiet) as bar:
                loop = _prepare(settings, network, frames, run.checkpoints)
                log = MetricsLog(run.path, "frames", frames, settings.wandb_project)
                with log, StopRequest() as stop:
                    rounds = in_rounds(loop, settings, frames, stop)
                    _record(rounds, run, settings, Reporter(log, summary, bar, started))
        if not run.has_result:
            run.write_result(summary.figures())
        return summary.figures()


def _follow(settings: Settings, network: nn.Module | None) -> dict[str, Any]:
    """The leader's steps, without the folder."""
    frames = _agree_on_start(settings, None)
    if frames < settings.frames:
        loop = _prepare(settings, network, frames, None)
        with StopRequest() as stop:
            deque(in_rounds(loop, settings, frames, stop), maxlen=0)
            from_all(0)  # The leader joins in once it has saved.
    return {}


def _agree_on(settings: Settings, out: Path, network: nn.Module | None) -> Settings:
    """Complete settings, with the leader's budget and its counts of games and pools."""
    own = complete_settings(_as_stored(settings, out) if is_leader() else settings, network)
    counts = np.array([own.envs, own.pools, *divmod(own.frames, 2**20)])  # Each fits an int32.
    envs, pools, high, low = from_leader(counts).tolist()
    frames = high * 2**20 + low if isinstance(settings.frames, Default) else own.frames
    agreed = dataclasses.replace(own, envs=envs, pools=pools, frames=frames)
    require_same({k: v for k, v in settings_as_dict(agreed).items() if k not in WITHOUT_BEARING})
    return agreed


def _may_change(out: Path) -> list[str]:
    """A run from a release that did not record its `module` cannot be held to one."""
    run = RunFolder(out)
    is_unrecorded = run.config_file.exists() and run.read_settings(Settings).module is None
    return [*WITHOUT_BEARING, *["module"] * is_unrecorded]


def _as_stored(settings: Settings, out: Path) -> Settings:
    """A run keeps its budget. On another machine it keeps its games and pools, and so its lag."""
    run = RunFolder(out)
    if not (run.config_file.exists() and run.holds_work()):
        return settings
    settings = with_stored_budget(settings, run.config_file, "frames")
    stored = run.read_settings(Settings)
    given = {name: getattr(settings, name) for name in ("batch_size", "envs", "pools")}
    if any(count not in (None, getattr(stored, name)) for name, count in given.items()):
        return settings
    return dataclasses.replace(settings, envs=stored.envs, pools=stored.pools)


def _agree_on_start(settings: Settings, checkpoints: Checkpoints | None) -> int:
    """The frames of the leader's newest checkpoint. Updates are sent, as they fit in an int32."""
    frames = (checkpoints.latest_step() if checkpoints else None) or 0
    return int(from_leader(frames // settings.frames_per_update)) * settings.frames_per_update


def _prepare(
    settings: Settings, network: nn.Module | None, frames: int, checkpoints: Checkpoints | None
) -> ActorLearner:
    # An emulator's state cannot be saved, so a resumed run starts games that it has not played.
    seed, layout = (settings.seed, TRAINING, frames), choose_layout(settings)
    pools, keys = start_games(settings, layout, seed, jax.process_index(), jax.process_count())
    network = network or build_network(settings, pools[0].num_actions)
    init = make_initializer(network, settings, pools[0].frame_shape)
    key = jax.random.key(settings.seed)
    state = checkpoints.load(init.trace(key).out_info) if checkpoints and frames else init(key)
    loop = ActorLearner(network, settings, from_leader(state), pools, keys)
    _mention_idle_devices(loop.mesh.size)
    return loop


def _mention_idle_devices(used: int) -> None:
    present = sum(map(len, usable_devices()))
    if used < present:
        print(
            f"Using {used} of {present} devices. To use all, make batch_size and envs / pools "
            f"multiples of {present}.",
            file=sys.stderr,
        )


def _record(
    rounds: Iterable[Round], run: RunFolder, settings: Settings, reporter: Reporter
) -> None:
    saved_at = time.monotonic()
    for frames, metrics, state, is_last in rounds:
        reporter.report(frames, metrics)
        if is_last or time.monotonic() - saved_at >= settings.checkpoint_seconds:
            _save(run, frames, state)
            saved_at = time.monotonic()
    from_all(0)  # No host may leave, and so end the others, before the last checkpoint is whole.


def _save(run: RunFolder, frames: int, state: TrainState) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(state))):
        raise Diverged("parameters", frames)
    run.save(frames, state)
