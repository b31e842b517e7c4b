"""Reads a text file of episodes, one to a line, and says on which line a fault lies."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import pydantic

from distill.settings import MAX_EPISODES
from distill.teacher.names import first_fault
from nlrl.experiment.errors import UserError

T = TypeVar("T")

MAX_FILE_BYTES = 2**26


def read_lines(path: Path, parse: Callable[[str], T | None]) -> dict[str, T]:
    """What `parse` makes of each line that is not blank, by its place. None skips a line."""
    parsed = {}
    for number, line in enumerate(io.StringIO(_read_text(path), newline=None), start=1):
        if line.strip():
            with faults_at(place := f"{path}, line {number}"):
                if (episode := parse(line)) is not None:
                    parsed[place] = episode
        if len(parsed) > MAX_EPISODES:
            raise UserError(f"{path} has too many episodes (limit: {MAX_EPISODES:,}).")
    if not parsed:
        raise UserError(f"{path} holds no episodes.")
    return parsed


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Puts `place` before the message of any fault in the block."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise UserError(
            f"{place}: {first_fault(error, 'each line must be one episode')}."
        ) from None
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def check_size(path: Path, lines: list[str]) -> None:
    """Refuses to write, as ASCII, what `read_lines` would refuse to read."""
    if len(lines) > MAX_EPISODES or sum(map(len, lines)) > MAX_FILE_BYTES:
        raise UserError(
            f"{path} would pass the limit of {MAX_EPISODES:,} episodes or 64 MiB, so it is left "
            "as it was. Use fewer episodes, or another file."
        )


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is too large for a file of episodes (limit: 64 MiB).")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.") from None
