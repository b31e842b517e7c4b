"""Fills a run's demonstration file: the teacher plays what is missing, or infers its waypoints."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distill.demos.calling import Job, ModelCrew
from distill.demos.costs import print_costs
from distill.demos.file import save_demonstrations
from distill.demos.inference import infer_waypoints, lacks_waypoints
from distill.demos.settings import DEMOS_FILE
from distill.settings import Settings
from distill.teacher.agent import play_episode
from distill.teacher.demonstration import Demonstration, Usage
from distill.teacher.scripted import ScriptedTeacher
from distill.world.splits import split_layouts
from distill.world.tasks import Task
from nlrl.experiment.progress import ProgressBar

# A crash loses nothing in between: rules give the same episodes again, and replies are stored.
_SECONDS_BETWEEN_SAVES = 1


def teaching_seeds(task: Task, settings: Settings) -> list[int]:
    training = split_layouts(task, settings.layouts).training
    shuffled = np.random.default_rng(settings.seed).permutation(training)
    return np.resize(shuffled, settings.episodes).tolist()


def unplayed(seeds: Sequence[int], episodes: Sequence[Demonstration]) -> dict[int, int]:
    """The seeds that bring `episodes` up to as many as `seeds`, by their places in that list."""
    held = Counter(shown.seed for shown in episodes)
    missing: dict[int, int] = {}
    for number, seed in enumerate(seeds):
        held[seed] -= 1
        if held[seed] < 0 and len(episodes) + len(missing) < len(seeds):
            missing[number] = seed
    return missing


def unfinished(episodes: list[Demonstration], task: Task, settings: Settings) -> dict[int, Job]:
    """What the teacher has still to play or to read, by the episode's number."""
    if settings.demos:
        return {number: shown for number, shown in enumerate(episodes) if lacks_waypoints(shown)}
    if len(episodes) >= settings.episodes:
        return {}
    return {**unplayed(teaching_seeds(task, settings), episodes)}


def complete(
    episodes: list[Demonstration], task: Task, settings: Settings, folder: Path, quiet: bool
) -> None:
    """Finishes `episodes` in place, and keeps the file in `folder` up with them."""
    if not (jobs := unfinished(episodes, task, settings)):
        return
    is_scripted = settings.teacher == "scripted"
    title = f"{settings.teacher if is_scripted else settings.model_name} teacher"
    try:
        with ProgressBar("waypoints" if settings.demos else title, len(jobs), quiet=quiet) as bar:
            keeper = _Keeper(episodes, folder / DEMOS_FILE, bar, replaces=bool(settings.demos))
            try:
                if is_scripted:
                    for number, job in jobs.items():
                        keeper.keep(number, _by_rule(task, job, settings))
                else:
                    ModelCrew(task, settings, folder, keeper.show).do(jobs, keeper.keep)
            finally:
                keeper.save()
    finally:
        if not quiet:
            print_costs(episodes)


def _by_rule(task: Task, job: Job, settings: Settings) -> Demonstration:
    if isinstance(job, Demonstration):
        return infer_waypoints(job, task)
    return play_episode(task, job, ScriptedTeacher(), interrupt=settings.interrupt)


class _Keeper:
    def __init__(
        self, episodes: list[Demonstration], path: Path, bar: ProgressBar, replaces: bool
    ) -> None:
        self._episodes, self._path, self._bar, self._replaces = episodes, path, bar, replaces
        self._done = self._solved = self._saved = 0
        self._saved_at = time.monotonic()

    def keep(self, number: int, shown: Demonstration) -> None:
        self._episodes[number : number + self._replaces] = [shown]
        self._done, self._solved = self._done + 1, self._solved + shown.solved
        self.show()
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def show(self, spent: Usage | None = None) -> None:
        cost = f", {spent.calls:,} calls, {spent.tokens:,} tokens" if spent else ""
        self._bar.update(self._done, f"{self._solved} solved{cost}")

    def save(self) -> None:
        if self._saved < self._done:
            save_demonstrations(self._path, self._episodes)
            self._saved, self._saved_at = self._done, time.monotonic()
