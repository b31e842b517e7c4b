"""Means with 95% percentile-bootstrap intervals. The same samples always give the same ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # It loads a subpackage on first use, and `scipy.stats` takes half a second.
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def mean_with_interval(samples: ArrayLike) -> Estimate:
    return Estimate(*means_with_intervals(samples).tolist())


def means_with_intervals(samples: ArrayLike) -> np.ndarray:
    """From `[samples, ...]` to the means, lows and highs, `[3, ...]`."""
    return _bootstrap(np.mean, samples)


def difference_with_interval(samples: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The mean of `samples` less that of `baseline`, which is independent of it."""

    def difference(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
        return first.mean(axis) - second.mean(axis)

    return Estimate(*_bootstrap(difference, samples, baseline).tolist())


def _bootstrap(statistic: Callable[..., np.ndarray], *samples: ArrayLike) -> np.ndarray:
    arrays = [np.asarray(each, np.float64) for each in samples]
    # SciPy refuses a single value. Twice that value resamples to the same.
    arrays = [each.repeat(2, axis=0) if len(each) == 1 else each for each in arrays]
    interval = scipy.stats.bootstrap(
        arrays, statistic, method="percentile", batch=256, rng=np.random.default_rng(0)
    ).confidence_interval
    return np.stack([statistic(*arrays, axis=0), interval.low, interval.high])
