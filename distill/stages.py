"""The four stages of a run. Each reads and writes the run's folder, and skips what is done."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from distill.demos import augmentation, collection
from distill.demos.costs import total_usage
from distill.demos.file import load_demonstrations
from distill.demos.settings import DEMOS_FILE
from distill.demos.trajectories import Trajectories, load_trajectories, save_trajectories
from distill.settings import Settings
from distill.student import evaluation, training
from distill.student.policy import CLONE_FILE, POLICY_FILE, load_policy
from distill.student.rewards import choose_reward_scale
from distill.teacher.demonstration import Demonstration, digest
from distill.world.choice import make_world
from distill.world.hosted import HostedWorld
from distill.world.interface import World
from distill.world.jitted import JittedWorld
from distill.world.splits import Splits, split_layouts
from distill.world.tasks import Task
from nlrl.experiment.errors import UserError
from nlrl.experiment.metrics import read_metrics
from nlrl.experiment.progress import ProgressBar
from nlrl.experiment.run_folder import RunFolder
from nlrl.experiment.statistics import mean_with_interval

TRAJECTORIES_FILE = "trajectories.npz"


class Run:
    """One run's folder and settings, and what its stages share."""

    def __init__(self, folder: RunFolder, settings: Settings, task: Task, quiet: bool) -> None:
        self.folder, self.settings, self.task, self.quiet = folder, settings, task, quiet

    def progress(self, title: str, total: int, done: int = 0) -> ProgressBar:
        return ProgressBar(title, total, done, quiet=self.quiet)

    def file(self, name: str) -> Path:
        return self.folder.path / name

    @functools.cached_property
    def demonstrations(self) -> list[Demonstration]:
        episodes = load_demonstrations(path := self._made_by("collect", DEMOS_FILE))
        self.check_source(episodes)
        if missing := collection.unfinished(episodes, self.task, self.settings):
            raise UserError(
                f"The teacher has {len(missing)} episodes to go. Run `distill collect` again, "
                f"or start a new run from those so far with --demos {path}."
            )
        return episodes

    @functools.cached_property
    def trajectories(self) -> Trajectories:
        return load_trajectories(self._made_by("augment", TRAJECTORIES_FILE))

    @functools.cached_property
    def reward_scale(self) -> float | None:
        if not self.task.has_own_rewards:
            return None
        return choose_reward_scale(self.trajectories, self.settings.discount)

    @functools.cached_property
    def splits(self) -> Splits:
        demonstrated = [shown.seed for shown in self.demonstrations]
        return split_layouts(self.task, self.settings.layouts, demonstrated)

    @functools.cached_property
    def world(self) -> World:
        return make_world(self.task, self.splits.levels)

    @functools.cached_property
    def test_world(self) -> World:
        """Playing in it leaves the episodes of training as they are."""
        return self.world.another() if isinstance(self.world, HostedWorld) else self.world

    def check_source(self, episodes: list[Demonstration]) -> None:
        """Raises unless any trajectories in the folder were made from `episodes`."""
        if self.file(TRAJECTORIES_FILE).exists():
            made_from = str(self.trajectories.made_from)
            if made_from not in ("", digest(episodes)):
                raise UserError(
                    f"{self.file(DEMOS_FILE)} has changed since this run learned from it. Put it "
                    "back, or give it as --demos to a run with another --out."
                )

    @property
    def steps_done(self) -> int:
        return self.folder.checkpoints.latest_step() or 0

    @property
    def is_finished(self) -> bool:
        return self.folder.has_result and self.file(POLICY_FILE).exists()

    def _made_by(self, stage: str, name: str) -> Path:
        if not self.file(name).exists():
            raise UserError(f"{self.folder.path} has no {name}. Run `distill {stage}` first.")
        return self.file(name)


def collect(run: Run) -> None:
    """Lets the teacher play on training layouts, or infer the waypoints of given episodes."""
    path = run.file(DEMOS_FILE)
    played = load_demonstrations(path) if path.exists() else []
    if played:
        run.check_source(played)
    collection.complete(played, run.task, run.settings, run.folder.path, run.quiet)
    run.check_source(played)
    augmentation.solved_only(played)
    run.demonstrations = played


def augment(run: Run) -> None:
    if run.file(TRAJECTORIES_FILE).exists():
        return
    demonstrations = run.demonstrations
    with run.progress("augmenting", 1) as bar:
        made = augmentation.augment(demonstrations, run.settings, run.splits.held_out)
        run.trajectories = made._replace(made_from=digest(demonstrations))
        save_trajectories(run.file(TRAJECTORIES_FILE), run.trajectories)
        bar.update(1, f"{len(run.trajectories.lengths):,} trajectories")


def train(*runs: Run) -> None:
    """Clones, then fine-tunes. Several runs, which may differ only in seed, train together."""
    if pending := [run for run in runs if not run.is_finished]:
        training.train(pending)


def evaluate(run: Run, world: World | None = None) -> dict[str, Any]:
    """The run's figures. The student's returns are those of the saved policies on test layouts."""
    policies = {"final": load_policy(run.folder.path), "cloned": load_policy(run.file(CLONE_FILE))}
    world, shown = world or run.test_world, run.demonstrations
    figures: dict[str, Any] = {
        "task": run.task.id,
        "simulator": "jitted" if isinstance(world, JittedWorld) else "gymnasium",
        "teacher": " and ".join(sorted({episode.player for episode in shown})),
        "teacher_episodes": len(shown),
        "teacher_return": float(np.mean([episode.episode_return for episode in shown])),
        "teacher_success": float(np.mean([episode.solved for episode in shown])),
        "trajectories": len(run.trajectories.lengths),
        "steps": run.steps_done,
        "kept_steps": kept_steps(read_metrics(run.folder.path), run.steps_done),
        "test_episodes": len(run.splits.test),
        "test_layouts_unseen": bool(run.splits.held_out),
    }
    if usage := total_usage(shown):
        figures["teacher_usage"] = usage.model_dump()
    for name, policy in policies.items():
        ((returns, wins),) = evaluation.evaluate_each(
            [policy.params], world, run.splits.test, policy.temperature
        )
        mean, low, high = mean_with_interval(returns)
        interval, success = None if low is None else [low, high], float(wins.mean())
        figures |= {
            f"{name}_return": mean,
            f"{name}_interval": interval,
            f"{name}_success": success,
        }
    return figures


def kept_steps(rows: list[dict[str, Any]], steps_done: int) -> int:
    """The PPO steps of the policy that validation has kept. With 0 it is the clone."""
    saved = [row for row in rows if row["steps"] <= steps_done]
    return max(saved, key=lambda row: row["validation_return"], default={"steps": 0})["steps"]
