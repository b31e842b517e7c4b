"""Plays lists of actions back through a world."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from distill.world import cells
from distill.world.choice import make_world
from distill.world.interface import IDLE, World
from distill.world.levels import Level
from distill.world.rules import Outcome
from distill.world.tasks import Task
from nlrl.experiment.errors import UserError

_MAX_BATCH = 512
_LENGTH_STEP = 32  # Lengths are rounded up to this, so that few shapes are compiled.


class Episode(NamedTuple):
    """What `T` actions led to."""

    views: np.ndarray
    """uint8 `[T + 1, 7, 7]` cell codes."""
    rewards: np.ndarray
    """float32 `[T]`."""
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def images(self) -> np.ndarray:
        """uint8 `[T + 1, 7, 7, 3]`, as Farama gives them."""
        return cells.to_image(self.views)

    @property
    def ends_early(self) -> bool:
        return bool((self.terminated | self.truncated)[:-1].any())

    def earns(self, expected: float, margin: float) -> bool:
        """Whether it lasts to its last action and returns `expected`, give or take that share."""
        return not self.ends_early and abs(self.rewards.sum() - expected) <= margin * expected


def replay(task_id: str, seed: int, actions: ArrayLike) -> Episode:
    """What Farama's environment gives for `actions` after `reset(seed=seed)`."""
    taken = np.asarray(actions)
    if taken.ndim != 1 or not np.isin(taken, range(cells.NUM_ACTIONS)).all():
        raise UserError("Actions must be a list of whole numbers from 0 to 6.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UserError(f"The seed must be a whole number from 0 up (got {seed!r}).")
    return next(replay_all(Task(task_id), [Level(int(seed))], [taken]))


def replay_all(task: Task, levels: Sequence[Level], actions: Sequence[Any]) -> Iterator[Episode]:
    """The episode of each level with its list of actions, worked out a batch at a time."""
    if not levels:
        return
    numbers = {level: number for number, level in enumerate(dict.fromkeys(levels))}
    world = make_world(task, list(numbers))
    size = min(len(levels), _MAX_BATCH)
    length = (max(map(len, actions)) // _LENGTH_STEP + 1) * _LENGTH_STEP
    for first in range(0, len(levels), size):
        batch = actions[first : first + size]
        starts, padded = np.zeros(size, np.int32), np.full((size, length), IDLE, np.int32)
        for row, taken in enumerate(batch):
            starts[row], padded[row, : len(taken)] = numbers[levels[first + row]], taken
        views, outcomes = jax.device_get(play_actions(world, starts, padded))
        for row, steps in enumerate(map(len, batch)):
            yield Episode(views[row, : steps + 1], *(part[row, :steps] for part in outcomes))


@jax.jit
def play_actions(world: World, levels: jax.Array, actions: jax.Array) -> tuple[jax.Array, Outcome]:
    """For actions `[B, T]`: the view before each of them and its outcome, both `[B, T, ...]`."""

    def advance(state: Any, action: jax.Array) -> tuple[Any, tuple[jax.Array, Outcome]]:
        after, outcome = world.step(state, action)
        return after, (world.observe(state).view, outcome)

    _, record = jax.lax.scan(advance, world.reset(levels), actions.T)
    return jax.tree.map(lambda part: jnp.swapaxes(part, 0, 1), record)
