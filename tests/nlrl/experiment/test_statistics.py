import numpy as np
import pytest

from nlrl.experiment.statistics import mean_with_interval


def test_the_interval_of_many_samples_is_the_normal_one():
    samples = np.random.default_rng(0).normal(10, 3, 400)
    half_width = 1.96 * samples.std() / 20
    expected = samples.mean() + np.array([0, -half_width, half_width])
    assert mean_with_interval(samples) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("samples", [[-21], [-21, -21, -21]])
def test_equal_samples_have_an_interval_of_no_width(samples):
    assert mean_with_interval(samples) == (-21, -21, -21)
