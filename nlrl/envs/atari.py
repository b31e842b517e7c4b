"""EnvPool's Atari emulators, with the paper's preprocessing."""

from types import ModuleType
from typing import Annotated

import numpy as np
from pydantic import Field

from nlrl.envs.pool import TimeStep
from nlrl.experiment.errors import UserError
from nlrl.experiment.settings import Count, Probability, settings_class


@settings_class
class AtariSettings:
    """The ways in which protocols for Atari differ."""

    frame_size: Annotated[Count, Field(le=160)] = 84
    """Height and width of a frame, in pixels."""
    sticky_actions: Probability = 0.0
    """The chance that the emulator repeats the previous frame's action."""
    full_action_space: bool = False
    """Offer all 18 actions, and not only those that the game uses."""
    max_game_steps: Annotated[Count, Field(lt=2**30)] = 27_000
    """Agent steps after which an episode is cut off."""
    cut_at_lost_life: bool = True
    """A lost life ends the return, while the episode goes on."""


def list_games() -> list[str]:
    """The titles that EnvPool has."""
    registry = _import_envpool().registration.registry
    return [
        task.removesuffix("-v5")
        for task, (module, *_) in registry.specs.items()
        if module == "envpool.atari"
    ]


class AtariPool:
    """`size` emulators on `threads` threads of their own. Emulator i has the seed `seed + i`."""

    frames_per_step = 4
    has_threads = True

    def __init__(
        self, game: str, settings: AtariSettings, *, size: int, seed: int, threads: int
    ) -> None:
        self._envs = _import_envpool().make_gymnasium(
            f"{game}-v5",
            num_envs=size,
            num_threads=threads,
            seed=seed,
            stack_num=1,
            img_height=settings.frame_size,
            img_width=settings.frame_size,
            frame_skip=self.frames_per_step,
            noop_max=30,
            # EnvPool's own cut at a lost life plays no-ops and drops their reward.
            episodic_life=False,
            repeat_action_probability=settings.sticky_actions,
            full_action_space=settings.full_action_space,
            max_episode_steps=settings.max_game_steps,
            render_mode="rgb_array",
        )
        self.size = size
        self.observation_shape: tuple[int, ...] = settings.frame_size, settings.frame_size
        self.num_actions = int(self._envs.action_space.n)
        self._lives, self._cuts = np.zeros(size, np.int32), settings.cut_at_lost_life
        self._envs.async_reset()

    def receive(self) -> TimeStep:
        frames, _, terminated, truncated, info = self._envs.recv()
        first = info["elapsed_step"] == 0
        life_lost = (info["lives"] < self._lives) & ~first
        self._lives = info["lives"]
        terminal = info["terminated"].astype(bool) | life_lost & self._cuts
        return TimeStep(frames[:, 0], info["reward"], first, terminated | truncated, terminal)

    def send(self, actions: np.ndarray) -> None:
        # EnvPool reads past the end of its action set instead of checking.
        if actions.min() < 0 or actions.max() >= self.num_actions:
            raise ValueError(f"Actions must be from 0 to {self.num_actions - 1}, not {actions}.")
        self._envs.send(actions)

    def render(self) -> np.ndarray:
        return self._envs.render()[0]


def _import_envpool() -> ModuleType:
    try:
        import envpool
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):  # Otherwise it is there, and cannot be linked.
            raise
        raise UserError(
            f"EnvPool needs two system libraries ({error}).\n"
            "Install them with: sudo apt-get install -y libegl1 libopengl0"
        ) from None
    return envpool
