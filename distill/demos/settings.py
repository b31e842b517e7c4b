"""The settings of the two commands that write a demonstration file and train nothing."""

from typing import Annotated

import pydantic

from distill.settings import MAX_EPISODES
from nlrl.experiment.settings import STRICT, Count, Seed

DEMOS_FILE = "demos.jsonl"

_Episodes = Annotated[Count, pydantic.Field(le=MAX_EPISODES)]


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT, kw_only=True)
class PlaySettings:
    task: str
    """A MiniGrid or BabyAI id, or MODULE:ID for a task of your own."""
    episodes: _Episodes = 10
    """Play until the file holds this many."""
    seed: Seed = 0
    """Decides the layouts. They are those of a teacher with the same seed."""
    player: str = "human"
    """Who plays, as files and reports will say."""


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT, kw_only=True)
class ImportSettings:
    task: str | None = None
    """The task of the episodes, if the source does not name it."""
    episodes: _Episodes = MAX_EPISODES
    """The most to take, from the start."""
    player: str = "imported"
    """Who played, as files and reports will say."""
