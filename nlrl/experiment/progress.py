"""What a long job does now and then: it shows its progress, and it saves."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LOG_LINES = 30


class Timer:
    """Falls due every `seconds`, or every tenth of its time so far if that is within `at_most`."""

    def __init__(self, seconds: float, at_most: float = 0) -> None:
        self._seconds, self._at_most = seconds, at_most
        self._started = self._last = time.monotonic()

    def is_due(self) -> bool:
        """If it is, the next wait begins."""
        now, grown = time.monotonic(), min((self._last - self._started) / 10, self._at_most)
        if is_due := now - self._last >= max(self._seconds, grown):
            self._last = now
        return is_due


class ProgressBar:
    """Shows a title, the share done, a status text and the time left, on standard error."""

    def __init__(self, title: str, total: int, done: int = 0, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=120,
            disable=quiet,
        )
        self._task = self._progress.add_task(title, total=total, completed=done, status="starting")
        self._log_timer = Timer(SECONDS_BETWEEN_LOG_LINES)

    def update(self, done: int, status: str = "") -> None:
        self._progress.update(self._task, completed=done, status=status)
        if self._log_timer.is_due() and not self._console.is_interactive:
            self._console.print(self._progress.get_renderable())

    def __enter__(self) -> Self:
        self._progress.start()
        self._console.show_cursor()  # Or a kill would leave the terminal without one.
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
