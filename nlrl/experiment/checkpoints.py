"""Numbered checkpoints of a pytree. This is the only module that knows Orbax."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from nlrl.experiment.errors import UserError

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
        with ocp.training.Checkpointer(
            self.directory.resolve(),
            save_decision_policy=ocp.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=ocp.training.preservation_policies.LatestN(KEPT),
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
        ) as checkpointer:
            checkpointer.save(step, jax.tree.map(np.asarray, state))

    def load(self, like: Any = None) -> Any:
        """The newest state: with the structure of the pytree `like`, or else as nested dicts."""
        step = self.latest_step()
        if step is None:
            raise UserError(f"{self.directory} holds no checkpoint yet. Train first.")
        path = self.directory / str(step)
        try:
            return ocp.load(path.resolve(), jax.tree.map(_host_template, like))
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            cause = str(error).strip().partition("\n")[0][:160]
            raise UserError(
                f"Cannot load {path}: it is damaged or belongs to another network ({cause}).\n"
                "If it is damaged, delete that folder to go back to the checkpoint before it."
            ) from error


def _host_template(leaf: Any) -> np.ndarray:
    return np.empty(np.shape(leaf), leaf.dtype if hasattr(leaf, "dtype") else type(leaf))
