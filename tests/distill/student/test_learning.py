import dataclasses
import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import distill
from distill.demos.trajectories import Trajectories
from distill.student import ppo
from distill.student.acting import Choice, init_params
from distill.student.evaluation import evaluate, evaluate_each
from distill.student.network import Prediction, predict, remember
from distill.student.policy import Policy
from distill.student.rewards import discounted_returns
from distill.student.rollout import Rollout, roll_out, start_actors
from distill.student.streams import stream_unrolls
from distill.student.together import for_each
from distill.student.tuning import keep_best, start_tuning, tune_round
from distill.world.choice import make_world
from distill.world.hosted import HostedWorld
from distill.world.levels import Level
from nlrl.experiment.errors import UserError
from tests.distill.conftest import DrawnEnv

SMALL = distill.Settings(width=32, envs=16, unroll=16, minibatches=2, learning_rate=3e-3)
KEY = jax.random.key(0)
LEVELS = [Level(seed) for seed in range(40)]
ALL = np.arange(40, dtype=np.int32)

quickly_compiled = functools.partial(
    jax.jit, compiler_options={"xla_backend_optimization_level": 0}
)


@pytest.fixture(scope="module")
def params():
    return init_params(KEY, SMALL.width, 7)


@quickly_compiled
def experience(params, world):
    actors = start_actors(params, world, ALL, 8, KEY)
    return roll_out(params, world, ALL, actors, 32, KEY)[1:]


def trajectories(lengths, sources, rewards):
    steps = sum(lengths)
    views, actions = np.zeros((steps, 7, 7), np.uint8), np.arange(steps)
    ids = np.zeros(len(lengths), int)
    return Trajectories(
        views, actions, np.float32(rewards), np.array(lengths), np.array(sources), ids, [""]
    )


def test_discounted_returns_stop_at_each_trajectory():
    data = trajectories([3, 2], [0, 1], [0, 2, 0.3, 0, 0.8])
    np.testing.assert_allclose(discounted_returns(data, 0.5), [1.25, 2.5, 1, 0.5, 1])


def test_streams_hold_whole_trajectories_and_weigh_episodes_evenly():
    data = trajectories([3] * 5, [0, 1, 1, 1, 1], [0] * 15)
    unrolls = stream_unrolls(data, length=100, size=4, discount=1, seed=0)
    actions, is_first = np.concatenate(
        [(u.actions, u.is_first) for u in (next(unrolls) for _ in range(9))], axis=1
    )
    np.testing.assert_array_equal(is_first, actions % 3 == 0)
    assert (np.diff(actions, axis=0)[is_first[1:] == 0] == 1).all()
    assert np.mean(actions < 3) == pytest.approx(0.5, abs=0.05)


def test_the_memory_blends_what_it_keeps_with_what_is_new_and_starts_each_episode_empty():
    keep, new = np.float32([[0.5, 0.25, 0.5, 1], [2, 4, 6, 100]])[..., None, None]
    is_first = np.array([False, False, True, False])[:, None]
    last, states = remember(np.float32([[10]]), keep, new, is_first)
    assert (last.item(), states.ravel().tolist()) == (3, [6, 4.5, 3, 3])


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    # Two steps, the extra step that sees the last observation, and a step of the next episode.
    values = np.tile(np.float32([1, 2, 4, 8])[:, None], 3)
    at_step_one = np.arange(4)[:, None] == 1
    rollout = Rollout(
        choice=Choice(None, None, Prediction(None, values)),
        reward=at_step_one * np.float32([0.7, 1, 0.1]),
        terminated=at_step_one & [True, False, True],
        truncated=at_step_one & [False, True, True],
        won=at_step_one & [True, False, True],
        earned=None,
        is_real=np.arange(4)[:, None] != [2, 2, 2],
    )
    advantages = ppo.estimate_advantages(rollout, np.float32([6, 6, 6]), 0.5, 0.5)
    ended, cut_short = [-0.25, -1, 0, -5], [0.25, 1, 0, -5]
    np.testing.assert_allclose(advantages.T, [ended, cut_short, ended])


@pytest.mark.parametrize(("scale", "expected"), [(None, [0.001, 1]), (0.5, [0.0005, -1])])
def test_only_a_win_on_minigrids_rewards_counts_as_one(scale, expected):
    ends, zeros = np.ones((1, 2), bool), np.zeros((1, 2), np.float32)
    choice, rewards = Choice(None, None, Prediction(None, zeros)), np.float32([[0.001, -2]])
    rollout = Rollout(choice, rewards, ends, ~ends, np.array([[False, True]]), ends, None)
    np.testing.assert_allclose(
        ppo.estimate_advantages(rollout, zeros[0], 1.0, 1.0, scale), [expected]
    )


def test_the_training_return_is_that_of_whole_episodes(params, drawn_task):
    def step(self, action):
        observation, _, *ends = DrawnEnv.step(self, action)
        return observation, 1.0, *ends

    world = make_world(drawn_task("##### #>..# #####", {"step": step}, max_steps=20), LEVELS)
    state, returns = start_tuning(params), []
    for until in 1, 2:  # Rounds of 16 steps.
        state, metrics = tune_round(state, KEY, until, 2, world, ALL, SMALL, 0.01)
        returns.append(metrics["training_return"])
    np.testing.assert_equal(np.float32(returns), [np.nan, 20])


def test_a_rollout_sees_the_last_observation_and_then_starts_again(params, drawn_task):
    world = make_world(drawn_task("##### #>..# #...# #...# #####", max_steps=3), LEVELS)
    rollout, _ = experience(params, world)
    assert rollout.choice.percept.steps[:, 0].tolist() == [0, 1, 2, 3] * 8
    assert rollout.truncated[:, 0].tolist() == [False, False, True, False] * 8
    assert rollout.is_real[:, 0].tolist() == [True, True, True, False] * 8


@quickly_compiled
def kl_of_an_update(params, rollout, value, max_kl):
    many_steps = {"max_kl": max_kl, "epochs": 30, "minibatches": 1, "clip": 10}
    settings = SimpleNamespace(**dataclasses.asdict(SMALL) | many_steps)
    hidden = jnp.zeros((8, SMALL.width // 2))
    batch = ppo.make_batch(rollout, value, hidden, settings)
    learner, _ = ppo.ppo_update(start_tuning(params).learner, batch, 5e-3, KEY, settings)
    _, new = predict(learner.params, hidden, rollout.choice.percept)
    before, after = (jax.nn.softmax(each.logits) for each in (rollout.choice.prediction, new))
    return jnp.sum(before * jnp.log(before / after), axis=-1).mean()


@pytest.mark.parametrize(("max_kl", "least", "most"), [(0.01, 1e-4, 0.015), (100.0, 0.1, 100)])
def test_an_update_stops_at_the_kl_limit(params, max_kl, least, most):
    rollout, value = experience(params, make_world(distill.Task("Empty-Random-5x5"), LEVELS))
    assert least < kl_of_an_update(params, rollout, value, max_kl) < most


def test_ppo_alone_finds_the_shortest_way(params):
    world = make_world(distill.Task("Empty-5x5"), LEVELS)
    members = [(start_tuning(params), KEY, 60)]
    ((state, _),) = for_each(tune_round, members, 60, world, ALL, settings=SMALL)
    assert evaluate(params, world, ALL, 0.25).mean() < 0.8
    assert np.median(evaluate(state.learner.params, world, ALL, 0.25)) == pytest.approx(0.955)


def test_the_best_policy_outlives_a_collapse():
    state = keep_best(start_tuning({"w": np.float32(1)}), 0.6)
    collapsed = state._replace(learner=state.learner._replace(params={"w": np.float32(2)}))
    assert keep_best(collapsed, 0.0).best_params == {"w": 1}
    assert keep_best(collapsed, 0.7).best_params == {"w": 2}


def test_both_worlds_and_the_policy_object_play_the_same_episodes(params):
    task, policy = distill.Task("LavaGapS5"), Policy(params, 0.5)
    returns = evaluate(params, make_world(task, LEVELS), ALL, 0.5)
    np.testing.assert_array_equal(returns, evaluate(params, HostedWorld(task, LEVELS), ALL, 0.5))
    assert len(set(returns.tolist())) > 2

    env = task.make_env()
    for seed in ALL.tolist():
        (observation, _), state, ends = env.reset(seed=seed), policy.initial_state(seed), ()
        while not any(ends):
            action, state = policy.act(observation, state)
            observation, reward, *ends, _ = env.step(action)
        assert type(action) is int
        assert returns[seed] == pytest.approx(reward)


def test_a_step_limit_leaves_out_later_levels_and_cuts_no_episode_short(params):
    world, levels = make_world(distill.Task("LavaGapS5"), LEVELS), np.tile(ALL, 5)
    whole = evaluate(params, world, levels, 0.5)
    ((limited, _),) = evaluate_each([params], world, levels, 0.5, step_limit=500)
    assert 32 < len(limited) < len(whole) == 200
    np.testing.assert_array_equal(limited, whole[: len(limited)])
    np.testing.assert_array_equal(evaluate(params, world, levels[:3], 0.5), whole[:3])


@pytest.mark.parametrize(
    ("observation", "error", "message"),
    [
        (({}, {}), TypeError, "an image and a mission"),
        ({"image": np.zeros((3, 7, 7), int), "mission": ""}, UserError, "size, size, 3"),
        ({"image": np.zeros((7, 7, 3)), "mission": ""}, UserError, "float64"),
        ({"image": np.zeros((5, 5, 3), int), "mission": ""}, UserError, "views of 5 × 5"),
    ],
)
def test_a_policy_says_what_it_expected(params, observation, error, message):
    policy = Policy(params, 0.5)
    with pytest.raises(error, match=message):
        policy.act(observation, policy.initial_state())
