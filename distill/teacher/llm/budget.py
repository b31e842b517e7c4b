"""The bound on a run's tokens. Each attempt's worst case is set aside, on the disk, before it."""

import json
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

from distill.settings import Settings
from distill.teacher.llm.calls import Model, Reply, Request, ServiceError
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import read_json, write_json

_FRAMING_TOKENS = 500  # For what a server adds: roles, its template and its words about the schema.


def in_charges(folder: Path) -> int:
    return sum(read_json(path)["tokens"] for path in folder.glob("*.charge"))


class Budget:
    """A `.charge` file in `folder` counts what no stored reply accounts for."""

    def __init__(self, folder: Path, settings: Settings, in_replies: int) -> None:
        self._folder, self._settings = folder, settings
        self.charged = in_replies + in_charges(folder)
        self._reserved, self._changed = 0, threading.Condition()

    def spend(
        self,
        model: Model,
        request: Request,
        keep: Callable[[Reply], int],
        check: Callable[[], None],
    ) -> Reply:
        """One attempt. `keep` returns the tokens that it has stored. `check` may call it off."""
        most, kept = self._worst_case(request), 0
        self._reserve(most)
        charge, cost = self._folder / f"{uuid.uuid4().hex}.charge", 0
        try:
            check()
            self._folder.mkdir(parents=True, exist_ok=True)
            write_json(charge, {"tokens": most})  # If the process is killed, this stands.
            cost = most
            reply = model(request)
            if not isinstance(reply, Reply):
                raise TypeError(f"Expected the model to return a Reply, not {reply!r:.60}.")
            cost = max(most * reply.is_estimated, reply.usage.tokens)
            kept = keep(reply)
            return reply
        except ServiceError as error:
            cost = error.usage.tokens if error.usage else cost
            raise
        finally:
            with self._changed:
                self.charged, self._reserved = self.charged + cost, self._reserved - most
                self._changed.notify_all()
            if cost > kept:
                write_json(charge, {"tokens": cost - kept})
            else:
                charge.unlink(missing_ok=True)

    def _worst_case(self, request: Request) -> int:
        """No token is shorter than a byte."""
        sent = f"{request.system}{request.prompt}{json.dumps(request.schema)}".encode(
            errors="replace"
        )
        return len(sent) + _FRAMING_TOKENS + self._settings.max_reply_tokens

    def _reserve(self, tokens: int) -> None:
        budget = self._settings.token_budget
        with self._changed:
            # Calls under way will give back most of what they hold.
            while self.charged + self._reserved + tokens > budget:
                if not self._reserved:
                    raise UserError(
                        f"The token budget is spent: {self.charged:,} of {budget:,}, and the next "
                        f"call could take {tokens:,}. A call of unknown cost counts as its worst "
                        "case.\nEvery reply is saved. The same command with a larger "
                        "--token-budget continues."
                    )
                self._changed.wait()
            self._reserved += tokens
