"""Every setting of a training run, with IMPALA's published values as defaults."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from pydantic.dataclasses import dataclass

from nlrl.envs.pool import FRAMES_PER_STEP, Rules
from nlrl.experiment.settings import (
    STRICT,
    AnyCase,
    Count,
    Default,
    MayBeDefault,
    Probability,
    Seed,
)

MAX_ENVS = 2**14
MAX_REPLAY_FRAMES = 10_000_000

WITHOUT_BEARING = "threads", "checkpoint_seconds", "wandb_project"
"""The settings that have no bearing on a run's result, and so may change when it resumes."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Subject:
    """What to train."""

    game: str = "Breakout"
    """Any of EnvPool's Atari games, or Recall."""
    network: str = "3d-nonlocal"
    """impala, impala-8, 2d, 2d-nonlocal, 3d, 3d-nonlocal or shallow."""
    module: str | None = None
    """Which module of yours was given to nlrl.train. That call fills it in."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Recipe:
    """How to train it."""

    frames: Annotated[Count, MayBeDefault] = Default(200_000_000)
    """Emulator frames to learn from, four to an agent step, such as 200M or 20k. A run that
    resumes keeps its own, unless this is given."""
    seed: Seed = 0
    """Of the parameters, the games and the actions."""

    relu_after_conv: bool = False
    """Residual blocks as the non-local paper words them, conv-ReLU-conv-ReLU."""
    normalize_frames: bool = False
    """Standardise each pixel by its mean and spread over all the frames learned from."""
    frame_clip: PositiveFloat = 5.0
    """With --normalize-frames, the most spreads that a pixel may lie from its mean."""
    frame_differences: bool = False
    """The first layer reads the changes from frame to frame, and the newest frame."""
    newest_frame_weight: NonNegativeFloat = 1.0
    """With --frame-differences, that frame's weight beside the changes."""
    layer_norm: bool = False
    """Normalise the hidden layer, and start the policy and value heads at zero."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = "auto"
    """Of the torso: float32, bfloat16, or auto for bfloat16 on a recent NVIDIA GPU."""

    frame_size: Annotated[Count, Field(le=160)] = 84
    """Height and width of an Atari frame, in pixels."""
    sticky_actions: Probability = 0.0
    """The chance that the emulator repeats the previous frame's action."""
    full_action_space: bool = False
    """All 18 actions, not only those that the game uses."""
    max_game_steps: Annotated[Count, Field(lt=2**30)] = 27_000
    """Agent steps after which an Atari game is cut off."""

    unroll_length: Annotated[Count, Field(le=1000)] = 20
    """Agent steps in an unroll."""
    batch_size: Count = 32
    """Unrolls in an update."""
    replays: Annotated[int, Field(ge=0, le=64)] = 0
    """Batches of earlier unrolls to learn from after each new one, with a gradient step each."""
    replay_frames: Annotated[Count, Field(le=MAX_REPLAY_FRAMES)] = 100_000
    """How many of the latest frames those unrolls are drawn from."""
    discount: Probability = 0.99
    """For each agent step."""
    vtrace_lambda: Probability = 1.0
    """V-trace's λ. Below 1, targets lean more on the learned value and less on later rewards."""
    clip_rewards: bool = True
    """Learn from rewards clipped to ±1. Scores are never clipped."""
    cut_at_lost_life: bool = True
    """A lost life ends the return, while the game goes on."""
    entropy_cost: NonNegativeFloat = 0.01
    """Weight of the entropy bonus."""
    baseline_cost: NonNegativeFloat = 0.5
    """Weight of half the squared error of the value."""
    optimizer: Annotated[Literal["rmsprop", "adam"], AnyCase] = "rmsprop"
    """TensorFlow 1's rmsprop, or adam."""
    learning_rate: PositiveFloat = 6e-4
    """At the start. It falls linearly to 0."""
    rmsprop_decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Of RMSProp's mean square, which starts at 1."""
    rmsprop_epsilon: PositiveFloat = 0.01
    """Added inside RMSProp's root."""
    max_grad_norm: PositiveFloat = 40.0
    """Of the gradient of the summed loss."""

    envs: Count | None = None
    """Games in play on all hosts, a multiple of the batch size. Default: to suit the machine."""
    pools: Count | None = None
    """Equal groups of each host's games, which take turns. Default: to suit the machine."""
    threads: Annotated[Count, Field(le=1024)] | None = None
    """Emulator threads in each pool. Default: the usable CPUs."""
    checkpoint_seconds: NonNegativeFloat = 300.0
    """Time between checkpoints."""
    wandb_project: str | None = None
    """Also log to this project of Weights & Biases."""

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        envs = self.envs or math.lcm(self.batch_size, self.pools or 1)
        if envs > MAX_ENVS:
            raise ValueError(
                f"envs, batch_size and pools need {envs} games; the limit is {MAX_ENVS}."
            )
        for name, part in ("batch_size", self.batch_size), ("pools", self.pools or 1):
            if envs % part:
                raise ValueError(f"envs ({envs}) must be a multiple of {name} ({part}).")
        return self

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if (steps := self.total_updates * (1 + self.replays)) >= 2**31:
            raise ValueError(f"--frames needs {steps:,} gradient steps; the limit is 2^31.")
        return self

    @property
    def rules(self) -> Rules:
        return Rules(
            self.sticky_actions, self.full_action_space, self.max_game_steps, self.frame_size
        )

    @property
    def frames_per_update(self) -> int:
        return self.batch_size * self.unroll_length * FRAMES_PER_STEP

    @property
    def total_updates(self) -> int:
        """The budget, rounded up to whole updates."""
        return -(-self.frames // self.frames_per_update)


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Settings(Recipe, Subject):
    """Each field is also a flag of `nlrl train` and a key of its YAML."""

    @property
    def name(self) -> str:
        """Of the run's folder, unless it is given another."""
        return f"{self.game}-{self.network}-{self.seed}"
