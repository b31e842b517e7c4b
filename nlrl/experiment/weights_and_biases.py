"""An optional copy of a run's settings and metrics in Weights & Biases."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text


@contextmanager
def to_wandb(folder: Path, project: str) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """A function that logs one row. A folder is one W&B run, however often it is resumed."""

    def write(step: int, values: Mapping[str, float]) -> None:
        # W&B cannot forget rows, so those of work that is done again stay as they were.
        if step >= run.step:
            run.log(dict(values), step=step, commit=True)

    run = _start(folder, project)
    try:
        yield write
    except BaseException:
        run.finish(exit_code=1)
        raise
    run.finish()


def _start(folder: Path, project: str) -> Any:
    try:
        import wandb
    except ImportError:
        raise UserError(
            "--wandb-project needs the `wandb` extra: `uv sync --extra wandb`, or "
            "`pip install wandb`."
        ) from None
    id_file = folder / "wandb-id.txt"
    if not id_file.exists():
        write_text(id_file, uuid.uuid4().hex)
    try:
        return wandb.init(
            project=project,
            name=folder.resolve().name,
            id=id_file.read_text().strip(),
            resume="allow",
            reinit="create_new",
            dir=folder,
            config=yaml.safe_load((folder / "config.yaml").read_bytes()),
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise UserError(f"Weights & Biases did not start: {error}") from None
