"""The rewards that the student learns from. Every return that is reported is the task's own.

With a `scale` of None they are MiniGrid's, and a win counts as `WIN`. A task's own rewards are kept
as they are, times a scale that brings its returns within the range of the value head.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from distill.augmentation.trajectories import Trajectories
from distill.student.network import WIN


def training_rewards(rewards: Any, won: Any, scale: float | None) -> Any:
    """Shaped like `rewards` and `won`."""
    return jnp.where(won, WIN, rewards) if scale is None else scale * rewards


def choose_reward_scale(data: Trajectories, discount: float) -> float:
    """A power of two under which a student may earn twice its teacher's return, or more."""
    largest = np.abs(discounted_returns(data, discount, scale=1)).max()
    return float(2 ** np.floor(np.log2(WIN / 2 / largest))) if largest else 1.0


def discounted_returns(
    data: Trajectories, discount: float, scale: float | None = None
) -> np.ndarray:
    """The return from each step to the win that ends its trajectory, float32 `[S]`."""
    ends, won = np.cumsum(data.lengths) - 1, np.zeros(len(data.rewards), bool)
    won[ends] = True
    returns = np.array(training_rewards(data.rewards, won, scale), np.float32)
    for back in range(1, data.lengths.max()):
        steps = ends[data.lengths > back] - back
        returns[steps] += discount * returns[steps + 1]
    return returns
