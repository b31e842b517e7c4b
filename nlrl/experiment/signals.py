"""Ctrl-C and SIGTERM: the first asks a loop to save and stop, and the second stops it at once."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from nlrl.experiment.errors import Interrupted

ECHO_SECONDS = 0.5
"""Launchers such as `uv run` and Slurm pass on a signal that the process has already had. One that
comes this soon after the first is taken for such an echo, and does not cost the checkpoint."""


class StopRequest:
    """True once SIGINT or SIGTERM has come. Leaving the block then raises `Interrupted`.

    A second signal does what it would have done outside the block.
    """

    def __init__(self, then: Callable[[], object] = lambda: None) -> None:
        """`then` is called at the first signal."""
        self._then = then
        self.received: signal.Signals | None = None
        self._first_at: float | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __bool__(self) -> bool:
        return self.received is not None

    def __enter__(self) -> Self:
        if _can_handle_signals():
            for kind in (signal.SIGINT, signal.SIGTERM):
                self._previous[kind] = signal.signal(kind, self._note)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._restore()
        if self.received is not None and error_type is None:
            raise Interrupted(self.received)

    def _note(self, number: int, _frame: object) -> None:
        if self._first_at is None:
            self.received, self._first_at = signal.Signals(number), time.monotonic()
            self._then()
            # Unlike `print`, this takes no lock.
            os.write(2, b"\nSaving after this step. A second Ctrl-C stops at once.\n")
        elif time.monotonic() - self._first_at > ECHO_SECONDS:
            self._restore()
            signal.raise_signal(number)

    def _restore(self) -> None:
        for kind, handler in self._previous.items():
            signal.signal(kind, handler)


@contextmanager
def ctrl_c_ends_the_process() -> Iterator[None]:
    """For a command, whose files all survive a kill.

    Python's `KeyboardInterrupt` waits for the compiler and for other threads, and is dropped when
    it is raised in a garbage collector's callback, as it often is during imports.
    """
    if not _can_handle_signals() or signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
