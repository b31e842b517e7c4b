"""The ways in which a run stops short without a bug being to blame."""

import re
import signal


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the fix."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and its state has been saved."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"Stopped by {received.name} and saved. The same command resumes the run.")
        self.received = received


def is_out_of_memory(error: BaseException) -> bool:
    """XLA has no class of error for it, only words."""
    words = re.search("RESOURCE_EXHAUSTED|Out of memory allocating", str(error))
    return isinstance(error, MemoryError) or words is not None
