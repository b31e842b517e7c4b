"""Writes the report: a Markdown page, its tables as CSV, and its figure."""

from pathlib import Path

from matplotlib.ticker import EngFormatter

from nlrl.analysis.report.curves import on_shared_frames
from nlrl.analysis.report.outcomes import (
    Experiment,
    Outcome,
    group_into_experiments,
    read_outcomes,
)
from nlrl.analysis.report.scores import Row, effect_rows, score_rows
from nlrl.experiment.figures import add_legend, as_text, draw_band, make_panels, save_figure
from nlrl.experiment.files import write_text, writing_in
from nlrl.experiment.tables import markdown_table, write_csv
from nlrl.networks.actor_critic import NETWORKS

SCORES, EFFECTS, LEFT_OUT = "Scores", "The effect of the non-local block", "Runs left out"

_EXPLANATIONS = {
    SCORES: "The mean raw score of whole games, with Student's 95% interval. Published scores "
    "are Zhu and Kaneko's, after 200M frames, and stand only beside runs with their rules. "
    "A short run has had fewer, and is not comparable.",
    EFFECTS: "The score with the block, less that of the same network without it. "
    "An interval needs two seeds on each side.",
    LEFT_OUT: "These count in no score above.",
}


def report(folder: str | Path, out: str | Path | None = None) -> dict[str, list[Row]]:
    """Reports on the runs under `folder`, in `out` or else there. Returns the page's tables."""
    outcomes = read_outcomes(Path(folder))
    experiments = group_into_experiments(outcomes)
    scores = [row for experiment in experiments for row in score_rows(experiment)]
    effects = [row for experiment in experiments for row in effect_rows(experiment)]
    tables = {
        SCORES: [_word_score(row) for row in scores],
        EFFECTS: [_word_effect(row) for row in effects],
        LEFT_OUT: [{"Run": run.name, "Why": run.trouble} for run in outcomes if run.trouble],
    }
    tables = {title: _without_blank_columns(rows) for title, rows in tables.items() if rows}
    with writing_in(out := Path(out or folder)):
        write_csv(out / "scores.csv", scores)
        write_csv(out / "effects.csv", effects)
        write_csv(out / "runs.csv", [_run_row(outcome) for outcome in outcomes])
        _draw_curves(out / "curves.png", experiments)
        write_text(out / "report.md", _page(tables))
    return tables


def _page(tables: dict[str, list[Row]]) -> str:
    sections = [
        f"## {title}\n\n{_EXPLANATIONS[title]}\n\n{markdown_table(rows)}\n"
        for title, rows in tables.items()
    ]
    return (
        f"# Report\n\n{''.join(sections)}## Learning curves\n\n"
        "Scores in training, as means over seeds in their 95% intervals. Dashed lines are of runs "
        "with no final score.\n\n![Learning curves](curves.png)\n"
    )


def _word_score(row: Row) -> Row:
    notes = {"short": row["short"], f"{row['unfinished']} left out": row["unfinished"]}
    return {
        "Game": row["game"],
        "Network": row["network"],
        "Score": _number(row["score"]),
        "95% interval": _interval(row),
        "Seeds": row["seeds"],
        "Frames": EngFormatter(sep="")(float(f"{row['frames']:.3g}")) if row["frames"] else "",
        "Published": _number(row["published"]),
        "Espeholt et al.": _number(row["espeholt"]),
        "Note": ", ".join(note for note, applies in notes.items() if applies),
    }


def _word_effect(row: Row) -> Row:
    return {
        "Game": row["game"],
        "Network": row["network"],
        "Effect": _number(row["effect"], "+"),
        "95% interval": _interval(row, "+"),
        "Published": _number(row["published"], "+"),
        "Note": "short" if row["short"] else "",
    }


def _interval(row: Row, sign: str = "") -> str:
    if row["low"] is None:
        return ""
    over = " (over games)" if row["interval_over"] == "games" else ""
    return f"{_number(row['low'], sign)} to {_number(row['high'], sign)}{over}"


def _number(x: float | None, sign: str = "") -> str:
    return "" if x is None else f"{x:{sign}z,.{3 if abs(x) < 10 else 2}f}"


def _without_blank_columns(rows: list[Row]) -> list[Row]:
    kept = [name for name in rows[0] if any(row[name] != "" for row in rows)]
    return [{name: row[name] for name in kept} for row in rows]


def _run_row(run: Outcome) -> Row:
    return {
        "run": run.name,
        **{name: getattr(run.settings, name, None) for name in ("game", "network", "seed")},
        "frames": run.frames,
        "score": sum(run.scores) / len(run.scores) if run.scores else None,
        "episodes": len(run.scores or []),
        "status": run.trouble or "scored",
    }


def _draw_curves(path: Path, experiments: list[Experiment]) -> None:
    figure, panels = make_panels(len(experiments), columns=3, inches=(5.4, 3.4))
    networks = [*dict.fromkeys([*NETWORKS, *(name for each in experiments for name in each.seeds)])]
    for axes, experiment in zip(panels, experiments, strict=True):
        axes.set_title(as_text(experiment.title), wrap=True)
        axes.set(xlabel="Frames", ylabel="Score")
        for network, runs in experiment.seeds.items():
            finished = [run.curve for run in runs if run.curve and run.scores]
            if curves := finished or [run.curve for run in runs if run.curve]:
                style = f"C{networks.index(network)}", "-" if finished else "--"
                draw_band(axes, *on_shared_frames(curves), network, *style)
    add_legend(figure, columns=3)
    save_figure(path, figure)
