"""The four stages of a run. Each reads and writes the run's folder, and skips what is done."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from distill.demos import augmentation, collection
from distill.demos.costs import total_usage
from distill.demos.file import load_demonstrations
from distill.demos.settings import DEMOS_FILE
from distill.demos.trajectories import Trajectories, load_trajectories, save_trajectories
from distill.settings import Settings
from distill.student import evaluation
from distill.student.acting import init_params
from distill.student.cloning import clone
from distill.student.network import Params
from distill.student.policy import POLICY_FILE, Policy, load_policy, save_policy
from distill.student.tuning import TuningState, keep_best, start_tuning, tune_round
from distill.teacher.demonstration import Demonstration
from distill.world.choice import make_world
from distill.world.interface import World
from distill.world.jitted import JittedWorld
from distill.world.splits import Splits, split_layouts
from distill.world.tasks import Task
from nlrl.experiment.errors import UserError
from nlrl.experiment.metrics import MetricsLog
from nlrl.experiment.progress import ProgressBar
from nlrl.experiment.run_folder import RunFolder
from nlrl.experiment.signals import StopRequest
from nlrl.experiment.statistics import mean_with_interval

TRAJECTORIES_FILE = "trajectories.npz"
CLONE_FILE = "clone.npz"


class Run:
    """One run's folder and settings, and what its stages share."""

    def __init__(self, folder: RunFolder, settings: Settings, task: Task, quiet: bool) -> None:
        self.folder, self.settings, self.task, self.quiet = folder, settings, task, quiet
        self.progress = functools.partial(ProgressBar, quiet=quiet)

    def file(self, name: str) -> Path:
        return self.folder.path / name

    @functools.cached_property
    def demonstrations(self) -> list[Demonstration]:
        episodes = load_demonstrations(path := self._made_by("collect", DEMOS_FILE))
        if missing := collection.unfinished(episodes, self.settings):
            raise UserError(
                f"The teacher has {len(missing)} episodes to go. Run `distill collect` again, "
                f"or start a new run from those so far with --demos {path}."
            )
        return episodes

    @functools.cached_property
    def trajectories(self) -> Trajectories:
        return load_trajectories(self._made_by("augment", TRAJECTORIES_FILE))

    @functools.cached_property
    def splits(self) -> Splits:
        demonstrated = [shown.seed for shown in self.demonstrations]
        return split_layouts(self.task, self.settings.layouts, demonstrated)

    @functools.cached_property
    def world(self) -> World:
        return make_world(self.task, self.splits.levels)

    @property
    def steps_done(self) -> int:
        return self.folder.checkpoints.latest_step() or 0

    def _made_by(self, stage: str, name: str) -> Path:
        if not self.file(name).exists():
            raise UserError(f"{self.folder.path} has no {name}. Run `distill {stage}` first.")
        return self.file(name)


def collect(run: Run) -> None:
    """Lets the teacher play on training layouts, or infer the waypoints of given episodes."""
    path = run.file(DEMOS_FILE)
    played = load_demonstrations(path) if path.exists() else []
    collection.complete(played, run.task, run.settings, run.folder.path, run.quiet)
    augmentation.solved_only(played)
    run.demonstrations = played


def augment(run: Run) -> None:
    if run.file(TRAJECTORIES_FILE).exists():
        return
    demonstrations = run.demonstrations
    with run.progress("augmenting", 1) as bar:
        run.trajectories = augmentation.augment(demonstrations, run.settings, run.splits.held_out)
        save_trajectories(run.file(TRAJECTORIES_FILE), run.trajectories)
        bar.update(1, f"{len(run.trajectories.lengths):,} trajectories")


def train(run: Run) -> None:
    """Clones, then fine-tunes. The first checkpoint holds the clone."""
    if run.folder.result_file.exists() and run.file(POLICY_FILE).exists():
        return
    settings, checkpoints = run.settings, run.folder.checkpoints
    params = init_params(jax.random.key(settings.seed), settings.width, run.task.view_size)
    is_new = checkpoints.latest_step() is None
    state = start_tuning(_clone(run, params)) if is_new else checkpoints.load(start_tuning(params))
    with MetricsLog(run.folder.path, "steps", -1 if is_new else run.steps_done) as log:
        if is_new:
            state = _validate_and_save(run, state, log, {})
        _save_policies(run, state)
        if state.updates < settings.total_updates:
            _fine_tune(run, state, log)


def evaluate(run: Run, world: World | None = None) -> dict[str, Any]:
    """The run's figures. The student's returns are those of the saved policies on test layouts."""
    policies = {"final": load_policy(run.folder.path), "cloned": load_policy(run.file(CLONE_FILE))}
    world, shown = world or run.world, run.demonstrations
    figures: dict[str, Any] = {
        "task": run.task.id,
        "simulator": "jitted" if isinstance(world, JittedWorld) else "gymnasium",
        "teacher": " and ".join(sorted({episode.player for episode in shown})),
        "teacher_episodes": len(shown),
        "teacher_return": float(np.mean([episode.episode_return for episode in shown])),
        "teacher_success": float(np.mean([episode.solved for episode in shown])),
        "trajectories": len(run.trajectories.lengths),
        "steps": run.steps_done,
        "test_episodes": len(run.splits.test),
        "test_layouts_unseen": bool(run.splits.held_out),
    }
    if usage := total_usage(shown):
        figures["teacher_usage"] = usage.model_dump()
    for name, policy in policies.items():
        returns = evaluation.evaluate(policy.params, world, run.splits.test, policy.temperature)
        mean, *interval = mean_with_interval(returns)
        success = float(np.mean(np.asarray(returns) > 0))
        figures |= {
            f"{name}_return": mean,
            f"{name}_interval": interval,
            f"{name}_success": success,
        }
    return figures


def _clone(run: Run, params: Params) -> Params:
    data, settings = run.trajectories, run.settings
    with run.progress("cloning", settings.clone_updates) as bar:
        return clone(params, data, settings, lambda done, x: bar.update(done, f"loss {x:.3f}"))


def _fine_tune(run: Run, state: TuningState, log: MetricsLog) -> None:
    settings, key = run.settings, jax.random.key(run.settings.seed)
    total, stride = settings.total_updates, max(settings.validate_every // settings.update_steps, 1)
    bar = run.progress("PPO", total, int(state.updates))
    with StopRequest() as stop, bar:
        while int(state.updates) < total and not stop:
            until = min(int(state.updates) + stride, total)
            levels = run.splits.training
            state, metrics = tune_round(state, run.world, levels, key, until, total, settings)
            state = _validate_and_save(run, state, log, metrics)
            _save_policies(run, state)
            bar.update(until, f"best validation return {state.best_return:.3f}")


def _validate_and_save(
    run: Run, state: TuningState, log: MetricsLog, metrics: dict[str, jax.Array]
) -> TuningState:
    settings, params = run.settings, state.learner.params
    score = evaluation.evaluate(
        params, run.world, run.splits.validation, settings.temperature
    ).mean()
    state, steps = keep_best(state, score), int(state.updates) * settings.update_steps
    log.write(
        steps, {name: float(x) for name, x in {"validation_return": score, **metrics}.items()}
    )
    run.folder.checkpoints.save(steps, state)
    return state


def _save_policies(run: Run, state: TuningState) -> None:
    for name, params in {CLONE_FILE: state.cloned_params, POLICY_FILE: state.best_params}.items():
        save_policy(run.file(name), Policy(params, run.settings.temperature))
