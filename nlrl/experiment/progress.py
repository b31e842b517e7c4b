"""A progress bar for a terminal, and a line now and then for a log file."""

import time
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

SECONDS_BETWEEN_LOG_LINES = 30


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
        self._last_line = time.monotonic()

    def update(self, done: int, status: str = "") -> None:
        self._progress.update(self._task, completed=done, status=status)
        line_is_due = time.monotonic() - self._last_line > SECONDS_BETWEEN_LOG_LINES
        if line_is_due and not self._console.is_interactive:
            self._console.print(self._progress.get_renderable())
            self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._progress.start()
        self._console.show_cursor()  # Or a kill would leave the terminal without one.
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
