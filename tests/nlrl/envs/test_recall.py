import numpy as np

from nlrl.envs.recall import RecallPool


def test_only_the_fifth_to_eighth_newest_frames_tell_the_answer():
    pool = RecallPool(size=200, seed=0)
    for _ in range(2):
        shown = []
        for step in range(8):
            seen = pool.receive()
            assert (seen.first.all(), seen.last.any(), seen.reward.any()) == (step == 0, 0, 0)
            shown.append(seen.observation)
            on_the_right = np.sum(shown[:4], axis=0)[:, :, 6:].any(axis=(1, 2))
            wrong = np.arange(200) < 50
            pool.send(on_the_right ^ wrong)
        end = pool.receive()
        assert (end.last & end.terminal).all()
        np.testing.assert_array_equal(end.reward, ~wrong)
        pool.send(np.zeros(200, int))

        shown = np.array(shown)
        assert (shown[4:] == shown[4:, :1]).all()
        has_cue = shown[:4].any(axis=(2, 3))
        assert (has_cue.sum(axis=0) == 1).all()
        assert has_cue.any(axis=1).all()
        assert 0.4 < on_the_right.mean() < 0.6
