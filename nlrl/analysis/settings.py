"""The settings of an evaluation."""

from pydantic.dataclasses import dataclass

from nlrl.experiment.settings import STRICT, Count, Seed


@dataclass(frozen=True, kw_only=True, config=STRICT)
class EvalSettings:
    """Each field is also a flag of `nlrl eval`. The rules of the game are those of the run."""

    episodes: Count = 200
    """Whole games to play."""
    seed: Seed = 0
    """Of the games and the actions. No seed gives the games of a training run."""
    video: bool = False
    """Save the first game, up to five minutes of it, as eval.gif."""
