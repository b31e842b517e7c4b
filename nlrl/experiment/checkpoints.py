"""Numbered checkpoints of a pytree. This is the only module that knows Orbax."""

import logging
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import cannot_write, read_json, try_writing, write_json

KEPT = 2

# Orbax does not notice a changed byte in an array, so each file's CRC-32 is kept beside it.
_CHECKSUMS = "checksums.json"
_PARTIAL = "partial"


@dataclass(frozen=True)
class Checkpoints:
    """The newest checkpoints in `directory`, as host arrays so that any device can load them."""

    directory: Path

    def latest_step(self) -> int | None:
        return max(self._steps(), default=None)

    def save(self, step: int, state: Any) -> None:
        """Saves `state`, unless `step` is no later than the newest checkpoint."""
        if any(step <= stored for stored in self._steps()):
            return
        # A checkpoint has its number only while it is whole.
        partial = self.directory.resolve() / _PARTIAL
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            _write(partial, step, jax.tree.map(np.asarray, state))
            (partial / str(step)).rename(self.directory / str(step))
            for old in self._steps()[:-KEPT]:
                (self.directory / str(old)).rename(partial / str(old))
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise cannot_write(self.directory, _cause(error)) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def load(self, like: Any = None) -> Any:
        """The newest state: with the structure of the pytree `like`, or else as nested dicts."""
        if (step := self.latest_step()) is None:
            raise UserError(f"{self.directory} holds no checkpoint yet. Train first.")
        path = self.directory / str(step)
        if damaged := _first_damaged_file(path):
            raise UserError(
                f"Cannot load {path}: it is damaged ({damaged} is missing or has changed).\n"
                "Restore it from a copy, or delete that folder to go back to the checkpoint before."
            )
        try:
            with _orbax() as ocp:
                return ocp.load(path.resolve(), jax.tree.map(_host_template, like))
        except Exception as error:
            raise UserError(
                f"Cannot load {path}: it seems to belong to another network ({_cause(error)})."
            ) from error

    def _steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())


def _write(directory: Path, step: int, arrays: Any) -> None:
    # Writes that fail halfway leave Orbax's threads printing errors after the call has returned.
    try_writing(directory, sum(x.nbytes for x in jax.tree.leaves(arrays)) + 2**17)
    # `ocp.save` would talk to every host, whatever its context says.
    with _orbax() as ocp, ocp.training.Checkpointer(directory) as checkpointer:
        checkpointer.save(step, arrays, force=True)
    write_json(directory / str(step) / _CHECKSUMS, _checksums(directory / str(step)))


def _checksums(path: Path) -> dict[str, int]:
    files = (file for file in sorted(path.rglob("*")) if file.is_file())
    return {file.relative_to(path).as_posix(): zlib.crc32(file.read_bytes()) for file in files}


def _first_damaged_file(path: Path) -> str | None:
    try:
        stored = read_json(path / _CHECKSUMS)
    except (FileNotFoundError, UserError):
        return _CHECKSUMS
    found = _checksums(path)
    return next((name for name, checksum in stored.items() if found.get(name) != checksum), None)


@contextmanager
def _orbax() -> Iterator[Any]:
    # It takes half a second to import, and a new run needs it only at its first checkpoint.
    from orbax.checkpoint import v1 as ocp

    # Among many hosts, it would wait for all of them to save too.
    context, host = ocp.Context(), jax.process_index()
    context.multiprocessing.primary_host = host
    context.multiprocessing.active_processes = {host} if jax.process_count() > 1 else None
    # Each of its threads logs pages about an error that it goes on to raise.
    logger = logging.getLogger("absl")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with context:
            yield ocp
    finally:
        logger.disabled = was_disabled


def _host_template(leaf: Any) -> np.ndarray:
    return np.empty(np.shape(leaf), leaf.dtype if hasattr(leaf, "dtype") else type(leaf))


def _cause(error: Exception) -> str:
    """TensorStore puts the system's own error at the end of a long line."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:160]
