"""Metrics as JSON lines, for programs, and for people in TensorBoard and Weights & Biases."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text
from nlrl.experiment.weights_and_biases import to_wandb

Sink = Callable[[int, Mapping[str, float]], None]


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows that the run in `folder` has logged, oldest first."""
    path = folder / "metrics.jsonl"
    if not path.exists():
        return []
    # What follows the last line end is a row that a crash cut short.
    *lines, _ = path.read_bytes().split(b"\n")
    return [_parse(line, path, number) for number, line in enumerate(lines, 1) if line.strip()]


def write_metrics(folder: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def _parse(line: bytes, path: Path, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise UserError(f"{path}, line {number}, is not a JSON object. Delete that line.")
    return row


class MetricsLog:
    """Appends rows keyed by `step_name`. A row is on the disk when `write` returns.

    Rows after `resume_step` are dropped first: the resumed run does that work again.
    """

    def __init__(
        self, folder: Path, step_name: str, resume_step: int, wandb_project: str | None = None
    ) -> None:
        sinks = [_to_lines(folder, step_name, resume_step), _to_tensorboard(folder, resume_step)]
        if wandb_project:
            sinks.insert(0, to_wandb(folder, wandb_project))
        with ExitStack() as opened:
            self._sinks: list[Sink] = [opened.enter_context(sink) for sink in sinks]
            self._opened = opened.pop_all()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        for sink in self._sinks:
            sink(step, values)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._opened.__exit__(*error)


@contextmanager
def _to_lines(folder: Path, step_name: str, resume_step: int) -> Iterator[Sink]:
    write_metrics(folder, [row for row in read_metrics(folder) if row[step_name] <= resume_step])

    def write(step: int, values: Mapping[str, float]) -> None:
        print(json.dumps({step_name: step, **values}), file=file, flush=True)
        os.fsync(file.fileno())

    with (folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
        yield write


@contextmanager
def _to_tensorboard(folder: Path, resume_step: int) -> Iterator[Sink]:
    """Without `SummaryWriter`, whose thread loses rows in a crash and hangs on a full disk."""

    def add(**fields: Any) -> None:
        file.write(Event(wall_time=time.time(), **fields).SerializeToString())
        file.flush()

    def write(step: int, values: Mapping[str, float]) -> None:
        add(
            step=step, summary={"value": [{"tag": k, "simple_value": v} for k, v in values.items()]}
        )

    path = folder.resolve() / f"events.out.tfevents.{time.time_ns()}"
    with closing(RecordWriter(str(path))) as file:
        add(file_version="brain.Event:2")
        # TensorBoard forgets what earlier files hold from this step on.
        add(step=resume_step + 1, session_log=SessionLog(status=SessionLog.START))
        yield write
