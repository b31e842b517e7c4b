import numpy as np
import pytest

import distill
from distill.envs import cells
from distill.envs.levels import Level, start_level
from distill.envs.missions import encode_mission, find_mentions
from distill.envs.tasks import split_layouts
from nlrl.experiment.errors import UserError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" minigrid-doorkey-16X16-v0", "MiniGrid-DoorKey-16x16-v0"),
        ("lockedroom", "MiniGrid-LockedRoom-v0"),
        ("MultiRoom-N4-S5", "MiniGrid-MultiRoom-N4-S5-v1"),
        ("minigrid:Unlock-v0", "minigrid:MiniGrid-Unlock-v0"),
    ],
)
def test_names_as_people_type_them(typed, meant):
    assert distill.Task(typed).id == meant


@pytest.mark.parametrize(
    ("typed", "message"),
    [("MiniGrid-DorKey-16x16-v0", "nearest.*DoorKey-16x16"), ("nowhere:A-v0", "Cannot import")],
)
def test_an_unknown_task_is_explained(typed, message):
    with pytest.raises(UserError, match=message):
        distill.Task(typed)


def test_no_layout_is_in_two_splits_although_seeds_repeat_layouts():
    task = distill.Task("DoorKey-6x6")
    demonstrated = int(split_layouts(task, 600).test[0])
    splits, env = split_layouts(task, 600, [demonstrated]), task.make_env()

    def layout(seed):
        env.reset(seed=int(seed))
        return env.unwrapped.hash()

    parts = [set(map(layout, seeds)) for seeds in (splits.training, splits.validation, splits.test)]
    assert all(parts)
    assert sum(map(len, parts)) == len(set.union(*parts)) < 600
    assert demonstrated in splits.training


def test_a_task_with_one_layout_holds_nothing_out():
    splits = split_layouts(distill.Task("Empty-5x5"), 16)
    assert not splits.held_out
    assert (len(splits.training), len(splits.validation), len(splits.test)) == (10, 2, 4)


def test_a_mirrored_level_looks_mirrored():
    env = distill.Task("Fetch-8x8-N3").make_env()
    plain, mirrored = (start_level(env, Level(3, flag))["image"] for flag in (False, True))
    assert not np.array_equal(plain, mirrored)
    np.testing.assert_array_equal(plain[::-1], mirrored)


def test_recolouring_changes_the_mission_but_not_the_goal():
    palette = (*cells.COLOURS[1:], cells.COLOURS[0])
    doors, empty = distill.Task("RedBlueDoors-6x6"), distill.Task("Empty-5x5")
    mission = doors.snapshot(Level(0, palette=palette)).mission
    assert mission == "open the green door then the purple door"
    assert empty.snapshot(Level(0, palette=palette))[:2] == empty.snapshot(Level(0))[:2]


def test_mentions_come_in_order():
    mentions = find_mentions("Get the RED key from the grey room, and go to the goal")
    assert [mention[:2] for mention in mentions] == [("red", "key"), ("grey", "room"), ("", "goal")]


def test_any_mission_has_a_code_and_word_order_shows_in_it():
    one, other = encode_mission("wait then jump"), encode_mission("jump then wait")
    assert not np.array_equal(one.sketch, other.sketch)
    assert not any(part.any() for part in encode_mission(""))
