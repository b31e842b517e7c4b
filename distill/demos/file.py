"""The demonstration file: JSON lines, one episode a line."""

import json
from collections.abc import Iterable
from pathlib import Path

import pydantic

from distill.teacher.demonstration import Demonstration
from distill.world.levels import Level
from distill.world.replay import Episode, Replayer
from distill.world.tasks import Task, find_task_id
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**26


class _Header(pydantic.BaseModel):
    format_version: pydantic.PositiveInt


def save_demonstrations(path: Path, demonstrations: Iterable[Demonstration]) -> None:
    records = (shown.model_dump(by_alias=True, exclude_none=True) for shown in demonstrations)
    lines = (json.dumps({"format_version": FORMAT_VERSION, **record}) for record in records)
    write_text(path, "".join(line + "\n" for line in lines))


def load_demonstrations(path: Path | str) -> list[Demonstration]:
    """The episodes in the file. Each is replayed, and must give the return that it states."""
    numbered = read_demonstrations(Path(path))
    demonstrations = list(numbered.values())
    plans = [(Level(shown.seed), shown.actions) for shown in demonstrations]
    episodes = Replayer(Task(demonstrations[0].task), [level for level, _ in plans]).play(plans)
    for (number, shown), episode in zip(numbered.items(), episodes, strict=True):
        if fault := _mismatch(shown, episode):
            raise UserError(f"{path}, line {number}: {fault}. Correct or delete that line.")
    return demonstrations


def read_demonstrations(path: Path) -> dict[int, Demonstration]:
    """The episodes by line number, not yet replayed. All are of one task."""
    numbered = {}
    for number, line in enumerate(_read_text(path).split("\n"), start=1):
        try:
            if line.strip():
                numbered[number] = _parse(line)
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    tasks = sorted({shown.task for shown in numbered.values()})
    if not tasks:
        raise UserError(f"{path} holds no episodes. `distill collect` writes such a file.")
    if len(tasks) > 1:
        raise UserError(f"{path} mixes {tasks[0]} and {tasks[1]}. Keep one task to a file.")
    return numbered


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is too large for demonstrations (limit: {MAX_FILE_BYTES} bytes).")
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not a text file of JSON lines. Save it as UTF-8.") from None


def _parse(line: str) -> Demonstration:
    try:
        if (version := _Header.model_validate_json(line).format_version) > FORMAT_VERSION:
            raise UserError(f"format version {version} is too new. Upgrade nlrl-distill.")
        shown = Demonstration.model_validate_json(line)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"])) or "each line must be one whole episode"
        raise UserError(f"{field}: {fault['msg'].removeprefix('Value error, ')}.") from None
    return shown.model_copy(update={"task": find_task_id(shown.task)})


def _mismatch(shown: Demonstration, episode: Episode) -> str | None:
    if episode.ends_early:
        return "the episode ends before its last action"
    if not episode.earns(shown.episode_return):
        replayed = episode.rewards.sum()
        return f"it states a return of {shown.episode_return:.4f}, but replays to {replayed:.4f}"
    return None
