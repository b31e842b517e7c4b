"""What a training run says about itself: rows of metrics, and the figures drawn from them."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from nlrl.experiment.metrics import MetricsLog
from nlrl.experiment.progress import ProgressBar

Row = dict[str, Any]

RECENT_GAMES = 100


class Summary:
    """Running totals over a run's rows, those from before a resume included."""

    def __init__(self, frames: int, rows: Iterable[Row]) -> None:
        """For a run whose checkpoint is at `frames`. Later rows are of work that was lost."""
        self.frames, self.seconds = 0, 0.0
        self._timed_frames, self._timed_seconds = 0, 0.0
        self._scored_rows: deque[Row] = deque(maxlen=RECENT_GAMES)
        for row in rows:
            if row["frames"] <= frames:
                self.add(row)
        self.frames = frames

    def add(self, row: Row) -> None:
        gained = row["frames"] - self.frames
        self._timed_frames += gained
        self._timed_seconds += gained / row["frames_per_second"]
        self.frames, self.seconds = row["frames"], row["seconds"]
        if row["games"]:
            self._scored_rows.append(row)

    @property
    def frames_per_second(self) -> float | None:
        return self._timed_frames / self._timed_seconds if self._timed_frames else None

    @property
    def score(self) -> float | None:
        """The mean of the latest rows that together hold `RECENT_GAMES` games."""
        total, games = 0.0, 0
        for row in reversed(self._scored_rows):
            total, games = total + row["score"] * row["games"], games + row["games"]
            if games >= RECENT_GAMES:
                break
        return total / games if games else None

    def figures(self) -> dict[str, Any]:
        names = "frames", "frames_per_second", "seconds", "score"
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        score = "–" if self.score is None else f"{self.score:,.2f}"
        return f"score {score}  {self.frames_per_second or 0:,.0f} frames/s"


class Reporter:
    """Turns rounds into rows, and passes those to the log, the summary and the progress bar."""

    def __init__(self, log: MetricsLog, summary: Summary, bar: ProgressBar, started: float) -> None:
        """`started` is the `time.perf_counter` of the call to `train`. Training starts now."""
        self._log, self._summary, self._bar = log, summary, bar
        self._origin = started - summary.seconds
        self._previous = time.perf_counter()

    def report(self, frames: int, metrics: Row) -> None:
        """The round that has just brought the run to `frames`."""
        now = time.perf_counter()
        row = {
            "seconds": now - self._origin,
            "frames_per_second": (frames - self._summary.frames) / (now - self._previous),
            **metrics,
        }
        self._previous = now
        self._log.write(frames, row)
        self._summary.add({"frames": frames, **row})
        self._bar.update(frames, str(self._summary))
