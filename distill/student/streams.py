"""Feeds cloning: parallel streams of randomly drawn trajectories, cut into unrolls of one shape."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax import Array

from distill.demos.trajectories import Trajectories
from distill.student.rewards import discounted_returns
from distill.world.interface import Observation
from distill.world.jitted import stack
from distill.world.missions import encode_mission


class Unroll(NamedTuple):
    """All `[T, B, ...]`. Each stream goes on where the unroll before it stopped."""

    observations: Observation
    is_first: Array
    actions: Array
    returns: Array


def stream_unrolls(
    data: Trajectories,
    length: int,
    size: int,
    discount: float,
    seed: int,
    reward_scale: float | None = None,
) -> Iterator[Unroll]:
    ends = np.cumsum(data.lengths)
    starts, returns = ends - data.lengths, discounted_returns(data, discount, reward_scale)
    codes = stack([encode_mission(str(mission)) for mission in data.missions])
    draws = _draw_forever(data.weights, np.random.default_rng(seed))
    pending = [np.zeros(0, int)] * size
    while True:
        for stream in range(size):
            while len(pending[stream]) < length:
                drawn = next(draws)
                pending[stream] = np.append(pending[stream], np.arange(starts[drawn], ends[drawn]))
        steps = np.stack([queue[:length] for queue in pending], axis=1)
        pending = [queue[length:] for queue in pending]
        owners = np.searchsorted(ends, steps, side="right")
        missions = type(codes)(*(part[data.mission_ids[owners]] for part in codes))
        observations = Observation(data.views[steps], missions)
        yield Unroll(observations, steps == starts[owners], data.actions[steps], returns[steps])


def _draw_forever(weights: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield from rng.choice(len(weights), 4096, p=weights)
