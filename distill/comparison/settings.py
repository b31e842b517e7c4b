"""The settings of a comparison: those of a run, and which arms and seeds to run with them."""

import dataclasses
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from distill.settings import CONFIG, Settings
from nlrl.experiment.settings import AnyCase, Commas, Count, seeds_from

_Arm = Annotated[Literal["scratch", "plain", "paper", "ours"], AnyCase]
_OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())


@pydantic.dataclasses.dataclass(frozen=True, config=CONFIG, kw_only=True)
class CompareSettings(Settings):
    demos: Annotated[tuple[str, ...], _OneOrMany] = ()  # type: ignore[assignment]
    """Demonstration files. Each adds an arm that learns from it as `ours` does from the teacher."""
    arms: Annotated[tuple[_Arm, ...], Commas, Field(min_length=1)] = (
        "scratch",
        "plain",
        "paper",
        "ours",
    )
    """PPO alone, or after cloning with no augmentation, the paper's, or that of these settings."""
    seeds: Annotated[Count, Field(le=100)] = 5
    """Runs of each arm, with the seeds from --seed up."""
    reach: Annotated[float, Field(gt=0, le=2)] = 0.99
    """A student has reached its teacher once its validation return is this share of the other's."""
    vmap: Annotated[Literal["auto", "always", "never"], AnyCase] = "auto"
    """Train an arm's seeds together: always, never, or auto for only on an accelerator."""

    @pydantic.model_validator(mode="after")
    def _ours_is_not_the_paper(self) -> "CompareSettings":
        if "ours" in self.arms and not (self.mirror or self.palettes):
            raise ValueError(
                "The arm `ours` needs --mirror or --palettes. Turn one on, or change --arms."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _seeds_fit(self) -> "CompareSettings":
        seeds_from(self.seed, self.seeds)
        return self

    @property
    def all_seeds(self) -> range:
        return seeds_from(self.seed, self.seeds)

    def for_run(self, **changes: Any) -> Settings:
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)}
        if changes.get("demos"):  # `episodes` is the teacher's, and a file has its own.
            del shared["episodes"]
        return Settings(**{**shared, "demos": None, **changes})
