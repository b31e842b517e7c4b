"""Waypoints for episodes that have none. The wandering here is synthetic."""

import functools
import json

import numpy as np
import pytest

import distill
from benchmarks.wandering import wander
from distill.augmentation.waypoints import as_intended
from distill.demos.recording import Recording
from distill.envs.cells import DROP, FORWARD, LEFT, PICK_UP, RIGHT, TOGGLE
from tests.distill.model_server import Say


@functools.cache
def wandered(name, count=4):
    task = distill.Task(name)
    return [demo for seed in range(count) if (demo := wander(task, seed)).solved]


def played(task, actions):
    recording = Recording(task, 0)
    recording.act_all(actions)
    assert recording.total_reward > 0
    return recording.record("synthetic")


def test_bumps_spins_and_undone_deeds_are_left_out(drawn_task):
    task = drawn_task("######## #>.D..G# #o###### ########")
    fidget = [RIGHT, PICK_UP, DROP, FORWARD, LEFT, *[LEFT] * 4, FORWARD, FORWARD, *[TOGGLE] * 3]
    demo = played(task, [*fidget, FORWARD, FORWARD, RIGHT, LEFT, FORWARD, FORWARD])
    inferred = distill.infer_waypoints(demo)
    assert (inferred.actions, inferred.inferred_by) == (demo.actions, "rule")
    assert [(stop.step, stop.point) for stop in inferred.waypoints] == [
        (11, (0, -2)),
        (19, (0, -5)),
    ]
    assert inferred.subgoals[0].text == "toggle the closed red door"
    assert as_intended(inferred, task).actions == (FORWARD, TOGGLE, *[FORWARD] * 4)


def test_the_look_that_found_the_goal_is_kept(drawn_task):
    task = drawn_task("####### #G...># #.....# #######")
    demo = played(task, [RIGHT, FORWARD, RIGHT, RIGHT, FORWARD, LEFT, *[FORWARD] * 4])
    look, _ = distill.infer_waypoints(demo).waypoints
    assert (look.step, look.face) == (3, False)


@pytest.mark.parametrize("name", ["MultiRoom-N6", "LockedRoom", "BlockedUnlockPickup"])
def test_wandering_becomes_a_shorter_win_in_minigrid(minigrid, name):
    task, episodes = distill.Task(name), wandered(name)
    direct = [as_intended(demo, task) for demo in episodes]
    for demo, walk in zip(episodes, direct, strict=True):
        assert minigrid(task, demo.seed, walk.actions)[1][-1] >= np.float32(demo.episode_return)
    assert sum(len(w.actions) for w in direct) < 0.8 * sum(len(s.actions) for s in episodes)


def test_an_episode_whose_waypoints_fail_replay_is_used_as_played(drawn_task):
    def reward_patience(self):
        return float(self.step_count > 3)

    task = drawn_task("##### #>.G# #####", {"_reward": reward_patience})
    demo = played(task, [FORWARD, DROP, DROP, FORWARD])
    inferred = distill.infer_waypoints(demo)
    assert (inferred.waypoints, inferred.inferred_by) == ((), "rule")
    assert as_intended(inferred, task).actions == demo.actions


def test_augmentation_varies_the_direct_walk():
    episodes = wandered("MultiRoom-N6")
    data = distill.augment(episodes, distill.Settings(trajectories=100, mirror=False, palettes=0))
    assert len(data.lengths) == 100
    assert data.lengths.mean() < 0.8 * np.mean([len(demo.actions) for demo in episodes])


@pytest.fixture
def infer(main, server, tmp_path):
    """Has the server infer waypoints, and returns the episodes of the run."""

    def collect(api="openai"):
        distill.save_demonstrations(tmp_path / "mine.jsonl", wandered("MultiRoom-N6")[:2])
        given = ["--demos", tmp_path / "mine.jsonl", "--concurrency 1"]
        assert main("collect", *given, *server.flags(api), "--out", tmp_path / "run") == 0
        return distill.load_demonstrations(tmp_path / "run")

    return collect


def test_a_model_infers_waypoints_once(infer, server, api, tmp_path):
    episodes = infer(api)
    assert infer(api) == episodes
    assert len(server.calls) == 2
    for demo, original in zip(episodes, wandered("MultiRoom-N6"), strict=False):
        assert (demo.player, demo.inferred_by) == ("synthetic", "test-server")
        assert len(as_intended(demo, distill.Task(demo.task)).actions) < len(original.actions)
        assert demo.subgoals
    assert "read by test-server" in (tmp_path / "run" / "episodes" / "001.html").read_text()


def test_a_models_waypoints_are_checked_by_replay(infer, server):
    faulty = iter([[{"step": 9999, "subgoal": "a"}], []])
    server.script = lambda call: call.answer(waypoints=next(faulty, call.answer()["waypoints"]))
    assert infer()[0].usage.calls == 3
    assert "Step 9999 is not a listed moment" in server.calls[2].prompt
    assert "Its replay failed by step" in server.calls[2].prompt


def test_the_rule_does_not_step_in_for_a_model_that_fails(infer, server, capsys):
    server.script = lambda call: Say(json.dumps({"reasoning": "", "waypoints": []}))
    demo = infer()[0]
    assert "Episode 0: no waypoints were inferred" in capsys.readouterr().out
    assert as_intended(demo, distill.Task(demo.task)).actions == demo.actions
