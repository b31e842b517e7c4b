"""The settings of a run, and their defaults."""

import dataclasses
from typing import Annotated, Literal
from urllib.parse import urlsplit

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat

from nlrl.experiment.settings import (
    STRICT,
    AnyCase,
    Count,
    Default,
    MayBeDefault,
    Probability,
    Seed,
    Shorthand,
)

CountOrZero = Annotated[int, Field(ge=0, lt=2**31), Shorthand]

MAX_EPISODES = 10_000
MAX_ACTIONS = 100_000

_FIRST_SETTING = {"collect": "task", "augment": "trajectories", "train": "width"}
STAGES = tuple(_FIRST_SETTING)
DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-6.2-sol"}
FREE_SETTINGS = ("base_url", "token_budget", "concurrency", "retries", "timeout", "wandb_project")
"""These do not bear on the result, so a resume may change them."""
LIMITS = ("episodes", "max_reply_tokens", "tries", "max_calls")
"""These change no prompt, so stored replies stay good under other values."""
TECHNIQUES = (
    "border_points",
    "compress",
    "citations",
    "overlay",
    "relative_positions",
    "interrupt",
)
SERVER_KEY_VARIABLE = "DISTILL_SERVER_API_KEY"
"""The one key that goes to a server other than the provider's own."""

# An address that is refused may hold a key.
CONFIG: pydantic.ConfigDict = {**STRICT, "hide_input_in_errors": True}


@pydantic.dataclasses.dataclass(frozen=True, config=CONFIG, kw_only=True)
class Settings:
    """Everything that decides a run's result, in the order of the stages that first read it."""

    task: str = ""
    """A MiniGrid or BabyAI id, or MODULE:ID for a task of your own. Needed unless --demos is."""
    seed: Seed = 0
    """Decides the teacher's layouts and all that is random in training."""
    layouts: Annotated[Count, Field(ge=16, le=10**5)] = 4096
    """Layouts to make: about 5/8 for training, 1/8 for validation and 1/4 for the test."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES), MayBeDefault] = Default(10)
    """Episodes that the teacher plays. With --demos, all those of the file are used."""
    demos: str | None = None
    """A demonstration file to use in place of the teacher's play."""

    teacher: Annotated[Literal["scripted", "anthropic", "openai"], AnyCase] = "scripted"
    """Who plays: scripted, anthropic or openai. With --demos, who infers missing waypoints."""
    model: str | None = None
    """The language model, if not the provider's default."""
    base_url: str | None = None
    """The address of a server with the provider's API, such as llama.cpp, vLLM or Ollama."""
    token_budget: Count = 1_000_000
    """The most tokens, in and out, that the run may use. A larger number continues."""
    concurrency: Annotated[Count, Field(le=256)] = 4
    """Episodes that a model plays at once."""
    retries: Annotated[CountOrZero, Field(le=100)] = 4
    """How often a request is repeated after a rate limit, or a fault of the network or server."""
    timeout: Annotated[PositiveFloat, Field(le=86_400)] = 300.0
    """Seconds that a server may stay silent before a request fails."""
    max_reply_tokens: Annotated[Count, Field(le=20_000)] = 8192
    """The longest reply, thinking included."""
    tries: Annotated[Count, Field(le=100)] = 3
    """Faulty replies to one question that fail the episode."""
    max_calls: Count = 200
    """Calls after which an episode fails."""
    border_points: bool = True
    """List the open cells that touch unseen ones."""
    compress: bool = True
    """Write a rectangle of like cells as its two corners."""
    citations: bool = True
    """Have the model quote the map for each candidate waypoint, and check the quotes."""
    overlay: bool = True
    """Describe every cell seen so far, and not just those now in view."""
    relative_positions: bool = True
    """Give positions from the start, and not from where the agent now stands."""
    interrupt: bool = True
    """Stop a walk and ask again when a new kind of cell comes into view."""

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
    steps: Annotated[CountOrZero, MayBeDefault] = Default(500_000)
    """The most environment steps of PPO. A larger number continues a finished run. A run that
    resumes keeps its own, unless this is given."""
    envs: Annotated[Count, Field(le=2**16)] = 128
    """Environments that PPO steps together."""
    epochs: Annotated[Count, Field(le=1000)] = 3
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
    """Steps of PPO between two validations."""
    temperature: PositiveFloat = 0.1
    """Divides the logits of a trained student on cells that are new to it. PPO samples at 1."""
    wandb_project: str | None = None
    """Also log to this project of Weights & Biases."""

    @pydantic.model_validator(mode="after")
    def _minibatches_divide_envs(self) -> "Settings":
        if self.envs % self.minibatches:
            raise ValueError(
                f"--minibatches ({self.minibatches}) must divide --envs ({self.envs})."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _a_model_has_a_provider(self) -> "Settings":
        if self.teacher == "scripted" and (self.model or self.base_url):
            raise ValueError("--model and --base-url need --teacher openai or --teacher anthropic.")
        return self

    @pydantic.model_validator(mode="after")
    def _the_address_holds_no_key(self) -> "Settings":
        if self.base_url is None:
            return self
        if self.model is None:
            raise ValueError("--base-url needs --model too: the name of the model that it serves.")
        if set("@?#") & set(self.base_url):
            raise ValueError(
                "--base-url is saved with the run, so it may hold no user, password or query. "
                f"Put the key in {SERVER_KEY_VARIABLE}."
            )
        address = urlsplit(self.base_url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("--base-url must be a whole address, like http://127.0.0.1:8080/v1.")
        return self

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_MODELS.get(self.teacher, "unnamed model")

    @property
    def key_variable(self) -> str:
        return f"{self.teacher.upper()}_API_KEY"

    @property
    def update_steps(self) -> int:
        """The environment steps of one PPO update."""
        return self.envs * self.unroll

    @property
    def total_updates(self) -> int:
        return self.steps // self.update_steps

    def for_learning(self) -> "Settings":
        """Only what a gradient step reads, so that other seeds and tasks reuse compiled code."""
        names = set(settings_from_stage("train")) - {"steps", "validate_every"}
        return Settings(**{name: getattr(self, name) for name in names})


def settings_from_stage(stage: str) -> list[str]:
    """The names of the settings that no stage before `stage` reads."""
    names = [field.name for field in dataclasses.fields(Settings)]
    return names[names.index(_FIRST_SETTING[stage]) :]
