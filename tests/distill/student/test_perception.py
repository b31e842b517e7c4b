import jax
import numpy as np
import pytest

import distill
from distill.student import perception
from distill.student.trail import visits_at
from distill.world import cells
from distill.world.interface import Observation
from distill.world.legend import Legend
from distill.world.missions import encode_mission

perceive, after_action = jax.jit(perception.perceive), jax.jit(perception.after_action)


def live_through(task, seed, actions):
    """Farama's game, the bearings and the percept, before each action and after the last."""
    env, bearings = task.make_env(), perception.first_bearings()
    seen, _ = env.reset(seed=seed)
    for action in [*actions, cells.DONE]:
        view = Legend().to_codes(seen["image"])
        bearings, percept = perceive(bearings, Observation(view, encode_mission(seen["mission"])))
        yield env.unwrapped, bearings, percept
        bearings = after_action(bearings, view, np.int32(action))
        seen, *_ = env.step(action)


@pytest.mark.parametrize("seed", range(4))
def test_landmarks_stay_on_the_true_objects_out_of_sight(taught, seed):
    task, unseen = distill.Task("LockedRoom"), 0
    for game, bearings, _ in live_through(task, seed, taught("LockedRoom", 4)[seed].actions):
        for code, ahead, right in zip(*jax.device_get(bearings.landmarks), strict=True):
            if code != cells.UNSEEN:
                point = game.agent_pos + ahead * game.dir_vec + right * game.right_vec
                assert Legend().to_codes(np.array(game.grid.get(*point).encode())) == code
                unseen += not game.in_view(*point)
    assert unseen > 10


def test_futile_actions_are_those_that_change_nothing():
    actions = np.random.default_rng(0).integers(6, size=300).tolist()
    lived = live_through(distill.Task("DoorKey-5x5"), 1, actions)
    states, percepts = zip(*((game.hash(), percept) for game, _, percept in lived), strict=True)
    predicted = [bool(percept.is_futile[a]) for percept, a in zip(percepts, actions, strict=False)]
    assert predicted == [states[step] == states[step + 1] for step in range(300)]


def test_the_trail_counts_the_actions_taken_on_each_cell(drawn_task):
    *_, (_, bearings, _) = live_through(drawn_task("##### #>..# #####"), 0, [2, 2, 2, 0, 0])
    assert visits_at(bearings.trail, np.arange(4), 0).tolist() == [3, 1, 1, 0]
