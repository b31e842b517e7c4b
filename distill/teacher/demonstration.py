"""The record of one episode. Its fields are those of a line in a demonstration file."""

from typing import Annotated, Self

import pydantic
from pydantic import Field, NonNegativeInt

from distill.world import cells

MAX_ACTIONS = 100_000


class _Record(pydantic.BaseModel, frozen=True, allow_inf_nan=False, validate_by_name=True):
    pass


class Stop(_Record, frozen=True):
    """A waypoint, and when the walk towards it ended."""

    step: NonNegativeInt
    """The number of actions taken by then. An interrupted walk ends short of `point`."""
    point: tuple[int, int]
    face: bool = False


class Subgoal(_Record, frozen=True):
    step: NonNegativeInt
    """The number of actions taken when it was set."""
    text: str


class Demonstration(_Record, frozen=True):
    task: str
    seed: NonNegativeInt
    player: str
    episode_return: float = Field(validation_alias="return", serialization_alias="return")
    actions: tuple[Annotated[int, Field(ge=0, lt=cells.NUM_ACTIONS)], ...] = Field(
        max_length=MAX_ACTIONS
    )
    waypoints: tuple[Stop, ...] = ()
    subgoals: tuple[Subgoal, ...] = ()
    failure: str | None = None
    """Why the player gave up, if it did."""

    @property
    def solved(self) -> bool:
        return self.episode_return > 0

    @pydantic.model_validator(mode="after")
    def _steps_lie_in_the_episode(self) -> Self:
        steps = [stop.step for stop in self.waypoints] + [goal.step for goal in self.subgoals]
        if max(steps, default=0) > len(self.actions):
            raise ValueError("a waypoint or sub-goal comes after the last action")
        return self
