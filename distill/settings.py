"""The settings of a run, and their defaults."""

import dataclasses
from typing import Annotated, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat

from nlrl.experiment.settings import STRICT, AnyCase, Count, Probability, Seed, Shorthand

CountOrZero = Annotated[int, Field(ge=0), Shorthand]

_FIRST_SETTING = {"collect": "task", "augment": "trajectories", "train": "width"}
STAGES = tuple(_FIRST_SETTING)


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT, kw_only=True)
class Settings:
    """Everything that decides a run's result, in the order of the stages that first read it."""

    task: str = ""
    """A MiniGrid or BabyAI id, or MODULE:ID for a task of your own. Needed unless --demos is."""
    seed: Seed = 0
    """Decides the teacher's layouts and all that is random in training."""
    layouts: Annotated[Count, Field(ge=16, le=10**5)] = 4096
    """Layouts to make: about 5/8 for training, 1/8 for validation and 1/4 for the test."""
    teacher: Annotated[Literal["scripted"], AnyCase] = "scripted"
    """Who answers the agent's two questions."""
    episodes: Annotated[Count, Field(le=10**4)] = 10
    """Episodes that the teacher plays."""
    demos: str | None = None
    """A demonstration file to use in place of the teacher."""

    trajectories: Annotated[Count, Field(le=10**6)] = 20_000
    """The most trajectories to make, over all episodes."""
    vary_paths: bool = True
    """The paper's augmentation: nudge waypoints and combine the shortest paths between them."""
    return_margin: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share by which a variant's return may differ from its episode's."""
    mirror: bool = True
    """Add mirror images, where replay shows them valid."""
    palettes: Annotated[CountOrZero, Field(le=720)] = 11
    """Colour permutations to add for each episode, where replay shows them valid."""

    width: Annotated[Count, Field(ge=2, le=4096)] = 128
    """Units in the student's dense layers. Its GRU has half as many."""
    discount: Probability = 0.99
    """Discount of the returns that the value head learns."""
    unroll: Annotated[Count, Field(le=1024)] = 32
    """Steps that gradients flow back through, in cloning and in PPO."""
    clone_updates: CountOrZero = 1000
    """Gradient steps of behaviour cloning."""
    clone_batch: Annotated[Count, Field(le=2**14)] = 32
    """Unrolls in each of them."""
    clone_learning_rate: PositiveFloat = 3e-3
    """Adam's peak step size in cloning."""
    clone_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """The share of inputs hidden in each unroll of cloning."""
    steps: CountOrZero = 500_000
    """The most environment steps of PPO. A larger number continues a finished run."""
    envs: Annotated[Count, Field(le=2**16)] = 128
    """Environments that PPO steps together."""
    epochs: Count = 3
    """Passes over each rollout."""
    minibatches: Count = 4
    """Gradient steps in each pass."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's first step size in PPO. It falls linearly to zero."""
    gae_lambda: Probability = 0.9
    """The lambda of generalised advantage estimation."""
    clip: PositiveFloat = 0.2
    """PPO's clipping range."""
    max_kl: PositiveFloat = 0.02
    """The most that one update may move the policy, as a mean KL divergence."""
    entropy_cost: NonNegativeFloat = 0.01
    """Weight of the entropy bonus."""
    value_cost: NonNegativeFloat = 5.0
    """Weight of the squared error of the value, in cloning and in PPO."""
    validate_every: Count = 50_000
    """Steps of PPO between two validations, each of which saves a checkpoint."""
    temperature: PositiveFloat = 0.1
    """Divides the logits of a trained student on cells that are new to it. PPO samples at 1."""

    @pydantic.model_validator(mode="after")
    def _minibatches_divide_envs(self) -> "Settings":
        if self.envs % self.minibatches:
            raise ValueError(
                f"--minibatches ({self.minibatches}) must divide --envs ({self.envs})."
            )
        return self

    @property
    def update_steps(self) -> int:
        """The environment steps of one PPO update."""
        return self.envs * self.unroll

    @property
    def total_updates(self) -> int:
        return self.steps // self.update_steps


def settings_from_stage(stage: str) -> list[str]:
    """The names of the settings that no stage before `stage` reads."""
    names = [field.name for field in dataclasses.fields(Settings)]
    return names[names.index(_FIRST_SETTING[stage]) :]
