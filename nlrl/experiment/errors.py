"""The ways in which a run stops short without a bug being to blame, and words for them."""

import difflib
import re
import signal
from collections.abc import Iterable

import pydantic


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the fix."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and its state has been saved."""

    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"Stopped by {received.name} and saved. The same command resumes the run.")
        self.received = received


def is_out_of_memory(error: BaseException) -> bool:
    """On the host or on a device. JAX's errors carry the status code that XLA gave them."""
    code = getattr(error, "error_code_string", None)
    return isinstance(error, MemoryError) or code == "RESOURCE_EXHAUSTED"


def one_line(text: str) -> str:
    """`text` with no line ends or control codes, so that it is safe to print."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def first_fault(error: pydantic.ValidationError, whole: str) -> str:
    """The field and the cause. `whole` stands for the field if the fault is in none."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"])) or whole
    return one_line(f"{field:.80}: {fault['msg'].removeprefix('Value error, ')}")


def match_name(name: str, choices: Iterable[str], kind: str) -> str:
    """The choice that `name` spells, whatever its letter case and punctuation."""
    by_spelling = {_letters(choice): choice for choice in choices}
    if _letters(name) in by_spelling:
        return by_spelling[_letters(name)]
    nearest = difflib.get_close_matches(_letters(name), by_spelling, n=3, cutoff=0)
    listed = ", ".join(by_spelling[spelling] for spelling in nearest)
    raise UserError(f"Unknown {kind} {name!r}. The nearest names are {listed}.")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
