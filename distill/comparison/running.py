"""Runs a comparison. Each arm and seed is an ordinary run, in a folder of its own."""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from distill import pipeline, stages
from distill.comparison.arms import EPISODES_FOLDER, Arm, Source, choose_arms, sources_of
from distill.comparison.report import REPORT_FILES, write_report
from distill.comparison.results import gather
from distill.comparison.settings import CompareSettings
from distill.demos.file import save_demonstrations
from distill.demos.settings import DEMOS_FILE
from distill.settings import FREE_SETTINGS, Settings, settings_from_stage
from distill.stages import TRAJECTORIES_FILE, Run
from distill.teacher.demonstration import Demonstration
from distill.teacher.llm.store import REPLIES_FOLDER, tokens_charged
from distill.world.choice import make_world
from distill.world.interface import World
from distill.world.jitted import JittedWorld
from distill.world.levels import Level
from distill.world.tasks import Task
from nlrl.experiment.devices import default_device
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import read_json
from nlrl.experiment.run_folder import RunFolder, open_run, with_stored_budget

# These choose the runs and how they are shown, and change none of them.
_FREE = (*FREE_SETTINGS, "demos", "arms", "seed", "seeds", "reach", "vmap")


def compare(settings: CompareSettings, out: Path | str, *, quiet: bool = False) -> dict[str, Any]:
    """Does, or resumes, the comparison in the folder `out`. Returns its `result.json`."""
    if not isinstance(settings, CompareSettings):
        raise TypeError(f"Expected distill.CompareSettings, not {settings!r:.60}.")
    out = Path(out)
    settings, task = _spelt_out(settings, out)
    arms = choose_arms(settings)
    # A single run's settings would pass for a comparison's.
    if RunFolder(out).config_file.exists() and not (out / EPISODES_FOLDER).is_dir():
        raise UserError(f"{out} holds config.yaml but no comparison. Change --out.")
    settings = with_stored_budget(settings, RunFolder(out).config_file, "steps")
    has_trained = any(out.glob("*/seed-*/checkpoints"))
    may_change = _FREE if has_trained else [*_FREE, *settings_from_stage("collect")]
    opening = open_run(
        out,
        settings,
        budget="steps",
        may_change=may_change,
        outputs=REPORT_FILES,
        has_begun=has_trained,
    )
    with opening as folder:
        (out / EPISODES_FOLDER).mkdir(exist_ok=True)
        comparison = _Comparison(settings, task, out, quiet)
        comparison.collect(sources_of(arms))
        for arm in arms:
            comparison.train(arm)
        result = gather(settings, arms, out)
        write_report(out, result)
        folder.write_result(result)
        return read_json(folder.result_file)


def _spelt_out(settings: CompareSettings, out: Path) -> tuple[CompareSettings, Task]:
    """Checks every file as a run would, before any work. The first may name the task."""
    paths = tuple(dict.fromkeys(str(Path(path).resolve()) for path in settings.demos))
    settings = dataclasses.replace(settings, demos=paths)
    for source in sorted(sources_of(choose_arms(settings)), key=lambda each: not each.demos):
        one, task, _ = pipeline.prepare(settings.for_run(demos=source.demos), source.folder(out, 0))
        settings = dataclasses.replace(settings, task=one.task, model=one.model)
    return settings, task


class _Comparison:
    """Its runs share the episodes, the layouts and the world, and with that the compiled code."""

    def __init__(self, settings: CompareSettings, task: Task, out: Path, quiet: bool) -> None:
        self._settings, self._task, self._out, self._quiet = settings, task, out, quiet
        self._episodes: dict[Path, list[Demonstration]] = {}

    def collect(self, sources: Sequence[Source]) -> None:
        """All episodes come first, so that a teacher's failure wastes no training."""
        tokens_left = self._settings.token_budget
        for source in sources:
            for seed in source.seeds(self._settings):
                budget, folder = max(tokens_left, 1), source.folder(self._out, seed)
                one = self._settings.for_run(demos=source.demos, seed=seed, token_budget=budget)
                with self._opening(dataclasses.replace(one, steps=0), folder) as run:
                    stages.collect(run)
                self._episodes[folder] = run.demonstrations
                tokens_left -= tokens_charged(folder / REPLIES_FOLDER)

    def train(self, arm: Arm) -> None:
        seeds = self._settings.all_seeds
        for group in [seeds] if self._trains_together else [[seed] for seed in seeds]:
            with ExitStack() as opened:
                runs = [opened.enter_context(self._member(arm, seed)) for seed in group]
                if pending := [run for run in runs if not run.is_finished]:
                    self._announce(arm, pending)
                    self._train(pending)

    def _train(self, runs: Sequence[Run]) -> None:
        for run in runs:
            run.world = self._world
            with pipeline.timed(run, "augment"):
                stages.augment(run)
        with ExitStack() as timers:
            for run in runs:
                timers.enter_context(pipeline.timed(run, "train"))
            stages.train(*runs)
        for run in runs:
            pipeline.finish(run, pictures=False)

    @contextmanager
    def _member(self, arm: Arm, seed: int) -> Iterator[Run]:
        shared = arm.source.folder(self._out, seed)
        settings = self._settings.for_run(demos=arm.source.demos, seed=seed, **arm.changes)
        with self._opening(settings, arm.folder(self._out, seed)) as run:
            run.demonstrations = self._episodes[shared]
            run.check_source(run.demonstrations)
            if not run.file(TRAJECTORIES_FILE).exists():
                save_demonstrations(run.file(DEMOS_FILE), run.demonstrations)
            yield run

    @contextmanager
    def _opening(self, settings: Settings, folder: Path) -> Iterator[Run]:
        with pipeline.running(settings, folder, [], quiet=self._quiet) as run:
            run.task = self._task
            yield run

    @functools.cached_property
    def _world(self) -> World:
        return make_world(self._task, [Level(seed) for seed in range(self._settings.layouts)])

    @property
    def _trains_together(self) -> bool:
        """Farama's environments hold one batch at a time, and one seed already fills a CPU."""
        on_cpu = default_device().platform == "cpu"
        wanted = {"always": True, "never": False, "auto": not on_cpu}[self._settings.vmap]
        return wanted and isinstance(self._world, JittedWorld)

    def _announce(self, arm: Arm, runs: Sequence[Run]) -> None:
        if not self._quiet:
            seeds = ", ".join(str(run.settings.seed) for run in runs)
            print(f"{arm.label}, seed {seeds}", file=sys.stderr)
