"""Every reply and every episode that a run has paid for, a file each."""

import dataclasses
import functools
import hashlib
import itertools
import json
import threading
from pathlib import Path
from typing import TypeVar

import pydantic

from distill.settings import LIMITS, TECHNIQUES, Settings
from distill.teacher.demonstration import Demonstration, Usage
from distill.teacher.llm.budget import Budget, in_charges
from distill.teacher.llm.calls import Model, Reply, Request, Retrying
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text

FORMAT_VERSION = 1
REPLIES_FOLDER = "replies"

Stored = TypeVar("Stored", bound=pydantic.BaseModel)


class NotAsked(Exception):
    """A reply is not in the store, and the store has been told to ask for no more."""


class _Reply(Reply, frozen=True):
    format_version: int = pydantic.Field(le=FORMAT_VERSION)


class _Episode(pydantic.BaseModel):
    format_version: int = pydantic.Field(le=FORMAT_VERSION)
    episode: Demonstration


class ReplyStore:
    """Stands in front of `model`, and asks it only what `folder` does not hold."""

    def __init__(self, folder: Path, model: Model, settings: Settings) -> None:
        self._folder, self._settings = Path(folder), settings
        self._lock, self.halted = threading.Lock(), threading.Event()
        """Once that is set, no request goes out."""
        model = model if isinstance(model, Retrying) else Retrying(model, retries=0)
        self._model = dataclasses.replace(model, sleep=self.halted.wait)
        self.spent = _in_replies(self._folder)
        self.budget = Budget(self._folder, settings, self.spent.tokens)

    def for_episode(self, episode: int, *, may_ask: bool = True) -> Model:
        """Calls are numbered, so that a question that comes up again gets a fresh answer."""
        calls = itertools.count()
        return lambda request: self._answer(f"{episode:03}-{next(calls):03}", request, may_ask)

    def keep_episode(self, episode: int, shown: Demonstration) -> None:
        """Replies are found by their prompts. A whole episode outlives a change in those."""
        path = self._episode_file(episode, shown.task, shown.seed, shown.failure is not None)
        stored = _Episode(format_version=FORMAT_VERSION, episode=shown)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_text(path, stored.model_dump_json(by_alias=True))

    def find_episode(self, episode: int, task: str, seed: int) -> Demonstration | None:
        paths = (
            self._episode_file(episode, task, seed, has_failed) for has_failed in (False, True)
        )
        return next((_read(_Episode, path).episode for path in paths if path.exists()), None)

    def _episode_file(self, episode: int, task: str, seed: int, has_failed: bool) -> Path:
        """An episode that failed is worth playing again, but only under other limits."""
        limits = [name for name in LIMITS if has_failed and name != "episodes"]
        values = [
            getattr(self._settings, name)
            for name in ("teacher", "model_name", *TECHNIQUES, *limits)
        ]
        return self._folder / f"{episode:03}-{_digest([task, seed, *values])}.episode"

    def _answer(self, call: str, request: Request, may_ask: bool) -> Reply:
        asked = [self._settings.teacher, self._settings.model_name, *request]
        whole = self._folder / f"{call}-{_digest(asked)}.json"
        # A reply that was cut off is worth asking for again, but only under another limit.
        cut_off = whole.with_stem(f"{whole.stem}-cut-at-{self._settings.max_reply_tokens}")
        for path in (whole, cut_off):
            if path.exists() and (reply := _read(_Reply, path)).is_an_answer:
                return reply
        if not may_ask:
            raise NotAsked
        keep = functools.partial(self._keep, whole, cut_off)
        attempt = functools.partial(
            self.budget.spend, self._model.attempt, keep=keep, check=self._check
        )
        return dataclasses.replace(self._model, attempt=attempt)(request)

    def _check(self) -> None:
        if self.halted.is_set():
            raise NotAsked

    def _keep(self, whole: Path, cut_off: Path, reply: Reply) -> int:
        if not reply.is_an_answer:
            return 0
        stored = _Reply(format_version=FORMAT_VERSION, **dict(reply))
        write_text(cut_off if reply.ending == "cut off" else whole, stored.model_dump_json())
        with self._lock:
            self.spent = Usage.total([self.spent, reply.usage])
        return reply.usage.tokens


def tokens_charged(folder: Path) -> int:
    """All that the store in `folder` has counted against its budget."""
    return _in_replies(folder).tokens + in_charges(folder)


def _in_replies(folder: Path) -> Usage:
    return Usage.total([_read(_Reply, path).usage for path in folder.glob("*.json")])


def _digest(asked: object) -> str:
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:20]


def _read(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except pydantic.ValidationError:
        raise UserError(
            f"{path} is damaged or from a later release. Delete it to ask for that again."
        ) from None
