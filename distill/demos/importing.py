"""Episodes from elsewhere: a Minari dataset, or a file of seeds and actions. Each is replayed."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from distill.demos.demonstration import Actions, Demonstration, LevelSeed, Record
from distill.demos.file import adding_to, faults_at, read_lines, save_demonstrations
from distill.demos.recording import Recording
from distill.envs.replay import ROUNDING
from distill.envs.tasks import Task, find_task_id
from distill.settings import ImportSettings
from nlrl.experiment.errors import UserError, one_line

_HEADER = ["seed", "actions"]
_WORD = re.compile(r"""[^\s,;:|"'\[\]]+""")
_COMMENT = re.compile(r"#\s.*")  # With no space it may be a spreadsheet's #N/A.
_STARTS_WITH_A_NUMBER = re.compile(r"""[ "'\[]*[-+]?\d""")


class _Played(Record, frozen=True, extra="ignore"):
    task: str | None = None
    seed: LevelSeed
    actions: Actions = Field(min_length=1)
    stated_return: float | None = Field(None, validation_alias="return")


def import_episodes(source: Path, out: Path, settings: ImportSettings) -> list[Demonstration]:
    """Adds to the file `out` those episodes of `source` that it lacks. Returns all it holds."""
    task = Task(settings.task) if settings.task else None
    placed = read_lines(source, _parse) if source.is_file() else _read_minari(source, settings)
    episodes = []
    for place, played in itertools.islice(placed.items(), settings.episodes):
        with faults_at(place):
            task = _task_of(played, task)
            episodes.append(_replay(played, task, settings.player))
    if task is None or not any(demo.solved for demo in episodes):
        raise UserError(f"No episode of {source} wins when replayed. Are the task and seeds right?")
    with adding_to(out, task) as held:
        known = {(demo.seed, demo.actions) for demo in held}
        new = [demo for demo in episodes if (demo.seed, demo.actions) not in known]
        save_demonstrations(out, [*held, *new])
    return [*held, *new]


def _parse(line: str) -> _Played | None:
    """A JSON object, or a seed and then actions, parted as a person or a spreadsheet would."""
    if line.lstrip().startswith("{"):
        return _Played.model_validate_json(line)
    words = _WORD.findall(text := _COMMENT.sub("", line).lower())
    if words in ([], _HEADER, ["sep="]):
        return None
    # After an empty first cell, the first action would pass for the seed.
    if not _STARTS_WITH_A_NUMBER.match(text):
        raise UserError("each line must be a seed and then its actions, as in `7: 2 2 left 2`.")
    return _Played.model_validate({"seed": words[0], "actions": words[1:]})


def _minari_folder(source: Path) -> Path:
    missing = UserError(f"{source} is not a file, a Minari dataset's folder or a local one's id.")
    if not (source.is_dir() or re.search(r"-v\d+$", source.name)):
        raise missing
    try:
        from minari.storage.datasets_root_dir import get_dataset_path
    except ImportError:
        raise UserError("To import a Minari dataset, install the `minari` extra.") from None
    root = source if source.is_dir() else get_dataset_path(str(source))
    for folder in (root / "data", root):
        if (folder / "metadata.json").is_file():
            return folder
    raise missing


def _read_minari(source: Path, settings: ImportSettings) -> dict[str, _Played]:
    folder = _minari_folder(source)
    try:
        records = _minari_records(folder, settings.episodes)
    except Exception as error:  # Minari and h5py raise many kinds.
        raise UserError(f"Cannot read {folder}: {one_line(repr(error)):.200}.") from None
    placed = {}
    for number, record in enumerate(records):
        with faults_at(place := f"{source}, episode {number}"):
            if record["seed"] is None:
                raise UserError("it was recorded with no seed, so its level cannot be made again.")
            placed[place] = _Played.model_validate(record)
    return placed


def _minari_records(folder: Path, most: int) -> list[dict[str, Any]]:
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(folder)
    # Without these Minari would make the dataset's environment, which runs the code that it names.
    if not metadata.keys() >= {"observation_space", "action_space"}:
        raise ValueError("metadata.json must state the observation and action spaces")
    task = json.loads(metadata.get("env_spec") or "{}").get("id")
    storage = MinariStorage.read(folder)
    numbers = range(min(storage.total_episodes, most))
    episodes = zip(
        storage.get_episode_metadata(numbers), storage.get_episodes(numbers), strict=True
    )
    return [
        {
            "task": task,
            "seed": notes.get("seed"),
            "actions": episode["actions"].tolist(),
            "return": float(episode["rewards"].sum()),
        }
        for notes, episode in episodes
    ]


def _task_of(played: _Played, task: Task | None) -> Task:
    named = played.task and find_task_id(played.task)
    if task is None and not named:
        raise UserError("it names no task. Give --task.")
    task = task or Task(str(named))
    if named and named.rpartition(":")[2] != task.id.rpartition(":")[2]:
        raise UserError(f"it is an episode of {named}, not of {task.id}.")
    return task


def _replay(played: _Played, task: Task, player: str) -> Demonstration:
    if (largest := max(played.actions)) >= task.num_actions:
        raise UserError(f"it takes action {largest}, and the task has 0 to {task.num_actions - 1}.")
    recording = Recording(task, played.seed)
    recording.act_all(played.actions)
    if recording.map.steps < len(played.actions):
        raise UserError(f"the episode ends after {recording.map.steps} of its actions.")
    stated, earned = played.stated_return, recording.total_reward
    if stated is not None and abs(stated - earned) > ROUNDING * max(1, abs(stated)):
        raise UserError(
            f"it states a return of {stated:.4f}, but replays to {earned:.4f}. "
            "Was it played with other options, wrappers or another version of MiniGrid?"
        )
    return recording.record(
        player, failure=None if recording.ended else "it stops before the episode's end"
    )
