"""Files of text, JSON, arrays and GIFs. A crash leaves the old or the new, never half of either."""

import errno
import json
import os
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np
from PIL import Image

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


def save_gif(path: Path, pictures: Iterable[np.ndarray], per_second: float) -> None:
    """Writes uint8 pictures, grey `[H, W]` or colour `[H, W, 3]`, as a GIF that loops."""
    images = map(Image.fromarray, pictures)
    with replacing(path) as file:
        next(images).save(
            file, "GIF", save_all=True, append_images=images, duration=1000 / per_second, loop=0
        )


def save_arrays(path: Path, version: int, arrays: Mapping[str, Any]) -> None:
    """An `.npz` file, which NumPy alone can open, with `version` as its `format_version`."""
    # `np.savez_compressed` has no setting for the level, and its own takes several times as long.
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in {"format_version": version, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_arrays(path: Path, version: int, required: Collection[str]) -> dict[str, np.ndarray]:
    """The arrays in a file that is no newer than `version` and has those that are `required`."""
    damaged = UserError(f"{path} is damaged or of another kind. Delete it and run again.")
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            is_too_new = int(arrays.pop("format_version")) > version
        except Exception:  # A changed byte can raise almost any kind, in zipfile or in NumPy.
            raise damaged from None
    if is_too_new:
        raise UserError(f"{path} comes from a later release. Upgrade nlrl-distill.")
    if not arrays.keys() >= set(required):
        raise damaged
    return arrays
