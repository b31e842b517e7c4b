"""A user's own task is played right, or refused in words."""

import jax
import numpy as np
import pytest

import distill
from distill.demos.recording import Recording
from distill.envs import cells
from distill.envs.gymnasium_env import GymnasiumEnv
from distill.envs.levels import Level, start_level
from distill.envs.vector import make_vector_env
from distill.student.rewards import choose_reward_scale, discounted_returns
from distill.teacher.llm.description import MapText
from nlrl.experiment.errors import UserError
from tests.distill import own_tasks
from tests.distill.runs import SMALL, result_of

PLAYED = {"ViewSizeWrapper", "DirectionObsWrapper", "NoDeath"}
REFUSED = {
    "ReseedWrapper": "same seed and actions",
    "ActionBonus": "same seed and actions",
    "PositionBonus": "same seed and actions",
    "ImgObsWrapper": "an image and a mission",
    "FlatObsWrapper": "an image and a mission",
    "DictObservationSpaceWrapper": "a mission text",
    "OneHotPartialObsWrapper": r"\[n, n, 3\], not uint8 \[7, 7, \d\d\]",
    "RGBImgObsWrapper": "must be MiniGrid's view",
    "RGBImgPartialObsWrapper": "must be MiniGrid's view",
    "FullyObsWrapper": "must be MiniGrid's view",
    "SymbolicObsWrapper": "must be MiniGrid's view",
    "StochasticActionWrapper": "did not move the agent",
    "MoveActionWrapper": "first three to seven",
    "SandAndIce": "yellow (sand|ice) .* would look the same",
    "Orange": "orange ball, and only MiniGrid's six colours",
    "FalseWalls": "did not move the agent as MiniGrid's `forward` would",
    "Unseeded": "its own `np_random`",
}


def teach(name, count=10):
    task = distill.Task(name)
    return task, [distill.play_episode(task, n, distill.ScriptedTeacher()) for n in range(count)]


def test_every_wrapper_of_minigrid_is_tried():
    kinds = vars(own_tasks.wrappers).values()
    names = {k.__name__ for k in kinds if isinstance(k, type) and "minigrid.wrappers" in str(k)}
    assert names <= PLAYED | REFUSED.keys()


@pytest.mark.filterwarnings("ignore:.*A seed has been passed")
@pytest.mark.parametrize(("name", "message"), REFUSED.items())
def test_what_cannot_be_followed_is_refused_before_any_work(name, message):
    with pytest.raises(UserError, match=f"Own-{name}-v0 cannot be played. .*{message}"):
        distill.Task(f"Own-{name}")


@pytest.mark.parametrize("name", sorted(PLAYED))
def test_a_wrapper_also_shapes_mirrored_levels(name):
    task, episodes = teach(f"Own-{name}", 2)
    data = distill.augment(episodes, distill.Settings(trajectories=8, vary_paths=False))
    assert data.views.shape[1:] == (task.view_size,) * 2
    assert len(data.lengths) == 8
    plain, mirrored = (start_level(task.make_env(), Level(0, flag)) for flag in (False, True))
    np.testing.assert_array_equal(plain["image"][::-1], mirrored["image"])


@pytest.mark.parametrize(
    ("name", "actions", "reward", "is_won"),
    [
        ("Own-Ending", [2, 2], 9.9, True),
        ("Own-Ending", [1, 2, 2], -0.3, False),
        (
            "Own-Shaped",
            [2] * 13 + [1] + [2] * 12,
            sum(0.01 / d for d in (14, *range(2, 27))),
            False,
        ),
        ("Own-Stated", [2, 2, 1, 2, 2], 0.955, False),
        ("Own-Stated", [3, 2, 2, 1, 2, 2], 0.946, True),
    ],
)
def test_a_task_with_an_ending_of_its_own(name, actions, reward, is_won):
    episode = distill.replay(name, 0, actions)
    assert (episode.rewards.sum(), episode.is_won) == (pytest.approx(reward), is_won)


@pytest.mark.parametrize(("own", "plain"), [("Gap", "LavaGapS5"), ("Fetch", "Fetch-5x5-N2")])
def test_under_a_bonus_a_win_is_what_minigrid_calls_one(own, plain):
    tasks, generator, ends = (
        (distill.Task(f"Own-{own}"), distill.Task(plain)),
        np.random.default_rng(0),
        [],
    )
    for seed in range(60):
        recordings, actions = (
            [Recording(task, seed) for task in tasks],
            generator.choice([0, 1, 2, 2, 3], 99),
        )
        for recording in recordings:
            recording.act_all(actions.tolist())
        ends.append(
            (recordings[0].won, recordings[1].total_reward > 0, recordings[0].total_reward > 0)
        )
    won, truly, paid = np.transpose(ends)
    np.testing.assert_array_equal(won, truly)
    assert 0 < won.sum() < paid.sum()


def test_wins_under_a_step_cost_are_kept_and_learned_from_with_their_own_rewards(tmp_path):
    task, episodes = teach("Own-Costly", 4)
    assert all(demo.solved and demo.episode_return == -len(demo.actions) for demo in episodes)
    distill.save_demonstrations(tmp_path, episodes)
    assert distill.load_demonstrations(tmp_path) == episodes
    data = distill.augment(episodes, distill.Settings(trajectories=40))
    assert (set(data.sources), task.has_own_rewards) == ({0, 1, 2, 3}, True)
    returns = discounted_returns(data, 1, scale := choose_reward_scale(data, 1))
    assert returns[0] == -scale * data.lengths[0]
    assert 0.25 < -returns.min() <= 0.5


def test_a_bonus_does_not_teach_the_student_to_die(main, tmp_path):
    assert main("run", SMALL, "--task Own-Gap --out", tmp_path) == 0
    policy, env, wins = distill.load_policy(tmp_path), distill.Task("LavaGapS5").make_env(), []
    seeds = range(200 - result_of(tmp_path)["test_episodes"], 200)
    for seed in seeds:
        (observation, _), state, ends = env.reset(seed=seed), policy.initial_state(seed), ()
        while not any(ends):
            action, state = policy.act(observation, state)
            observation, reward, *ends, _ = env.step(action)
        wins.append(reward > 0)
    assert result_of(tmp_path)["final_success"] == np.mean(wins) > 0.9


def test_own_objects_keep_their_images_and_names(minigrid):
    task, episodes = teach("Own-Sandy")
    assert all(demo.solved for demo in episodes)
    for demo in episodes[:3]:
        images = distill.replay(task.id, demo.seed, demo.actions).images
        np.testing.assert_array_equal(images, minigrid(task, demo.seed, demo.actions)[0])
    recording = Recording(task, 0)
    recording.act_all([cells.LEFT] * 3)
    lines = MapText(recording.map, distill.Settings()).groups
    assert {"yellow sand that can be walked on", "grey rock that blocks the way and the view"} < {
        *lines
    }
    assert not any("door" in name for name in lines)


@pytest.mark.parametrize("name", ["Sandy", "ThreeActions"])
def test_a_saved_policy_plays_in_the_users_own_environment(main, tmp_path, name):
    assert (
        main("run", SMALL, f"--task Own-{name} --clone-updates 0 --steps 256 --out", tmp_path) == 0
    )
    policy, env, taken = (
        distill.load_policy(tmp_path),
        distill.Task(f"Own-{name}").make_env(),
        set(),
    )
    (observation, _), state = env.reset(seed=0), policy.initial_state()
    for _ in range(60):
        action, state = policy.act(observation, state)
        observation, taken = env.step(action)[0], taken | {action}
    assert max(taken) == env.action_space.n - 1


@pytest.mark.parametrize("seed", [2, 3, 7])
def test_the_teacher_opens_a_box_that_is_in_its_way(seed):
    assert distill.play_episode(
        distill.Task("BabyAI-KeyInBox"), seed, distill.ScriptedTeacher()
    ).solved


@pytest.mark.parametrize("missing", [-1, 2])
def test_a_level_that_does_not_exist_is_never_played(missing):
    task, levels, asked = distill.Task("Empty-5x5"), [Level(0), Level(1)], np.int32([1, missing])
    for env in make_vector_env(task, levels), GymnasiumEnv(task, levels):
        with pytest.raises(UserError, match=f"no level {missing}: they run from 0 to 1"):
            env.reset(asked)
    play = jax.jit(lambda env, asked: env.step(env.reset(asked), np.int32([2, 2]))[1])
    outcome = play(make_vector_env(task, levels), asked)
    assert np.isnan(outcome.reward).tolist() == outcome.truncated.tolist() == [False, True]
