"""The returns of `distill run` over tasks and seeds, beside the scripted teacher's.

    python -m benchmarks.minigrid_returns --out runs/returns [--tasks ...] [--seeds ...]

Finished runs in `--out` are read and not repeated.
"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

import distill
from distill.world.splits import split_layouts
from nlrl.experiment.files import write_json
from nlrl.experiment.settings import load_settings

_TEACHER_EPISODES = 200
_HEADER = "Task", "Seeds", "Teacher", "Cloned", "Lowest", "Final", "Lowest", "Final / teacher"


def teacher_return(task: distill.Task, layouts: int, folder: Path) -> float:
    """The scripted teacher's mean on the first test layouts: a run's ten episodes are too few."""
    path = folder / "teacher.json"
    if not path.exists():
        seeds = split_layouts(task, layouts).test[:_TEACHER_EPISODES].tolist()
        played = [distill.play_episode(task, seed, distill.ScriptedTeacher()) for seed in seeds]
        write_json(path, [episode.episode_return for episode in played])
    return float(np.mean(json.loads(path.read_bytes())))


def table_row(task: distill.Task, base: distill.Settings, seeds: list[int], out: Path) -> list[Any]:
    folder = out / task.id
    results = [
        distill.run(dataclasses.replace(base, task=task.id, seed=seed), folder / f"seed-{seed}")
        for seed in seeds
    ]
    cloned, final = (
        [result[f"{name}_return"] for result in results] for name in ("cloned", "final")
    )
    teacher = teacher_return(task, base.layouts, folder)
    returns = [teacher, np.mean(cloned), min(cloned), np.mean(final), min(final)]
    return [task.id, len(seeds), *(f"{x:.4f}" for x in returns), f"{np.mean(final) / teacher:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--tasks", nargs="+", default=["DoorKey-16x16", "MultiRoom-N6", "LockedRoom"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--config", type=Path, metavar="FILE", help="Settings for every run.")
    arguments = parser.parse_args()
    base = load_settings(distill.Settings, arguments.config)
    tasks = [distill.Task(name) for name in arguments.tasks]
    rows = [table_row(task, base, arguments.seeds, arguments.out) for task in tasks]
    for row in [_HEADER, ["---"] * len(_HEADER), *rows]:
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main()
