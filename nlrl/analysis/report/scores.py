"""The score table and the effect of the non-local block, as rows of numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from nlrl.analysis.report import published
from nlrl.analysis.report.outcomes import Experiment, Outcome
from nlrl.envs.games import RECALL
from nlrl.experiment.statistics import difference_with_interval, mean_with_interval

Row = dict[str, Any]

PAIRS = {"2d-nonlocal": "2d", "3d-nonlocal": "3d"}


def score_rows(experiment: Experiment) -> list[Row]:
    return [
        {
            "game": experiment.title,
            "network": network,
            **_figures(experiment, runs),
            "published": _published(experiment, network),
            "espeholt": _published(experiment, "Espeholt et al.") if network == "impala" else None,
        }
        for network, runs in experiment.seeds.items()
    ]


def effect_rows(experiment: Experiment) -> list[Row]:
    """The score with the block, less that without it."""
    rows = []
    for pair in PAIRS.items():
        sides = [_scored(experiment.seeds.get(network, [])) for network in pair]
        if not all(sides):
            continue
        effect, low, high = difference_with_interval(*map(_seed_means, sides))
        theirs = [_published(experiment, network) for network in pair]
        rows.append(
            {
                "game": experiment.title,
                "network": pair[1],
                **{"effect": effect, "low": low, "high": high, "interval_over": "seeds"},
                "short": _is_short(experiment, sides[0]),
                "published": round(theirs[0] - theirs[1], 2) if theirs[0] and theirs[1] else None,
            }
        )
    return rows


def _figures(experiment: Experiment, runs: list[Outcome]) -> Row:
    scored = _scored(runs)
    figures: Row = dict.fromkeys(["score", "low", "high", "interval_over", "frames"])
    if scored:
        # One seed says nothing of the spread over seeds, so then the interval is over its games.
        over = "seeds" if len(scored) > 1 else "games"
        samples = _seed_means(scored) if len(scored) > 1 else scored[0].scores or []
        score, low, high = mean_with_interval(samples)
        figures = dict(zip(figures, [score, low, high, over, scored[0].frames], strict=True))
    counts = {"seeds": len(scored), "unfinished": len(runs) - len(scored)}
    return figures | counts | {"short": _is_short(experiment, scored)}


def _seed_means(runs: list[Outcome]) -> list[Any]:
    return [np.mean(run.scores or []) for run in runs]


def _published(experiment: Experiment, column: str) -> float | None:
    """Only for runs that play by the paper's rules. What the agent is shown is its own affair."""
    is_same_game = (
        replace(experiment.rules, frame_size=published.RULES.frame_size) == published.RULES
    )
    return published.SCORES.get((experiment.game, column)) if is_same_game else None


def _scored(runs: list[Outcome]) -> list[Outcome]:
    return [run for run in runs if run.scores]


def _is_short(experiment: Experiment, scored: list[Outcome]) -> bool:
    return experiment.game != RECALL and any(run.frames < published.FRAMES for run in scored)
