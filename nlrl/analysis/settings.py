"""The settings of an evaluation, an explanation and a sweep. Each field is also a flag."""

import dataclasses
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator
from pydantic.dataclasses import dataclass

from nlrl.experiment.settings import STRICT, Commas, Count, Seed, seeds_from
from nlrl.impala.settings import Recipe, Settings, Subject

PLAN, FAILURE = "sweep.yaml", "failure.txt"
"""The files in which a sweep keeps its settings, and the error of a run."""

Names = Annotated[tuple[str, ...], Field(min_length=1), Commas]
Episodes = Annotated[Count, Field(le=10**6)]


@dataclass(frozen=True, kw_only=True, config=STRICT)
class EvalSettings:
    """The rules of the game are those of the run."""

    episodes: Episodes = 200
    """Whole games to play."""
    seed: Seed = 0
    """Of the games and the actions. No seed gives the games of a training run."""
    video: bool = False
    """Save the first game, up to five minutes of it, as eval.gif."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class ExplainSettings:
    """The first run plays. A moment is eight of its frames, and moments do not overlap."""

    moment: Annotated[int, Field(ge=0, lt=10_000)] = 16
    """Which moment of play to draw, from 0. Each is eight agent steps."""
    moments: Annotated[Count, Field(le=10_000)] = 128
    """How many moments the frames' shares are taken over."""
    position: Annotated[tuple[NonNegativeInt, ...], Field(max_length=3), Commas] = ()
    """FRAME ROW COLUMN to draw the attention from, in pixels and from 0, oldest frame first.
    Default: the most sensitive pixel."""
    seed: Seed = 0
    """Of the games and the actions."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Grid:
    games: Names = (Subject.game,)
    """Any of EnvPool's Atari games, or Recall."""
    networks: Names = ("impala", "impala-8", "2d", "2d-nonlocal", "3d", "3d-nonlocal")
    """Each plays every game."""
    seeds: Annotated[Count, Field(le=1000)] = 3
    """How many seeds, from --seed up."""
    episodes: Episodes = EvalSettings.episodes
    """Whole games that score each run."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class SweepSettings(Recipe, Grid):
    """Games × networks × seeds, all trained by one recipe."""

    @model_validator(mode="after")
    def _seeds_fit(self) -> Self:
        seeds_from(self.seed, self.seeds)
        return self

    def runs(self) -> list[Settings]:
        """Seed by seed, so that a sweep cut short has a whole table with fewer seeds."""
        names = {field.name for field in dataclasses.fields(Recipe)} - {"seed"}
        recipe = {name: getattr(self, name) for name in names}
        return [
            Settings(**recipe, game=game, network=network, seed=seed)
            for seed in seeds_from(self.seed, self.seeds)
            for game in self.games
            for network in self.networks
        ]
