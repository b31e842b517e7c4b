import json
import time

import jax
import numpy as np
import pytest

import nlrl
from benchmarks import atari_learner
from benchmarks.peers.protocol import ENVS, Entry, TrainingEnvs
from nlrl.impala.learner import loss_and_gradient
from tests.nlrl.helpers import random_params, relative_error


@pytest.mark.parametrize("name", atari_learner.NETWORKS)
def test_pytorchs_learner_finds_our_gradient(name):
    pytest.importorskip("torch")
    from benchmarks.peers.torch_learner import TorchLearner, to_torch

    settings = nlrl.Settings(network=name, batch_size=4, unroll_length=3, frame_size=14)
    network, _, unroll = atari_learner.start(settings)
    params = random_params(network, unroll.frames[:, : network.num_frames])
    _, grads = jax.jit(loss_and_gradient, static_argnums=(0, 1))(network, settings, params, unroll)
    learner = TorchLearner(settings, atari_learner.by_name(params))
    learner.find_gradient(unroll)
    expected = {key: to_torch(grad) for key, grad in atari_learner.by_name(grads).items()}
    assert relative_error({key: x.grad for key, x in learner.weights.items()}, expected) < 1e-4


def test_a_peer_trains_on_lives_and_logs_whole_games(tmp_path):
    envs, lives_lost = TrainingEnvs(Entry("Breakout", 0, 1, time.time(), 0, tmp_path)), 0
    envs.reset()
    while not (log := tmp_path / "metrics.jsonl").exists():
        lives_lost += envs.step(np.ones(ENVS, int))[2]
    assert lives_lost.max() == 5
    assert json.loads(log.read_text())["games"] == np.sum(lives_lost == 5)
