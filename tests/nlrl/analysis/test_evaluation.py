import json
from types import SimpleNamespace

import jax
import numpy as np
from PIL import Image

import nlrl
from nlrl.analysis.evaluation import play_games
from nlrl.envs.pool import TimeStep
from nlrl.impala.actor import make_actors
from tests.nlrl.helpers import Tiny, tiny_settings


def pool_of_lengths(lengths):
    """Emulator i scores 3 a step, loses a life on each, and plays games of `lengths[i]` steps."""
    clock = iter(range(10**4))

    def receive():
        step = next(clock) % (lengths + 1)
        frame = np.zeros((len(lengths), 1, 1), np.uint8)
        return TimeStep(frame, 3.0 * (step > 0), step == 0, *[step == lengths] * 2, step > 0)

    shape = {"size": len(lengths), "num_actions": 2, "frame_shape": (1, 1)}
    return SimpleNamespace(receive=receive, send=lambda _: None, render=lambda: 0, **shape)


def test_each_emulator_plays_its_share_so_short_games_are_not_favoured():
    params = Tiny().init(jax.random.key(0), np.zeros((1, 8, 1, 1)))
    keys = jax.random.split(jax.random.key(0), 3)
    (actor,) = make_actors(Tiny(), params, [pool_of_lengths(np.array([4, 1, 20]))], keys)
    pictures = []
    assert sorted(play_games(actor, params, 7, pictures)) == [3, 3, 12, 12, 12, 60, 60]
    assert len(pictures) == 5


def test_eval_json_and_video_on_atari(tmp_path):
    settings = tiny_settings(1, game="SpaceInvaders", max_game_steps=300)
    nlrl.train(settings, tmp_path, network=Tiny(6), quiet=True)
    result = nlrl.evaluate(tmp_path, network=Tiny(6), episodes=5, video=True, quiet=True)
    assert json.loads((tmp_path / "eval.json").read_text()) == result
    assert (len(result["scores"]), result["frames"]) == (5, 80)
    assert (
        result["interval"][0] < result["mean"] == np.mean(result["scores"]) < result["interval"][1]
    )
    with Image.open(tmp_path / "eval.gif") as video:
        assert video.size == (160, 210)
        assert 100 < video.n_frames <= 301
    assert nlrl.evaluate(tmp_path, network=Tiny(6), episodes=5, quiet=True) == result
    other = nlrl.evaluate(tmp_path, network=Tiny(6), episodes=5, seed=1, quiet=True)
    assert other["scores"] != result["scores"]
