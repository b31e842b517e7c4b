"""Plays a task at random before any work, to see that it means what MiniGrid's tasks mean."""

from collections.abc import Callable

import gymnasium
import numpy as np

from distill.world import cells
from distill.world.levels import Level
from distill.world.session import Session, checked_step
from nlrl.experiment.errors import UserError

_EPISODES, _STEPS = 4, 100
_ACTION_WEIGHTS = np.array([2, 2, 5, 1, 1, 1, 0.2])  # Mostly forward, and seldom `done`.


def count_actions(env: gymnasium.Env) -> int:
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
    game, size = session.game, len(session.view)
    ahead, right = np.array(game.dir_vec), np.array(game.right_vec)
    for column, row in np.argwhere(session.view != cells.UNSEEN):
        x, y = game.agent_pos + ahead * (size - 1 - row) + right * (column - size // 2)
        if not (0 <= x < game.grid.width and 0 <= y < game.grid.height):
            is_true = cells.kind_of(session.view[column, row]) == cells.WALL
        else:
            thing = game.carrying if (column, row) == (size // 2, size - 1) else game.grid.get(x, y)
            is_true = session.code_of(thing) == session.view[column, row]
        if not is_true:
            raise UserError("Its image must be the agent's own view of the grid, as MiniGrid's is.")
