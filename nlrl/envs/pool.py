"""The interface to a batch of games."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

FRAMES_PER_STEP = 4


@dataclass(frozen=True)
class Rules:
    """The ways in which protocols for Atari differ. Recall has none."""

    sticky_actions: float
    full_action_space: bool
    max_game_steps: int
    frame_size: int = 84


@dataclass(frozen=True)
class Layout:
    """`envs` games, split evenly into `pools`, each of which has `threads` threads."""

    envs: int
    pools: int
    threads: int


class TimeStep(NamedTuple):
    """What N games show after one action each.

    The step after a `last` one ignores its action, and is the `first` of a new game.
    """

    frame: np.ndarray
    """uint8 `[N, H, W]`: the newest frame alone. Frames are stacked on the device."""
    reward: np.ndarray
    """float32 `[N]`: the unclipped reward for the action that led here."""
    first: np.ndarray
    """bool `[N]`: a game starts with this frame."""
    last: np.ndarray
    """bool `[N]`: a game ends with this frame, by its own rules or at the time limit."""
    game_over: np.ndarray
    """bool `[N]`: it ends by its own rules."""
    life_lost: np.ndarray
    """bool `[N]`."""


class Pool(Protocol):
    """Games that may play on in the background between `send` and `receive`."""

    size: int
    num_actions: int
    frame_shape: tuple[int, int]

    def receive(self) -> TimeStep:
        """Waits for the outcome of the actions sent or, the first time, for the first frames."""

    def send(self, actions: np.ndarray) -> None:
        """Starts one step of each game."""

    def render(self) -> np.ndarray:
        """A uint8 picture of the first game, between `receive` and `send`."""
