"""The general world: Farama's own environments, called on the host from inside `jit`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from distill.world import cells
from distill.world.interface import IDLE, Observation
from distill.world.jitted import stack
from distill.world.levels import Level, start_level
from distill.world.missions import encode_mission
from distill.world.rules import Outcome
from distill.world.tasks import Task


@jax.tree_util.register_static
class HostedWorld:
    """A `World` for any task. It holds one batch at a time, which `reset` replaces.

    The true state is in Python objects. What `jit` carries as the state is the last observation.
    """

    def __init__(self, task: Task, levels: Sequence[Level]) -> None:
        self._task, self._levels = task, levels
        self._envs: list[gymnasium.Env] = []
        self._latest: dict[int, dict[str, Any]] = {}

    def reset(self, levels: jax.Array) -> Observation:
        return self.restart(None, jnp.ones(len(levels), bool), levels)

    def step(self, state: Observation, actions: jax.Array) -> tuple[Observation, Outcome]:
        size = len(actions)
        like = self._blank_observation(size), _blank_outcome(size)
        return io_callback(self._step_on_host, like, actions, ordered=True)

    def restart(self, state: Any, where: jax.Array, levels: jax.Array) -> Observation:
        like = self._blank_observation(len(levels))
        return io_callback(self._restart_on_host, like, where, levels, ordered=True)

    def observe(self, state: Observation) -> Observation:
        return state

    def _restart_on_host(self, where: jax.Array, levels: jax.Array) -> Observation:
        indices = np.asarray(levels)
        self._envs += [self._task.make_env() for _ in range(len(indices) - len(self._envs))]
        for slot in np.flatnonzero(np.asarray(where)).tolist():
            self._latest[slot] = start_level(self._envs[slot], self._levels[indices[slot]])
        return self._observe_on_host(len(indices))

    def _step_on_host(self, actions: jax.Array) -> tuple[Observation, Any]:
        rewards, terminated, truncated = outcome = _blank_outcome(len(actions))
        for slot, action in enumerate(np.asarray(actions).tolist()):
            if action != IDLE:
                result = self._envs[slot].step(action)
                self._latest[slot], rewards[slot], terminated[slot], truncated[slot], _ = result
        return self._observe_on_host(len(actions)), outcome

    def _observe_on_host(self, size: int) -> Observation:
        latest = [self._latest[slot] for slot in range(size)]
        views: Any = cells.from_image(np.array([seen["image"] for seen in latest]))
        return Observation(views, stack([encode_mission(seen["mission"]) for seen in latest]))

    def _blank_observation(self, size: int) -> Observation:
        views: Any = np.zeros((size, self._task.view_size, self._task.view_size), np.uint8)
        return Observation(views, stack([encode_mission("")] * size))


def _blank_outcome(size: int) -> Any:
    blanks: Any = [np.zeros(size, dtype) for dtype in (np.float32, bool, bool)]
    return Outcome(*blanks)
