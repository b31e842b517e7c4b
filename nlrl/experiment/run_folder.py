"""The folder that holds one run: its settings, its checkpoints and its result."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import yaml

from nlrl.experiment.checkpoints import Checkpoints
from nlrl.experiment.devices import describe_machine
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_json, write_text, writing_in
from nlrl.experiment.settings import S, load_settings, settings_as_dict

FORMAT_VERSION = 1

_OUTPUTS = "checkpoints", "metrics.jsonl", "result.json"


@dataclass(frozen=True)
class RunFolder:
    """Where a run's files are. Use it as it is to read a run, and `open_run` to write one."""

    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    def read_settings(self, kind: type[S]) -> S:
        if not self.config_file.is_file():
            raise UserError(f"{self.path} has no config.yaml. Give the --out folder of a run.")
        return load_settings(kind, self.config_file)

    def write_result(self, figures: Mapping[str, Any]) -> None:
        """Marks the run as finished."""
        result = {"format_version": FORMAT_VERSION, **figures, **describe_machine()}
        write_json(self.result_file, result)


@contextmanager
def open_run(
    path: Path,
    settings: Any,
    *,
    budget: str,
    may_change: Collection[str] = (),
    outputs: Collection[str] = (),
) -> Iterator[RunFolder]:
    """Starts or reopens the run in `path`, and keeps other processes out of it.

    A run reopens only with its own settings, except that the one named `budget` may grow and
    those in `may_change`, which must not bear on the result, may differ. A new run refuses a
    folder with files that it would replace: those of any run, and its own `outputs`.
    """
    run = RunFolder(path)
    for name in (*_OUTPUTS, *outputs):
        if (path / name).exists() and not run.config_file.exists():
            raise UserError(f"{path} holds {name} but no config.yaml. Change --out.")
    with writing_in(path), _alone_in(path):
        found = set(path.iterdir())
        is_old = run.config_file in found
        if is_old and refuse_other_settings(run.config_file, settings, budget, may_change):
            run.result_file.unlink(missing_ok=True)
        write_settings(run.config_file, settings)
        try:
            yield run
        except BaseException:
            # A run that never got going must not stand in the way of the corrected command.
            if set(path.iterdir()) - found == {run.config_file}:
                run.config_file.unlink()
            raise


def write_settings(file: Path, settings: Any) -> None:
    values = settings_as_dict(settings)
    write_text(file, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def refuse_other_settings(
    file: Path, settings: Any, budget: str, may_change: Collection[str]
) -> bool:
    """Raises if `settings` may not take the place of those in `file`. Says if the budget grows."""
    stored = settings_as_dict(load_settings(type(settings), file))
    wanted = settings_as_dict(settings)
    grows = wanted[budget] > stored[budget]
    differences = [
        f"{name} is {stored[name]} there and {value} here"
        for name, value in wanted.items()
        if value != stored[name] and name not in may_change and not (name == budget and grows)
    ]
    if differences:
        raise UserError(
            f"{file.parent} holds a run with other settings: {'; '.join(differences)}.\n"
            f"Change --out, or resume it with --config {file}."
        )
    return grows


def _alone_in(path: Path) -> AbstractContextManager:
    try:
        return filelock.FileLock(path / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is using {path}. Stop it or change --out.") from None
