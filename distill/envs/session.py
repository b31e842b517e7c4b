"""One of a task's environments, read as cell codes, and checked to mean what MiniGrid's mean."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from distill.envs import cells
from distill.envs.legend import Legend
from distill.envs.levels import Level, start_level, things_in
from distill.envs.rules import Outcome
from nlrl.experiment.errors import UserError

_EPISODES, _STEPS = 4, 100
_ACTION_WEIGHTS = np.array([2, 2, 5, 1, 1, 1, 0.2])  # Mostly forward, and seldom `done`.


class Session:
    """`view` and `mission` are those of the latest observation."""

    view: np.ndarray
    mission: str

    def __init__(
        self, env: gymnasium.Env, legend: Legend, on_the_way: tuple[float, float] = (0, 0)
    ) -> None:
        """`on_the_way` are the least and most that steps which end nothing are known to pay."""
        self.env, self._legend = env, legend
        unwrapped: Any = env.unwrapped
        self.on_the_way = self._known_on_the_way = on_the_way
        self.unwrapped, self._pay_for_a_win, unwrapped._reward = (
            unwrapped,
            unwrapped._reward,
            self._note_a_win,
        )
        self._was_paid = self._pays_always = False

    def start(self, level: Level) -> None:
        self._read(start_level(self.env, level))
        self.on_the_way, self._pays_always = self._known_on_the_way, False

    def step(self, action: int) -> Outcome:
        self._was_paid = False
        observation, paid, terminated, truncated, info = self.env.step(action)
        self._read(observation)
        if not math.isfinite(reward := float(paid)):
            raise UserError(f"The task gave a reward of {reward}.")
        if not terminated:
            self._pays_always |= self._was_paid
            self.on_the_way = min(self.on_the_way[0], reward), max(self.on_the_way[1], reward)
        won = bool(terminated or truncated) and self._is_win(reward, terminated, info)
        return Outcome(reward, bool(terminated), bool(truncated), won)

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
        under_foot = self.unwrapped.grid.get(*self.unwrapped.agent_pos)
        if not terminated or getattr(under_foot, "type", None) == "lava":
            return False
        least, most = self.on_the_way
        if self._was_paid and not self._pays_always:
            return reward > 0 or (least < 0 and reward >= least)
        # A shaped reward grows on the way, so a death near the goal also pays the most so far.
        return reward > 2 * most and not is_minigrids(type(self.unwrapped).step)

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
            self._legend.learn(things_in(self.unwrapped))
            if (view := self._legend.to_codes(image)) is None:
                raise UserError("Its image must be MiniGrid's view, of types, colours and states.")
        self.view, self.mission = view, observation["mission"]


def is_minigrids(code: Any) -> bool:
    """Whether a function or a class is from the MiniGrid package."""
    return str(code.__module__).startswith("minigrid.")


def checked_step(session: Session, action: int) -> Outcome:
    """`session.step`, if the action and the image mean what the map and the student take them to.

    Both keep track of where they are from their actions alone.
    """
    unwrapped, mission, middle = session.unwrapped, session.mission, len(session.view) // 2
    here, there = (tuple(map(int, point)) for point in (unwrapped.agent_pos, unwrapped.front_pos))
    advances = action == cells.FORWARD and cells.is_any(session.view[middle, -2], cells.ENTERABLE)
    heading = (unwrapped.agent_dir + (action == cells.RIGHT) - (action == cells.LEFT)) % 4
    in_front, step = unwrapped.grid.get(*there), session.step(action)
    if step.terminated or step.truncated:
        return step
    has_moved_too = action == cells.FORWARD and unwrapped.grid.get(*there) is not in_front
    places = (here, there) if has_moved_too else (there if advances else here,)
    if tuple(map(int, unwrapped.agent_pos)) not in places or unwrapped.agent_dir != heading:
        name = cells.ACTION_NAMES[action]
        raise UserError(f"Action {action} did not move the agent as MiniGrid's `{name}` would.")
    if session.mission != mission:
        raise UserError("Its mission changed during an episode.")
    return step


def count_actions(env: gymnasium.Env) -> int:
    """How many of MiniGrid's it has. Any other action space is refused."""
    space = env.action_space
    is_discrete = isinstance(space, gymnasium.spaces.Discrete) and space.start == 0
    if not (is_discrete and cells.FORWARD < getattr(space, "n", 0) <= cells.NUM_ACTIONS):
        raise UserError(f"Its actions must be the first three to seven of MiniGrid's, not {space}.")
    return int(getattr(space, "n", 0))


def probe(new_session: Callable[[], Session]) -> tuple[float, float]:
    """Raises, or returns the least and the most that a step which ended nothing paid."""
    session, paid = new_session(), [0.0]
    for seed in range(_EPISODES):
        played = _play(session, seed)
        paid += session.on_the_way
        # A second time in the same environment, and then in one that has played nothing.
        if seed == 1 and not played == _play(session, seed) == _play(new_session(), seed):
            raise UserError(
                "The same seed and actions gave it different episodes. It must draw from its own "
                "`np_random`, and keep nothing, such as a count of visits, from one to the next."
            )
    return min(paid), max(paid)


def _play(session: Session, seed: int) -> list:
    session.start(Level(seed))
    weights = _ACTION_WEIGHTS[: count_actions(session.env)]
    actions = np.random.default_rng(seed).choice(len(weights), _STEPS, p=weights / weights.sum())
    record: list = [session.mission]
    for action in actions.tolist():
        _check_view(session)
        record += [session.view.tobytes(), step := checked_step(session, action)]
        if step.terminated or step.truncated:
            break
    return record


def _check_view(session: Session) -> None:
    """It may hide more or less than MiniGrid's does, but each cell that it shows must be true."""
    unwrapped, size = session.unwrapped, len(session.view)
    ahead, right = np.array(unwrapped.dir_vec), np.array(unwrapped.right_vec)
    for column, row in np.argwhere(session.view != cells.UNSEEN):
        x, y = unwrapped.agent_pos + ahead * (size - 1 - row) + right * (column - size // 2)
        if not (0 <= x < unwrapped.grid.width and 0 <= y < unwrapped.grid.height):
            is_true = cells.kind_of(session.view[column, row]) == cells.WALL
        else:
            thing = (
                unwrapped.carrying
                if (column, row) == (size // 2, size - 1)
                else unwrapped.grid.get(x, y)
            )
            is_true = session.code_of(thing) == session.view[column, row]
        if not is_true:
            raise UserError("Its image must be the agent's own view of the grid, as MiniGrid's is.")
