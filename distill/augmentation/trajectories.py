"""The trajectories to clone, laid end to end in flat arrays, and their file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distill.envs.replay import Episode
from nlrl.experiment.files import load_arrays, save_arrays

FORMAT_VERSION = 1


class Trajectories(NamedTuple):
    """`N` trajectories with `S` steps in all."""

    views: np.ndarray
    """uint8 `[S, 7, 7]`: the cell codes that each action was taken on."""
    actions: np.ndarray
    """uint8 `[S]`."""
    rewards: np.ndarray
    """float32 `[S]`."""
    lengths: np.ndarray
    """int32 `[N]`."""
    sources: np.ndarray
    """int32 `[N]`: the demonstration that each comes from, counted from 0."""
    mission_ids: np.ndarray
    """int32 `[N]`: indices into `missions`."""
    missions: np.ndarray
    """The different missions, as text."""
    made_from: Any = ""
    """The `digest` of the run's demonstrations, or nothing if no run has recorded it."""

    @property
    def weights(self) -> np.ndarray:
        """The chance of drawing each, such that every demonstration has an equal share."""
        shares = 1 / np.bincount(self.sources)[self.sources]
        return shares / shares.sum()


class Trajectory(NamedTuple):
    source: int
    mission: str
    actions: np.ndarray
    episode: Episode


def pack(trajectories: Iterable[Trajectory]) -> Trajectories:
    """Lays one or more end to end."""
    sources, missions, actions, episodes = zip(*trajectories, strict=True)
    texts, mission_ids = np.unique(missions, return_inverse=True)
    return Trajectories(
        views=np.concatenate([episode.views[:-1] for episode in episodes]),
        actions=np.concatenate(actions),
        rewards=np.concatenate([episode.rewards for episode in episodes]),
        lengths=np.array([len(taken) for taken in actions], np.int32),
        sources=np.array(sources, np.int32),
        mission_ids=mission_ids.astype(np.int32),
        missions=texts,
    )


def save_trajectories(path: Path, trajectories: Trajectories) -> None:
    """As an `.npz` archive with an array for each field."""
    save_arrays(path, FORMAT_VERSION, trajectories._asdict())


def load_trajectories(path: Path | str) -> Trajectories:
    """Those that a run's augmentation made.

    Args:
        path: Its `trajectories.npz`.
    """
    return Trajectories(**load_arrays(Path(path), FORMAT_VERSION, Trajectories._fields[:-1]))
