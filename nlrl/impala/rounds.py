"""Updates a round at a time. At the end of each, all hosts learn the same scores and news."""

import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from nlrl.experiment.errors import UserError
from nlrl.experiment.hosts import from_all, noticing_lost_hosts
from nlrl.experiment.signals import StopRequest
from nlrl.impala.learner import TrainState
from nlrl.impala.loop import Update
from nlrl.impala.settings import Settings


class Diverged(UserError):
    """The loss, the gradient or the parameters are not finite."""

    def __init__(self, what: str, frames: int) -> None:
        super().__init__(
            f"The {what} stopped being finite by frame {frames:,}. The last good checkpoint is "
            "untouched.\nTry a lower --learning-rate or --precision float32, with a new --out."
        )


class Round(NamedTuple):
    frames: int
    """Learned from since the run began."""
    metrics: dict[str, float]
    state: TrainState
    """Valid until the next round."""
    is_last: bool
    """The budget is spent, or some host has been told to stop."""


def in_rounds(
    updates: Iterable[Update], settings: Settings, frames: int, stop: StopRequest
) -> Iterator[Round]:
    """Goes on from `frames`. Reading metrics waits for the device, so it is done once a round."""
    unread: list[Update] = []
    with noticing_lost_hosts():
        for update in updates:
            frames += settings.frames_per_update
            unread.append(update)
            if update.ends_round or frames >= settings.frames:
                means = _mean_metrics(unread, frames)
                scores, stopping = _hear_from_all(unread, stop)
                is_last = stopping or frames >= settings.frames
                yield Round(frames, scores | means, update.state, is_last)
                if is_last:
                    return
                unread.clear()


def _mean_metrics(updates: list[Update], frames: int) -> dict[str, float]:
    metrics = jax.device_get([update.metrics for update in updates])
    means = {name: float(np.mean([each[name] for each in metrics])) for name in metrics[0]}
    if not np.isfinite(list(means.values())).all():
        raise Diverged("loss or its gradient", frames)
    lag = np.mean([update.policy_lag for update in updates])
    return {"policy_lag": round(float(lag), 4), **means}


def _hear_from_all(updates: list[Update], stop: StopRequest) -> tuple[dict[str, float], bool]:
    """The games that have ended on any host, and whether a signal has come to any."""
    scores = [score for update in updates for score in update.scores]
    games, totals, signals = from_all(len(scores), sum(scores), stop.received or 0)
    if signals.any():
        stop.received = signal.Signals(int(signals.max()))
    mean = {"score": float(totals.sum() / games.sum())} if games.any() else {}
    return {"games": int(games.sum()), **mean}, bool(signals.any())
