"""Ctrl-C and SIGTERM as a request to stop, which a loop honours between two steps."""

import os
import signal
import threading
from typing import Any, Self

from nlrl.experiment.errors import Interrupted


class StopRequest:
    """True once SIGINT or SIGTERM has come. Leaving the block then raises `Interrupted`.

    Further signals change nothing: launchers such as `uv run` and Slurm often pass on a signal
    that the process has already had, and that must not cost the checkpoint.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __bool__(self) -> bool:
        return self.received is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for kind in (signal.SIGINT, signal.SIGTERM):
                self._previous[kind] = signal.signal(kind, self._note)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for kind, handler in self._previous.items():
            signal.signal(kind, handler)
        if self.received is not None and error_type is None:
            raise Interrupted(self.received)

    def _note(self, number: int, _frame: object) -> None:
        if self.received is None:
            os.write(2, b"\nSaving after this step.\n")  # Unlike `print`, this takes no lock.
        self.received = signal.Signals(number)
