"""One of a task's environments, read as cell codes, with each episode's end judged a win or not."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from distill.world import cells
from distill.world.layouts import things_in
from distill.world.legend import Legend
from distill.world.levels import Level, start_level
from nlrl.experiment.errors import UserError


class Step(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    won: bool


class Session:
    """`view` and `mission` are those of the latest observation."""

    view: np.ndarray
    mission: str

    def __init__(
        self, env: gymnasium.Env, legend: Legend, on_the_way: tuple[float, float] = (0, 0)
    ) -> None:
        """`on_the_way` are the least and most that steps which end nothing are known to pay."""
        self.env, self._legend = env, legend
        game: Any = env.unwrapped
        self.on_the_way = self._known_on_the_way = on_the_way
        self.game, self._pay_for_a_win, game._reward = game, game._reward, self._note_a_win
        self._was_paid = self._pays_always = False

    def start(self, level: Level) -> None:
        self._read(start_level(self.env, level))
        self.on_the_way, self._pays_always = self._known_on_the_way, False

    def step(self, action: int) -> Step:
        self._was_paid = False
        observation, paid, terminated, truncated, info = self.env.step(action)
        self._read(observation)
        if not math.isfinite(reward := float(paid)):
            raise UserError(f"The task gave a reward of {reward}.")
        if not terminated:
            self._pays_always |= self._was_paid
            self.on_the_way = min(self.on_the_way[0], reward), max(self.on_the_way[1], reward)
        won = bool(terminated or truncated) and self._is_win(reward, terminated, info)
        return Step(reward, bool(terminated), bool(truncated), won)

    def code_of(self, thing: Any) -> Any:
        """That of an object, or of None for an empty cell."""
        return cells.EMPTY if thing is None else self._legend.to_codes(np.array(thing.encode()))

    def _note_a_win(self) -> float:
        """MiniGrid's tasks call `_reward` when, and only when, they are won."""
        self._was_paid = True
        return self._pay_for_a_win()

    def _is_win(self, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
        """`docs/distill-tasks.md` has these rules in words."""
        if (stated := info.get("is_success", info.get("success"))) is not None:
            return bool(stated)
        under_foot = self.game.grid.get(*self.game.agent_pos)
        if not terminated or getattr(under_foot, "type", None) == "lava":
            return False
        least, most = self.on_the_way
        if self._was_paid and not self._pays_always:
            return reward > 0 or (least < 0 and reward >= least)
        # A shaped reward grows on the way, so a death near the goal also pays the most so far.
        return reward > 2 * most and not is_minigrids(type(self.game).step)

    def _read(self, observation: Any) -> None:
        if not (isinstance(observation, dict) and isinstance(observation.get("mission"), str)):
            raise UserError(
                "Its observations must be MiniGrid's, with an image and a mission text."
            )
        image = np.asarray(observation.get("image"))
        if not cells.is_image(image):
            found = f"{image.dtype} {list(image.shape)}"
            raise UserError(f"Its image must be MiniGrid's view, integers [n, n, 3], not {found}.")
        if (view := self._legend.to_codes(image)) is None:
            self._legend.learn(things_in(self.game))
            if (view := self._legend.to_codes(image)) is None:
                raise UserError("Its image must be MiniGrid's view, of types, colours and states.")
        self.view, self.mission = view, observation["mission"]


def is_minigrids(code: Any) -> bool:
    """Whether a function or a class is from the MiniGrid package."""
    return str(code.__module__).startswith("minigrid.")


def checked_step(session: Session, action: int) -> Step:
    """`session.step`, if the action and the image mean what the map and the student take them to.

    Both keep track of where they are from their actions alone.
    """
    game, mission, middle = session.game, session.mission, len(session.view) // 2
    here, there = (tuple(map(int, point)) for point in (game.agent_pos, game.front_pos))
    advances = action == cells.FORWARD and cells.is_any(session.view[middle, -2], cells.ENTERABLE)
    heading = (game.agent_dir + (action == cells.RIGHT) - (action == cells.LEFT)) % 4
    in_front, step = game.grid.get(*there), session.step(action)
    if step.terminated or step.truncated:
        return step
    has_moved_too = action == cells.FORWARD and game.grid.get(*there) is not in_front
    places = (here, there) if has_moved_too else (there if advances else here,)
    if tuple(map(int, game.agent_pos)) not in places or game.agent_dir != heading:
        name = cells.ACTION_NAMES[action]
        raise UserError(f"Action {action} did not move the agent as MiniGrid's `{name}` would.")
    if session.mission != mission:
        raise UserError("Its mission changed during an episode.")
    return step
