"""Means with 95% intervals from Student's t, which hold at three seeds, where a bootstrap's do not.

One sample says nothing of the spread, so it has no interval.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It loads a subpackage on first use, and `scipy.stats` takes half a second.
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def mean_with_interval(samples: ArrayLike) -> Estimate:
    """Of independent `samples` `[N]`."""
    return _estimate(*means_with_intervals(samples))


def means_with_intervals(samples: ArrayLike, batches: int | None = None) -> np.ndarray:
    """From `[samples, ...]` to the means, lows and highs, `[3, ...]`. NaN stands for no interval.

    Where each sample is like the next, give the number of `batches` that may count as independent.
    """
    values = np.asarray(samples, np.float64)
    mean = values.mean(0)
    if batches and len(values) > batches:
        values = np.array([batch.mean(0) for batch in np.array_split(values, batches)])
    margin = _margin(_squared_error(values), len(values) - 1)
    return np.stack([mean, mean - margin, mean + margin])


def difference_with_interval(samples: ArrayLike, baseline: ArrayLike) -> Estimate:
    """The mean of `samples` less that of `baseline`, which is independent of it.

    The degrees of freedom are the smaller side's. Welch's are too many for three uneven seeds.
    """
    first, second = (np.asarray(each, np.float64) for each in (samples, baseline))
    variance, freedom = _squared_error(first) + _squared_error(second), min(len(first), len(second))
    difference, margin = first.mean() - second.mean(), _margin(variance, freedom - 1)
    return _estimate(difference, difference - margin, difference + margin)


def _squared_error(values: np.ndarray) -> np.ndarray:
    """That of the mean."""
    return values.var(0) / (len(values) - 1 or np.nan)


def _margin(squared_error: np.ndarray, degrees_of_freedom: int) -> np.ndarray:
    return scipy.special.stdtrit(degrees_of_freedom, 0.975) * np.sqrt(squared_error)


def _estimate(mean: float, low: float, high: float) -> Estimate:
    if np.isnan(low):
        return Estimate(float(mean), None, None)
    return Estimate(float(mean), float(low), float(high))
