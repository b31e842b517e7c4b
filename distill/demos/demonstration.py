"""The record of one episode. Its fields are those of a line in a demonstration file."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field, NonNegativeInt

from distill.envs.cells import ACTION_NAMES
from distill.settings import MAX_ACTIONS
from nlrl.experiment.errors import UserError, one_line

_ACTION_SPELLINGS = {
    spelling: action for action, name in enumerate(ACTION_NAMES) for spelling in (name, str(action))
}
Label = Annotated[str, pydantic.AfterValidator(one_line)]


def _read_action(written: object) -> int:
    spelling = str(written).strip().lower().replace("_", "").removesuffix(".0")
    if (action := _ACTION_SPELLINGS.get(spelling)) is None:
        raise ValueError(f"{written!r:.30} is not 0 to 6 or one of {', '.join(ACTION_NAMES)}")
    return action


def _not_a_switch(written: object) -> object:
    return str(written) if isinstance(written, bool) else written


Actions = Annotated[
    tuple[Annotated[int, pydantic.BeforeValidator(_read_action)], ...],
    Field(max_length=MAX_ACTIONS, fail_fast=True),
]
LevelSeed = Annotated[int, Field(ge=0, lt=2**128), pydantic.BeforeValidator(_not_a_switch)]


class Record(
    pydantic.BaseModel, frozen=True, allow_inf_nan=False, validate_by_name=True, extra="forbid"
):
    """Something that people may write by hand, so its keys match in any letter case."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, given: Any) -> Any:
        return {str(k).lower(): v for k, v in given.items()} if isinstance(given, dict) else given


class Stop(Record, frozen=True):
    """A waypoint, and when the walk towards it ended."""

    step: NonNegativeInt
    """The number of actions taken by then. An interrupted walk ends short of `point`."""
    point: tuple[int, int]
    face: bool = False


class Subgoal(Record, frozen=True):
    step: NonNegativeInt
    """The number of actions taken when it was set."""
    text: Label


class Usage(Record, frozen=True):
    """What a language model was paid for."""

    calls: NonNegativeInt = 0
    input_tokens: NonNegativeInt = 0
    cached_tokens: NonNegativeInt = 0
    """Those of the input tokens that the provider read from its cache."""
    output_tokens: NonNegativeInt = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: sum(getattr(p, name) for p in parts) for name in cls.model_fields})


class Demonstration(Record, frozen=True):
    """One episode. Its fields are those of a line in a demonstration file."""

    task: str
    seed: LevelSeed
    player: Label
    episode_return: float = Field(validation_alias="return", serialization_alias="return")
    won: bool | None = None
    """Whether it met the task. Loading a file sets this from the replay."""
    actions: Actions
    waypoints: tuple[Stop, ...] = ()
    subgoals: tuple[Subgoal, ...] = ()
    failure: Label | None = None
    """Why the player gave up, if it did."""
    inferred_by: Label | None = None
    """Who chose the waypoints, if the player did not."""
    usage: Usage | None = None

    @property
    def solved(self) -> bool:
        return self.episode_return > 0 if self.won is None else self.won

    @pydantic.model_validator(mode="after")
    def _steps_lie_in_the_episode(self) -> Self:
        steps = [stop.step for stop in self.waypoints] + [goal.step for goal in self.subgoals]
        if max(steps, default=0) > len(self.actions):
            raise ValueError("a waypoint or sub-goal comes after the last action")
        return self


def digest(episodes: Iterable[Demonstration]) -> str:
    """Of all that augmentation reads, and of who gets the credit for it."""
    read = [
        [e.player, e.seed, e.actions, [[w.step, w.point, w.face] for w in e.waypoints]]
        for e in episodes
    ]
    return hashlib.sha256(json.dumps(read).encode()).hexdigest()


def checked_demonstrations(given: Iterable[Demonstration]) -> list[Demonstration]:
    """`given` as a list, if it holds one or more episodes, all of one task."""
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(demo, Demonstration) for demo in listed):
        raise TypeError(f"Expected a list of Demonstration, not {given!r:.60}.")
    if len(tasks := sorted({demo.task for demo in listed})) != 1:
        raise UserError(f"Expected one or more episodes of one task, not of {tasks}.")
    return listed


def unplayed(seeds: Sequence[int], episodes: Sequence[Demonstration]) -> dict[int, int]:
    """The seeds that bring `episodes` up to as many as `seeds`, by their places in that list."""
    held = Counter(demo.seed for demo in episodes)
    missing: dict[int, int] = {}
    for number, seed in enumerate(seeds):
        held[seed] -= 1
        if held[seed] < 0 and len(episodes) + len(missing) < len(seeds):
            missing[number] = seed
    return missing
