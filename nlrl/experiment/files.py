"""Writing a file so that a crash leaves the old one or the new one, never half of either."""

import errno
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import filelock

from nlrl.experiment.errors import UserError

_CANNOT_WRITE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM}


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Makes and tries `folder` before any work. A full or read-only disk gets a clear error."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\0")
            os.fsync(trial.fileno())
    except OSError as error:
        raise cannot_write(folder, error.strerror) from error
    try:
        yield
    except OSError as error:
        elsewhere = error.filename and not Path(error.filename).is_relative_to(folder)
        if error.errno not in _CANNOT_WRITE or elsewhere:
            raise
        raise cannot_write(folder, error.strerror) from error


def cannot_write(place: Path, cause: str | None) -> UserError:
    """The error for a disk that is full or read-only."""
    return UserError(
        f"Cannot write in {place}: {cause}.\n"
        "What was saved before is untouched. Put that right, and run the same command again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` once it has been written in full."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """As UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    """Strict JSON: NaN is refused."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The object in the file, or an error that names the file."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it to have it made again.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no JSON object. Delete it to have it made again.")
    return content


def alone_with(path: Path, lock: Path) -> AbstractContextManager:
    """Keeps other processes from `path`, by the file `lock`."""
    try:
        return filelock.FileLock(lock, blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is using {path}. Stop it or change --out.") from None
