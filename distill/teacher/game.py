"""One episode in Farama's environment, with the map that its player builds up."""

from collections.abc import Iterable
from typing import Any

from distill.teacher.demonstration import Demonstration
from distill.teacher.memory import Map
from distill.world import cells
from distill.world.tasks import Task, checked_seed


class Game:
    def __init__(self, task: Task, seed: int) -> None:
        if not isinstance(task, Task):
            raise TypeError(f"Expected a distill.Task, not {task!r:.60}.")
        self._task, self._seed, self._env = task, checked_seed(seed), task.make_env()
        observation, _ = self._env.reset(seed=self._seed)
        self.mission: str = observation["mission"]
        self.map = Map(cells.from_image(observation["image"]))
        self.actions: list[int] = []
        self.total_reward, self.ended = 0.0, False

    def act(self, action: int) -> None:
        observation, reward, terminated, truncated, _ = self._env.step(action)
        self.map.update(action, cells.from_image(observation["image"]))
        self.actions.append(action)
        self.total_reward += float(reward)
        self.ended = terminated or truncated

    def act_all(self, actions: Iterable[int]) -> None:
        """Takes `actions` until the episode ends."""
        for action in actions:
            if not self.ended:
                self.act(action)

    def record(self, player: str, **notes: Any) -> Demonstration:
        """The episode so far. `notes` are further fields of `Demonstration`."""
        return Demonstration(
            task=self._task.id,
            seed=self._seed,
            player=player,
            episode_return=self.total_reward,
            actions=tuple(self.actions),
            **notes,
        )
