"""Means with error bars."""

from typing import NamedTuple

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def mean_with_interval(samples: ArrayLike) -> Estimate:
    """The mean and its 95% percentile-bootstrap interval. The same samples give the same one."""
    values = np.asarray(samples, np.float64)
    mean = float(values.mean())
    if np.ptp(values) == 0:
        return Estimate(mean, mean, mean)
    interval = scipy.stats.bootstrap(
        (values,), np.mean, method="percentile", batch=256, rng=np.random.default_rng(0)
    ).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))
