"""Files of format version 1, which every later release must open. Never write them again."""

import shutil

import pytest

import distill
from distill.demos.trajectories import load_trajectories
from tests.distill.runs import result_of
from tests.paths import FIXTURES

RUN = FIXTURES / "distill-run-v1"


def test_a_stored_policy_plays_in_farama():
    policy, env = distill.load_policy(RUN), distill.Task("DoorKey-6x6").make_env()
    (observation, _), state, reward = env.reset(seed=5000), policy.initial_state(), 0
    while not reward and env.unwrapped.step_count < 40:
        action, state = policy.act(observation, state)
        observation, reward, *_ = env.step(action)
    assert reward > 0.9
    assert len(load_trajectories(RUN / "trajectories.npz").lengths) == 276


def test_a_stored_run_resumes_from_its_checkpoint(main, tmp_path):
    out = shutil.copytree(RUN, tmp_path / "run")
    for name in ("policy.npz", "clone.npz", "result.json"):
        (out / name).unlink()
    assert main("run --config", out / "config.yaml", "--out", out) == 0
    for name in ("teacher_return", "cloned_return", "final_return", "steps"):
        assert result_of(out)[name] == pytest.approx(result_of(RUN)[name], abs=0.002)


def test_stored_demonstrations():
    scripted, served, plain, inferred, failed = distill.load_demonstrations(
        FIXTURES / "distill-demos-v1.jsonl"
    )
    assert (scripted.episode_return, len(scripted.actions), len(scripted.waypoints)) == (
        0.625,
        50,
        10,
    )
    assert (served.player, served.usage.calls, served.usage.tokens) == ("test-server", 14, 1540)
    assert (plain.waypoints, inferred.inferred_by) == ((), "rule")
    assert (failed.solved, failed.failure) == (False, "the player gave up")


def test_a_stored_reply(tmp_path):
    shutil.copy(FIXTURES / "distill-reply-v1.json", tmp_path)
    assert distill.ReplyStore(tmp_path, None, distill.Settings()).spent.tokens == 862 + 47
