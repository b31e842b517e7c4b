"""The settings of an evaluation, an explanation and a sweep. Each field is also a flag."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from nlrl.experiment.settings import (
    Commas,
    Count,
    Resume,
    Seed,
    SeedSettings,
    select,
    settings_class,
)
from nlrl.impala.settings import Recipe, Settings, Subject

PLAN, FAILURE = "sweep.yaml", "failure.txt"
"""The files in which a sweep keeps its settings, and the error of a run."""

Names = Annotated[tuple[str, ...], Field(min_length=1), Commas, Resume.MAY_CHANGE]
Episodes = Annotated[Count, Field(le=10**6)]


@settings_class
class EvalSettings:
    """Those of an evaluation. The environment's own are those of the run."""

    episodes: Episodes = 200
    """Whole episodes to play."""
    seed: Seed = 0
    """Seed of the environments and the actions. No seed gives those of a training run."""
    video: bool = False
    """Save the first episode, up to five minutes of it, as eval.gif."""


@settings_class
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
    """Seed of the environment and the actions."""


@settings_class
class SweepSettings(SeedSettings, Recipe):
    """Games × networks × seeds, all trained by one recipe. A resume may add to any of the three."""

    games: Names = (Subject.game,)
    """The environments: any of EnvPool's Atari games, or Recall."""
    networks: Names = ("impala", "impala-8", "2d", "2d-nonlocal", "3d", "3d-nonlocal")
    """The networks, each of which plays every game."""
    episodes: Annotated[Episodes, Resume.MAY_CHANGE] = EvalSettings.episodes
    """Whole episodes that score each run."""

    @model_validator(mode="after")
    def _runs_are_valid(self) -> Self:
        for game in self.games:
            select(self, Settings, game=game)
        return self

    def runs(self) -> list[Settings]:
        """Seed by seed, so that a sweep cut short has a whole table with fewer seeds."""
        return [
            select(self, Settings, game=game, network=network, seed=seed)
            for seed in self.all_seeds
            for game in self.games
            for network in self.networks
        ]
