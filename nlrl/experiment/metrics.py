"""Metrics as JSON lines, for programs, and as TensorBoard events, for people."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tensorboardX import SummaryWriter

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows that the run in `folder` has logged, oldest first."""
    path = folder / "metrics.jsonl"
    if not path.exists():
        return []
    # What follows the last line end is a row that a crash cut short.
    *lines, _ = path.read_bytes().split(b"\n")
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise UserError(f"{path} holds a line that is not JSON ({error}). Delete it.") from None


class MetricsLog:
    """Appends rows keyed by `step_name`.

    Rows after `resume_step` are dropped first: the resumed run does that work again.
    """

    def __init__(self, folder: Path, step_name: str, resume_step: int) -> None:
        kept = [row for row in read_metrics(folder) if row[step_name] <= resume_step]
        write_text(folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in kept))
        self._step_name = step_name
        self._lines = (folder / "metrics.jsonl").open("a", buffering=1, encoding="utf-8")
        self._events = SummaryWriter(
            str(folder.resolve()), purge_step=resume_step + 1, flush_secs=10
        )

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({self._step_name: step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()
        self._lines.close()
