"""Every reply that a run has paid for, a file each, and the budget for more."""

import hashlib
import itertools
import json
import threading
from pathlib import Path

import pydantic

from distill.settings import Settings
from distill.teacher.demonstration import Usage
from distill.teacher.llm.providers import Model, Reply, Request
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_text

FORMAT_VERSION = 1
REPLIES_FOLDER = "replies"


class _Stored(Reply, frozen=True):
    format_version: int = pydantic.Field(le=FORMAT_VERSION)


class ReplyStore:
    """Stands in front of `model`, and asks it only what `folder` does not hold."""

    def __init__(self, folder: Path, model: Model, settings: Settings) -> None:
        self._folder, self._model, self._settings = Path(folder), model, settings
        self._lock = threading.Lock()
        self.spent = Usage.total([_read(path).usage for path in self._folder.glob("*.json")])

    def for_episode(self, episode: int) -> Model:
        """Calls are numbered, so that a question that comes up again gets a fresh answer."""
        calls = itertools.count()
        return lambda request: self._answer(f"{episode:03}-{next(calls):03}", request)

    def _answer(self, call: str, request: Request) -> Reply:
        asked = [self._settings.teacher, self._settings.model_name, *request]
        whole = self._folder / f"{call}-{_digest(asked)}.json"
        # A reply that was cut off is worth asking for again, but only under another limit.
        cut_off = whole.with_stem(f"{whole.stem}-cut-at-{self._settings.max_reply_tokens}")
        for path in (whole, cut_off):
            if path.exists():
                return _read(path)
        self._check_budget()
        reply = self._model(request)
        self._folder.mkdir(parents=True, exist_ok=True)
        stored = _Stored(format_version=FORMAT_VERSION, **dict(reply))
        write_text(cut_off if reply.ending == "cut off" else whole, stored.model_dump_json())
        with self._lock:
            self.spent = Usage.total([self.spent, reply.usage])
        return reply

    def _check_budget(self) -> None:
        if self.spent.tokens >= (budget := self._settings.token_budget):
            raise UserError(
                f"The token budget is spent: {self.spent.tokens:,} of {budget:,}, in "
                f"{self.spent.calls:,} calls.\n"
                "Every reply is saved. The same command with a larger --token-budget continues."
            )


def _digest(asked: object) -> str:
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:20]


def _read(path: Path) -> Reply:
    try:
        return _Stored.model_validate_json(path.read_bytes())
    except pydantic.ValidationError:
        raise UserError(
            f"{path} is damaged or from a later release. Delete it to ask for that reply again."
        ) from None
