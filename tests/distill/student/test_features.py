import jax
import numpy as np
import pytest

import distill
from distill.envs import cells
from distill.envs.interface import Observation
from distill.envs.legend import Legend
from distill.envs.missions import encode_mission
from distill.student.features import extract_features, initial_features, visits_at


def live_through(task, seed, actions):
    """MiniGrid's environment, the state and the features, before each action and after the last."""
    env, state = task.make_env(), initial_features()
    seen, _ = env.reset(seed=seed)
    for before, action in zip([-1, *actions], [*actions, cells.DONE], strict=True):
        observation = Observation(Legend().to_codes(seen["image"]), encode_mission(seen["mission"]))
        state, features = extract_features(state, observation, np.int32(before))
        yield env.unwrapped, state, features
        seen, *_ = env.step(action)


@pytest.mark.parametrize("seed", range(4))
def test_landmarks_stay_on_the_true_objects_out_of_sight(taught, seed):
    task, unseen = distill.Task("LockedRoom"), 0
    for env, state, _ in live_through(task, seed, taught("LockedRoom", 4)[seed].actions):
        for code, ahead, right in zip(*jax.device_get(state.landmarks), strict=True):
            if code != cells.UNSEEN:
                point = env.agent_pos + ahead * env.dir_vec + right * env.right_vec
                assert Legend().to_codes(np.array(env.grid.get(*point).encode())) == code
                unseen += not env.in_view(*point)
    assert unseen > 10


def test_masked_actions_are_those_that_change_nothing():
    actions = np.random.default_rng(0).integers(6, size=300).tolist()
    lived = live_through(distill.Task("DoorKey-5x5"), 1, actions)
    states, each_step = zip(*((env.hash(), features) for env, _, features in lived), strict=True)
    predicted = [
        not features.action_mask[a] for features, a in zip(each_step, actions, strict=False)
    ]
    assert predicted == [states[step] == states[step + 1] for step in range(300)]


def test_the_trail_counts_the_actions_taken_on_each_cell(drawn_task):
    *_, (_, state, features) = live_through(drawn_task("##### #>..# #####"), 0, [2, 2, 2, 0, 0])
    assert features.visits == 3
    assert visits_at(state.trail, np.arange(1, 4), 0).tolist() == [1, 1, 0]
