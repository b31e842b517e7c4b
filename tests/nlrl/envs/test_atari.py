import builtins
import dataclasses

import numpy as np
import pytest

import nlrl
from nlrl.envs.games import make_pools, match_game
from nlrl.envs.pool import Layout, TimeStep
from nlrl.networks.layers import along_unroll

DEFAULTS = nlrl.Settings()
FIRE = 1


def play(pool, actions):
    """Time steps with fields `[N, T, ...]`, for actions `[T, N]`."""
    steps = []
    for each in actions:
        steps.append(pool.receive())
        pool.send(each)
    return TimeStep(*(np.stack(field, axis=1) for field in zip(*steps, strict=True)))


def test_frames_stacked_on_the_device_equal_envpools_own_stacks():
    import envpool

    actions = np.random.default_rng(0).integers(4, size=(400, 1), dtype=np.int32)
    ours = play(make_pools("Breakout", DEFAULTS, Layout(1, 1, 1), seed=7)[0], actions)
    theirs = envpool.make_gymnasium("Breakout-v5", seed=7, stack_num=8)
    stacks = [theirs.reset()[0], *(theirs.step(each)[0] for each in actions[:-1])]
    assert ours.first.sum() > 1
    found = along_unroll(ours.observation, 8, first=ours.first)
    np.testing.assert_array_equal(found, np.stack(stacks[7:], axis=1))


@pytest.mark.parametrize(("cuts", "returns"), [(True, 5), (False, 1)])
def test_each_of_breakouts_five_lives_may_end_a_return_and_the_last_ends_the_episode(cuts, returns):
    (pool,) = make_pools("Breakout", nlrl.Settings(cut_at_lost_life=cuts), Layout(1, 1, 1), 0)
    seen = play(pool, np.full((500, 1), FIRE))
    end = np.flatnonzero(seen.last[0])[0]
    assert (seen.terminal[0, : end + 2].sum(), seen.terminal[0, end]) == (returns, True)
    assert list(np.flatnonzero(seen.first[0])[:2]) == [0, end + 1]


def test_the_time_limit_ends_an_episode_but_not_its_return():
    rules = dataclasses.replace(DEFAULTS, max_game_steps=4)
    seen = play(make_pools("Pong", rules, Layout(1, 1, 1), 0)[0], np.zeros((10, 1), int))
    assert list(np.flatnonzero(seen.last[0])) == [4, 9]
    assert list(np.flatnonzero(seen.first[0])) == [0, 5]
    assert not seen.terminal.any()


def test_rewards_are_not_clipped():
    pool = make_pools("SpaceInvaders", DEFAULTS, Layout(1, 1, 1), 0)[0]
    assert play(pool, np.full((200, 1), FIRE)).reward.max() >= 5


def test_games_differ_from_each_other_and_ignore_the_split_into_pools():
    frames = [
        np.concatenate(
            [p.receive().observation for p in make_pools("Seaquest", DEFAULTS, layout, 3)]
        )
        for layout in (Layout(4, 1, 2), Layout(4, 2, 1))
    ]
    np.testing.assert_array_equal(*frames)
    assert not np.array_equal(frames[0][:2], frames[0][2:])


def test_action_sets():
    assert nlrl.count_actions("Breakout") == 4
    assert nlrl.count_actions("Breakout", full_action_space=True) == 18
    (pool,) = make_pools("Breakout", DEFAULTS, Layout(1, 1, 1), 0)
    pool.receive()
    with pytest.raises(ValueError, match="from 0 to 3"):
        pool.send(np.array([4]))


@pytest.mark.parametrize("name", ["SpaceInvaders", "space_invaders", " ALE/spaceinvaders-V5"])
def test_usual_spellings(name):
    assert match_game(name) == "SpaceInvaders"


@pytest.mark.parametrize(("name", "nearest"), [("Brekout", "Breakout"), ("recal", "Recall")])
def test_an_unknown_game_gets_the_nearest_names(name, nearest):
    with pytest.raises(nlrl.UserError, match=f"nearest names are {nearest},"):
        match_game(name)


def test_a_missing_system_library_gets_the_command_that_installs_it(monkeypatch):
    real_import = builtins.__import__

    def without_egl(name, *arguments):
        if name == "envpool":
            raise ImportError("libEGL.so.1: cannot open shared object file")
        return real_import(name, *arguments)

    monkeypatch.setattr(builtins, "__import__", without_egl)
    with pytest.raises(nlrl.UserError, match="apt-get install -y libegl1 libopengl0"):
        match_game("Breakout")
    assert match_game("Recall") == "Recall"
