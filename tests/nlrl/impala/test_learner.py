import chex
import jax
import numpy as np
import optax
import pytest

import nlrl
from nlrl.impala.learner import loss_and_gradient, make_optimizer
from nlrl.networks import arithmetic
from tests.nlrl.helpers import Tiny, random_params, random_unroll, tiny_settings


def test_the_optimizer_is_tensorflow_1s_rmsprop_with_clipping_and_a_falling_rate():
    optimizer = make_optimizer(nlrl.Settings(frames=4 * 2560))
    params = expected = np.zeros(2, np.float32)
    state, mean_square = optimizer.init(params), np.ones(2)
    for step, gradient in enumerate(np.array([[3.0, 4], [300, 400], [-1, 0], [0.1, 2], [9, 9]])):
        changes, state = optimizer.update(np.float32(gradient), state)
        params = optax.apply_updates(params, changes)
        clipped = gradient * min(1, 40 / np.linalg.norm(gradient))
        mean_square = 0.99 * mean_square + 0.01 * clipped**2
        expected = expected - 6e-4 * (1 - step / 4) * clipped / np.sqrt(mean_square + 0.01)
        np.testing.assert_allclose(params, expected, rtol=1e-5)


def test_pieces_of_a_batch_add_up_to_the_whole(monkeypatch):
    network, settings = nlrl.make_network("3d-nonlocal", 2), tiny_settings()
    unroll = random_unroll(settings, 8)
    params = random_params(network, unroll.frames[:, :8])
    results = []
    for size in 4, 1:
        monkeypatch.setattr(arithmetic, "_PIECE_PIXELS", size * unroll.frames[0].size)
        assert arithmetic.piece_size(unroll.frames.shape) == size
        results.append(jax.jit(lambda *a: loss_and_gradient(network, settings, *a))(params, unroll))
    chex.assert_trees_all_close(*results, rtol=1e-4, atol=1e-5)


def test_a_step_lowers_the_loss_and_reuses_the_states_memory():
    settings = tiny_settings(learning_rate=1e-4)
    step, unroll = nlrl.make_learner_step(Tiny(), settings), random_unroll(settings, 8)
    first = nlrl.init_state(Tiny(), settings, jax.random.key(0), (6, 6))
    second, before = step(first, unroll)
    third, after = step(second, unroll)
    assert after["value_loss"] < before["value_loss"]
    assert after["learning_rate"] == pytest.approx(1e-4 * 5 / 6)
    assert third.updates == 2
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(first))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": np.zeros((4, 9, 6, 6), np.uint8)}, r"8 frames, frames must .*\(4, 13, 6, 6"),
        ({"rewards": np.zeros((5, 4))}, r"rewards must have the shape \(4, 5\), not \(5, 4\)"),
        ({"actions": np.zeros(20, int)}, r"actions of shape \[B, T\]"),
        ({"first": np.zeros((4, 13), int)}, "bool `first`"),
    ],
)
def test_a_wrong_unroll_is_refused_at_the_call(change, message):
    settings = tiny_settings()
    state = nlrl.init_state(Tiny(), settings, jax.random.key(0), (6, 6))
    with pytest.raises(ValueError, match=message):
        nlrl.make_learner_step(Tiny(), settings)(
            state, random_unroll(settings, 8)._replace(**change)
        )
