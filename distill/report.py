"""What a run ends with: a summary, a learning curve and a GIF of the student."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from rich import box
from rich.console import Console
from rich.table import Table

from distill.student.policy import Policy, load_policy
from distill.world.tasks import Task
from nlrl.experiment.files import replacing
from nlrl.experiment.metrics import read_metrics
from nlrl.experiment.video import save_gif

CURVE_FILE = "learning-curve.png"
GIF_FILE = "student.gif"

_GIF_EPISODES = 3
_GIF_STEPS = 120
_GIF_PIXELS = 320


def print_summary(figures: Mapping[str, Any]) -> None:
    table = Table("Player", "Return", "95% interval", "Solved", "Episodes", box=box.SIMPLE_HEAD)
    rows = {
        "teacher": (f"Teacher ({figures['teacher']})", f"{figures['teacher_episodes']:,} taught"),
        "cloned": ("Student, cloned", f"{figures['test_episodes']:,} test"),
        "final": (f"Student, {figures['steps']:,} PPO steps", f"{figures['test_episodes']:,} test"),
    }
    for name, (label, episodes) in rows.items():
        interval = " to ".join(f"{end:.3f}" for end in figures.get(f"{name}_interval", ()))
        mean, success = figures[f"{name}_return"], figures[f"{name}_success"]
        table.add_row(label, f"{mean:.3f}", interval, f"{success:.1%}", episodes)
    console = Console(markup=False, emoji=False, highlight=False)
    trajectories, simulator = figures["trajectories"], figures["simulator"]
    console.print(f"{figures['task']}: {trajectories:,} trajectories, {simulator} simulator")
    console.print(table)
    if not figures["test_layouts_unseen"]:
        console.print("This task has too few layouts to hold any out: the test repeats training's.")


def draw_learning_curve(folder: Path, figures: Mapping[str, Any]) -> None:
    rows = read_metrics(folder)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    teacher = f"teacher ({figures['teacher']}), {figures['teacher_episodes']} episodes"
    axes.axhline(
        figures["teacher_return"], color="grey", ls="--", label=teacher.replace("$", r"\$")
    )
    steps, returns = ([row[name] for row in rows] for name in ("steps", "validation_return"))
    axes.plot(steps, returns, marker=".", label="student, validation layouts")
    tested = [figures["cloned_return"], figures["final_return"]]
    axes.plot([0, figures["steps"]], tested, "D", label="clone and kept policy, test layouts")
    axes.set(title=figures["task"], xlabel="PPO steps after cloning", ylabel="Mean return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with replacing(folder / CURVE_FILE) as file:
        figure.savefig(file, format="png", dpi=130)


def record_student(folder: Path, task: Task, seeds: np.ndarray) -> None:
    """Films the kept policy in Farama's environment, on the first few of `seeds`."""
    policy = load_policy(folder)
    films = (_film(policy, task, seed) for seed in seeds[:_GIF_EPISODES].tolist())
    save_gif(folder / GIF_FILE, itertools.chain.from_iterable(films), per_second=10)


def _film(policy: Policy, task: Task, seed: int) -> Iterator[np.ndarray]:
    env, state = task.make_env(), policy.initial_state(seed)
    observation, _ = env.reset(seed=seed)
    game: Any = env.unwrapped
    tile_size = int(np.clip(_GIF_PIXELS // max(game.width, game.height), 4, 32))
    for _ in range(_GIF_STEPS):
        yield game.get_frame(tile_size=tile_size)
        action, state = policy.act(observation, state)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    yield from [game.get_frame(tile_size=tile_size)] * 5  # A pause before the next episode.
