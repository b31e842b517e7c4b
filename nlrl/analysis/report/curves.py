"""Learning curves, smoothed as in the paper's Figure 3."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

DECAY = 0.9
POINTS, WINDOW, ORDER = 200, 15, 3


class Curve(NamedTuple):
    frames: np.ndarray
    scores: np.ndarray


def read_curve(rows: Sequence[dict[str, Any]]) -> Curve | None:
    """A moving average over games, then a Savitzky-Golay filter. None if no game has ended."""
    scored = [(row["frames"], row["score"], row["games"]) for row in rows if row["games"]]
    if not scored:
        return None
    frames, scores, games = np.transpose(scored)
    even = resample(Curve(frames, moving_average(scores, games)), POINTS)
    return even._replace(scores=scipy.signal.savgol_filter(even.scores, WINDOW, ORDER))


def moving_average(scores: np.ndarray, games: np.ndarray) -> np.ndarray:
    """Exponential, with a step for each game. `scores[i]` is the mean of `games[i]` of them."""
    averages = scores.astype(float)
    for row in range(1, len(scores)):
        averages[row] += DECAY ** games[row] * (averages[row - 1] - scores[row])
    return averages


def resample(curve: Curve, points: int) -> Curve:
    """At evenly spaced frames. Each value is the mean of the rows nearest to it, if it has any."""
    frames = np.linspace(curve.frames[0], curve.frames[-1], points)
    nearest = np.rint(np.interp(curve.frames, frames, range(points))).astype(int)
    counts = np.bincount(nearest)
    held = np.flatnonzero(counts)
    centres, means = (np.bincount(nearest, values)[held] / counts[held] for values in curve)
    return Curve(frames, np.interp(frames, centres, means))


def on_shared_frames(curves: Sequence[Curve]) -> Curve:
    """Scores `[seeds, points]`, over the frames that every curve covers."""
    end = min(curve.frames[-1] for curve in curves)
    frames = np.linspace(min(end, max(curve.frames[0] for curve in curves)), end, POINTS)
    return Curve(frames, np.array([np.interp(frames, *curve) for curve in curves]))
