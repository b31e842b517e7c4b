"""Reads a comparison's finished runs into its result: each arm's figures over its seeds."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from distill.comparison.arms import Arm, Source, sources_of
from distill.comparison.settings import CompareSettings
from distill.demos.file import read_demonstrations
from distill.demos.settings import DEMOS_FILE
from distill.stages import kept_steps
from nlrl.experiment.files import read_json
from nlrl.experiment.metrics import read_metrics
from nlrl.experiment.run_folder import RunFolder
from nlrl.experiment.statistics import mean_with_interval

_OF_A_RUN = ("cloned_return", "final_return", "final_success", "trajectories", "steps")


def gather(settings: CompareSettings, arms: Sequence[Arm], out: Path) -> dict[str, Any]:
    teachers = {source: _teacher(source, settings, out) for source in sources_of(arms)}
    first = read_json(RunFolder(arms[0].folder(out, settings.seed)).result_file)
    return {
        **{name: first[name] for name in ("task", "simulator", "steps", "test_layouts_unseen")},
        "seeds": list(settings.all_seeds),
        "reach": settings.reach,
        "teachers": list(teachers.values()),
        "arms": [_arm(arm, teachers[arm.source]["return"]["mean"], settings, out) for arm in arms],
    }


def steps_to_reach(steps: Sequence[int], returns: Sequence[float], goal: float) -> int | None:
    """The first of `steps` at which the return is at least `goal`, if there is one."""
    return next((step for step, x in zip(steps, returns, strict=True) if x >= goal), None)


def median_steps(reached: Sequence[int | None]) -> int | None:
    """The steps by which at least half of the seeds have arrived. None stands for never."""
    median = statistics.median_low(math.inf if steps is None else steps for steps in reached)
    return None if median == math.inf else int(median)


def _teacher(source: Source, settings: CompareSettings, out: Path) -> dict[str, Any]:
    files = [source.folder(out, seed) / DEMOS_FILE for seed in source.seeds(settings)]
    episodes = [shown for file in files for shown in read_demonstrations(file).values()]
    return {
        "name": source.name,
        "player": " and ".join(sorted({shown.player for shown in episodes})),
        "episodes": len(episodes),
        "return": mean_with_interval([shown.episode_return for shown in episodes])._asdict(),
    }


def _arm(arm: Arm, teacher_return: float, settings: CompareSettings, out: Path) -> dict[str, Any]:
    goal = settings.reach * teacher_return
    runs = [{"seed": seed, **_run(arm.folder(out, seed), goal)} for seed in settings.all_seeds]
    returns = {
        name: mean_with_interval([run[name] for run in runs])._asdict()
        for name in ("cloned_return", "final_return")
    }
    return {
        "name": arm.name,
        "label": arm.label,
        "teacher": arm.source.name,
        **returns,
        "steps_to_teacher": median_steps([run["steps_to_teacher"] for run in runs]),
        "runs": runs,
    }


def _run(folder: Path, goal: float) -> dict[str, Any]:
    result, rows = read_json(RunFolder(folder).result_file), read_metrics(folder)
    steps, returns = ([row[name] for row in rows] for name in ("steps", "validation_return"))
    return {
        **{name: result[name] for name in _OF_A_RUN},
        "kept_steps": kept_steps(rows, result["steps"]),
        "steps_to_teacher": steps_to_reach(steps, returns, goal),
        "curve": {"steps": steps, "validation_return": returns},
    }
