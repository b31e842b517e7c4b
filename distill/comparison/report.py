"""A comparison's result as a table, a Markdown page, CSV files and a figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from distill.report import TOO_FEW_LAYOUTS
from nlrl.experiment.figures import add_legend, as_text, draw_band, make_panels, save_figure
from nlrl.experiment.files import write_text
from nlrl.experiment.tables import markdown_table, print_table, write_csv

PAGE_FILE = "report.md"
FIGURE_FILE = "curves.png"
_RUNS_FILE, _CURVES_FILE = "runs.csv", "curves.csv"
REPORT_FILES = (PAGE_FILE, FIGURE_FILE, _RUNS_FILE, _CURVES_FILE)

Result = Mapping[str, Any]

# As in the paper, the teacher is blue, PPO from scratch orange, and its augmentation green.
_COLOURS = {"teacher": "C0", "scratch": "C1", "paper": "C2", "ours": "C3", "plain": "C4"}
_FILE_COLOURS = ("C5", "C6", "C7", "C8", "C9")
_NEAR = 0.1


def write_report(out: Path, result: Result) -> None:
    runs = [{"arm": arm["name"], **run} for arm in result["arms"] for run in arm["runs"]]
    curves = [
        {"arm": run["arm"], "seed": run["seed"], "steps": steps, "validation_return": value}
        for run in runs
        for steps, value in zip(*run.pop("curve").values(), strict=True)
    ]
    write_csv(out / _RUNS_FILE, runs)
    write_csv(out / _CURVES_FILE, curves)
    _draw(out / FIGURE_FILE, result)
    parts = [f"# {result['task']}", markdown_table(_rows(result)).rstrip(), _notes(result)]
    write_text(out / PAGE_FILE, "\n\n".join([*parts, f"![Learning curves]({FIGURE_FILE})\n"]))


def print_report(result: Result) -> None:
    print_table(_rows(result), result["task"])
    print(_notes(result))


def _rows(result: Result) -> list[dict[str, str]]:
    rows = []
    for teacher in result["teachers"]:
        played = f"{_label(teacher)}, {teacher['episodes']} episodes"
        rows.append({"Arm": played, "After cloning": "", "Return": _interval(teacher["return"])})
        rows += [_arm_row(arm) for arm in result["arms"] if arm["teacher"] == teacher["name"]]
    return rows


def _arm_row(arm: Result) -> dict[str, str]:
    runs, steps = arm["runs"], arm["steps_to_teacher"]
    arrived = sum(run["steps_to_teacher"] is not None for run in runs)
    return {
        "Arm": arm["label"],
        "After cloning": "" if arm["name"] == "scratch" else _interval(arm["cloned_return"]),
        "Return": _interval(arm["final_return"]),
        "Lowest seed": f"{min(run['final_return'] for run in runs):.3f}",
        "Steps to the teacher": "not reached" if steps is None else f"{steps:,}",
        "Seeds that reach it": f"{arrived} of {len(runs)}",
    }


def _notes(result: Result) -> str:
    lines = [
        f"Each arm takes {result['steps']:,} PPO steps. Its returns are on test layouts, and a "
        "teacher's on its own episodes.",
        "In brackets are Student's 95% intervals, over an arm's seeds or a teacher's episodes.",
        "Steps to the teacher are the median seed's, until its validation return is "
        f"{100 * result['reach']:g}% of its teacher's.",
    ]
    for arm in result["arms"]:
        if result["steps"] and (kept := sum(not run["kept_steps"] for run in arm["runs"])):
            lines.append(f"{arm['label']}: {kept} of its seeds kept the policy from before PPO.")
    return "\n".join(lines if result["test_layouts_unseen"] else [*lines, TOO_FEW_LAYOUTS])


def _label(teacher: Result) -> str:
    return f"{'Teacher' if teacher['name'] == 'teacher' else teacher['name']} ({teacher['player']})"


def _interval(estimate: Result) -> str:
    has_interval = estimate["low"] != estimate["high"]
    return ("{mean:.3f}" + " ({low:.3f} to {high:.3f})" * has_interval).format(**estimate)


def _draw(path: Path, result: Result) -> None:
    figure, (whole, close) = make_panels(2, columns=2, inches=(4.8, 3.6))
    files = [arm["name"] for arm in result["arms"] if arm["name"] not in _COLOURS]
    colours = _COLOURS | dict(zip(files, _FILE_COLOURS * len(files), strict=False))
    low, high = _close_range(result)
    near = [arm for arm in result["arms"] if _curves(arm)[1].mean(axis=0).max() >= low]
    for axes, title, arms in (whole, "All returns", result["arms"]), (close, "Close-up", near):
        _draw_panel(axes, {**result, "arms": arms}, colours)
        axes.set(title=title, xlabel="PPO steps")
    whole.set(ylabel="Mean return on validation layouts")
    close.set_ylim(low, high)
    figure.suptitle(as_text(f"{result['task']}, seeds: {len(result['seeds'])}"))
    add_legend(figure, columns=3)
    save_figure(path, figure)


def _draw_panel(axes: Axes, result: Result, colours: Mapping[str, str]) -> None:
    for teacher in result["teachers"]:
        label, colour = as_text(_label(teacher)), colours[teacher["name"]]
        axes.axhline(teacher["return"]["mean"], color=colour, linestyle="--", label=label)
    for arm in result["arms"]:
        draw_band(axes, *_curves(arm), arm["label"], colours[arm["name"]])


def _curves(arm: Result) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and returns `[seeds, steps]`. Seeds whose budgets grew may have validated apart."""
    curves = [run["curve"] for run in arm["runs"]]
    steps = np.unique(np.concatenate([curve["steps"] for curve in curves]))
    return steps, np.array([np.interp(steps, c["steps"], c["validation_return"]) for c in curves])


def _close_range(result: Result) -> tuple[float, float]:
    """Takes in the teachers, and every mean return that is near the best."""
    means = [_curves(arm)[1].mean(axis=0) for arm in result["arms"]]
    best = max(mean.max() for mean in means)
    shown = [teacher["return"]["mean"] for teacher in result["teachers"]]
    for mean in means:
        shown += mean[mean >= best - _NEAR * abs(best)].tolist()
    margin = max(0.1 * (max(shown) - min(shown)), 0.002)
    return min(shown) - margin, max(shown) + margin
