"""Both simulators against Farama's own environment."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distill
from distill.world.choice import make_world
from distill.world.hosted import HostedWorld
from distill.world.jitted import JittedWorld
from distill.world.levels import Level
from distill.world.tasks import registered_tasks
from nlrl.experiment.errors import UserError

JITTED_FAMILIES = [
    "BlockedUnlockPickup",
    "DistShift1",
    "DoorKey-8x8",
    "Empty-Random-6x6",
    "Fetch-6x6-N2",
    "FourRooms",
    "KeyCorridorS3R3",
    "LavaCrossingS9N2",
    "LavaGapS7",
    "LockedRoom",
    "MazeLavaS9",
    "MazeS9",
    "MultiRoom-N2-S4",
    "ObstructedMaze-1Dlhb",
    "ObstructedMaze-2Dlhb-v1",
    "Playground",
    "RedBlueDoors-6x6",
    "SimpleCrossingS9N2",
    "Unlock",
    "UnlockPickup",
    "BabyAI-PickupLoc",
    "BabyAI-OpenRedDoor",
    "BabyAI-KeyInBox",
]
LENGTH = 127
ROOM = "##### #>.G# #####"


def random_actions(rng):
    return rng.choice(7, LENGTH, p=[0.14, 0.14, 0.35, 0.12, 0.08, 0.15, 0.02]).tolist()


def assert_equals_farama(farama, task, seed, actions):
    episode = distill.replay(task.id, seed, actions)
    ours = episode.images, episode.rewards, episode.terminated, episode.truncated
    for mine, theirs in zip(ours, farama(task, seed, actions), strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)
    return episode


@pytest.mark.parametrize("name", JITTED_FAMILIES)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**31), left_out=st.integers(0, 12))
def test_the_jitted_world_equals_farama(farama, name, seed, left_out):
    """Random play alone would seldom unlock or win anything, so the teacher leads the way."""
    task = distill.Task(name)
    assert isinstance(make_world(task, [Level(seed)]), JittedWorld)
    lead = distill.play_episode(task, seed, distill.ScriptedTeacher()).actions
    actions = [*lead[: len(lead) - left_out], *random_actions(np.random.default_rng(seed))]
    assert_equals_farama(farama, task, seed, actions[:LENGTH])


@pytest.mark.parametrize("name", registered_tasks())
def test_every_registered_task_runs(farama, name):
    try:
        task = distill.Task(name)
    except UserError as error:
        with pytest.raises(gymnasium.error.DependencyNotInstalled):
            gymnasium.make(name).reset()
        pytest.skip(str(error))
    actions = random_actions(np.random.default_rng(1))
    if isinstance(make_world(task, [Level(1)]), HostedWorld):
        # Some of these fail in Farama itself when they are played on after their end.
        env = task.make_env()
        env.reset(seed=1)
        last = next((t for t, action in enumerate(actions) if any(env.step(action)[2:4])), LENGTH)
        actions = actions[: last + 1]
    assert_equals_farama(farama, task, 1, actions)


def test_a_users_task_on_the_base_rules_is_jitted(farama, drawn_task):
    task = drawn_task("####### #>kL.G# #######", max_steps=10)
    assert isinstance(make_world(task, [Level(0)]), JittedWorld)
    episode = assert_equals_farama(farama, task, 0, [3, 2, 5, 2, 2, 2])
    assert episode.rewards[-1] == pytest.approx(1 - 0.9 * 6 / 10)


def test_an_episode_can_end_both_ways_at_once(drawn_task):
    episode = distill.replay(drawn_task(ROOM, max_steps=2).id, 0, [2, 2])
    assert episode.terminated.tolist() == episode.truncated.tolist() == [False, True]


@pytest.mark.parametrize(
    "change", [{"methods": {"_reward": lambda self: 7.0}}, {"agent_view_size": 5}]
)
def test_a_users_task_with_other_rules_goes_through_gymnasium(farama, drawn_task, change):
    task = drawn_task(ROOM, **change)
    assert isinstance(make_world(task, [Level(0)]), HostedWorld)
    assert_equals_farama(farama, task, 0, [0, 1, 2, 2])


@pytest.mark.parametrize(("seed", "actions"), [(0, [7]), (0, [[1]]), (0, [1.5]), (-1, [1])])
def test_replay_refuses_bad_input(seed, actions):
    with pytest.raises(UserError, match="whole number"):
        distill.replay("Empty-5x5", seed, actions)


def test_replaying_no_actions_gives_the_first_image():
    episode = distill.replay("Empty-5x5", 0, [])
    assert (episode.images.shape, episode.rewards.shape) == ((1, 7, 7, 3), (0,))
