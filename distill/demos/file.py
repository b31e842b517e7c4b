"""The demonstration file: JSON lines, one episode a line."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import pydantic

from distill.demos.lines import check_size, read_lines
from distill.demos.settings import DEMOS_FILE
from distill.teacher.demonstration import Demonstration, Record, checked_demonstrations
from distill.world.levels import Level
from distill.world.replay import Replayer
from distill.world.tasks import Task, find_task_id
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text, writing_in
from nlrl.experiment.run_folder import RunFolder

FORMAT_VERSION = 1

_OVERRUNS = "the episode ends before its last action"


class _Header(Record, frozen=True, extra="ignore"):
    format_version: pydantic.PositiveInt


class _Line(Demonstration, frozen=True):
    format_version: int


def demos_file(path: Path | str) -> Path:
    """`path`, or the demonstration file in it if it is a folder."""
    return Path(path) / DEMOS_FILE if Path(path).is_dir() else Path(path)


def save_demonstrations(path: Path | str, demonstrations: Iterable[Demonstration]) -> None:
    checked = checked_demonstrations(demonstrations)
    records = (shown.model_dump(by_alias=True, exclude_none=True) for shown in checked)
    lines = [json.dumps({"format_version": FORMAT_VERSION, **record}) + "\n" for record in records]
    check_size(demos_file(path), lines)
    write_text(demos_file(path), "".join(lines))


@contextmanager
def adding_to(path: Path, task: Task) -> Iterator[list[Demonstration]]:
    """The episodes of `task` that the file holds so far. No other process may add to it."""
    if path.name == DEMOS_FILE and RunFolder(path.parent).config_file.exists():
        raise UserError(f"{path.parent} holds a run, whose episodes may not change. Change --out.")
    with writing_in(path.parent):
        try:
            lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False).acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is writing {path}. Stop it or change --out."
            ) from None
        with lock:
            held = load_demonstrations(path) if path.exists() else []
            if held and held[0].task != task.id:
                raise UserError(f"{path} holds episodes of {held[0].task}. Change --out.")
            yield held


def load_demonstrations(path: Path | str) -> list[Demonstration]:
    """The episodes in the file. Each is replayed, and must give the return that it states."""
    placed = read_demonstrations(demos_file(path))
    task = Task(next(iter(placed.values())).task)
    for place, shown in placed.items():
        if len(shown.actions) > task.snapshot(Level(shown.seed)).max_steps:
            raise _refusal(place, _OVERRUNS)
    plans = [(Level(shown.seed), shown.actions) for shown in placed.values()]
    episodes = Replayer(task, [level for level, _ in plans]).play(plans)
    loaded = []
    for (place, shown), episode in zip(placed.items(), episodes, strict=True):
        if episode.ends_early:
            raise _refusal(place, _OVERRUNS)
        if not episode.earns(stated := shown.episode_return):
            replayed = episode.rewards.sum()
            raise _refusal(
                place, f"it states a return of {stated:.4f}, but replays to {replayed:.4f}"
            )
        loaded.append(shown.model_copy(update={"won": episode.is_won}))
    return loaded


def read_demonstrations(path: Path) -> dict[str, Demonstration]:
    """The episodes by their place in the file, not yet replayed. All are of one task."""
    placed = read_lines(path, _parse)
    tasks = sorted({shown.task for shown in placed.values()})
    if len(tasks) > 1:
        raise UserError(f"{path} mixes {tasks[0]} and {tasks[1]}. Keep one task to a file.")
    return placed


def _parse(line: str) -> Demonstration:
    if (version := _Header.model_validate_json(line).format_version) > FORMAT_VERSION:
        raise UserError(f"format version {version} is too new. Upgrade nlrl-distill.")
    fields = dict(_Line.model_validate_json(line))
    del fields["format_version"]
    fields["task"] = find_task_id(fields["task"])
    return Demonstration.model_construct(**fields)


def _refusal(place: str, fault: str) -> UserError:
    return UserError(f"{place}: {fault}. Correct or delete that line.")
