"""Numbered checkpoints of a pytree. This is the only module that knows Orbax."""

import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import cannot_write

KEPT = 2


@dataclass(frozen=True)
class Checkpoints:
    """The newest checkpoints in `directory`, as host arrays so that any device can load them."""

    directory: Path

    def latest_step(self) -> int | None:
        # Orbax gives a checkpoint its bare number only once it is whole.
        names = [path.name for path in self.directory.glob("*")]
        return max((int(name) for name in names if name.isdecimal()), default=None)

    def save(self, step: int, state: Any) -> None:
        """Saves `state`, unless `step` is no later than the newest checkpoint."""
        latest = self.latest_step()
        if latest is not None and step <= latest:
            return
        try:
            _save(self.directory.resolve(), step, jax.tree.map(np.asarray, state))
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise cannot_write(self.directory, _cause(error)) from error

    def load(self, like: Any = None) -> Any:
        """The newest state: with the structure of the pytree `like`, or else as nested dicts."""
        step = self.latest_step()
        if step is None:
            raise UserError(f"{self.directory} holds no checkpoint yet. Train first.")
        path = self.directory / str(step)
        try:
            return _load(path.resolve(), jax.tree.map(_host_template, like))
        except Exception as error:
            raise UserError(
                f"Cannot load {path}: it is damaged or belongs to another network "
                f"({_cause(error)}).\n"
                "If it is damaged, delete that folder to go back to the checkpoint before it."
            ) from error


def _save(directory: Path, step: int, arrays: Any) -> None:
    with (
        _orbax() as ocp,
        ocp.training.Checkpointer(
            directory,
            save_decision_policy=ocp.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=ocp.training.preservation_policies.LatestN(KEPT),
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
        ) as checkpointer,
    ):
        checkpointer.save(step, arrays, custom_metadata={"checksum": _checksum(arrays)})


def _load(path: Path, template: Any) -> Any:
    with _orbax() as ocp:
        state = ocp.load(path, template)
        stored = ocp.checkpointables_metadata(path).custom_metadata["checksum"]
    if _checksum(state) != stored:
        raise ValueError("its arrays are not those that were saved")
    return state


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


def _checksum(state: Any) -> int:
    """Orbax does not check the arrays' bytes. A sum is the same whatever containers hold them."""
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(state))


def _host_template(leaf: Any) -> np.ndarray:
    return np.empty(np.shape(leaf), leaf.dtype if hasattr(leaf, "dtype") else type(leaf))


def _cause(error: Exception) -> str:
    """TensorStore puts the system's own error at the end of a long line."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:160]
