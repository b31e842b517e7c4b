"""The flags of a small run, stage by stage, and what it means for two runs to end alike."""

import json

import jax
import numpy as np

import distill
from nlrl.experiment.metrics import read_metrics

COLLECT = "--task DoorKey-6x6 --layouts 200 --episodes 4"
AUGMENT = "--trajectories 300"
TRAIN = "--width 64 --clone-updates 150 --envs 8 --steps 2048 --validate-every 1024"
SMALL = f"{COLLECT} {AUGMENT} {TRAIN}"


def result_of(out):
    return json.loads((out / "result.json").read_text())


def assert_same_end(one, other):
    weights = (jax.device_get(distill.load_policy(out).params) for out in (one, other))
    np.testing.assert_equal(*weights)
    assert read_metrics(one) == read_metrics(other)
    assert result_of(one) | {"seconds": 0} == result_of(other) | {"seconds": 0}
