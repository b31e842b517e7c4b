"""A run of format version 1, which every later release must open. Never make it again."""

import shutil

import jax
import numpy as np
import pytest

import nlrl
from nlrl.cli import main
from nlrl.experiment.metrics import read_metrics
from nlrl.experiment.run_folder import RunFolder
from tests.paths import FIXTURES


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "nlrl-run-v1", tmp_path / "mon éssai")


def test_it_opens_whole_and_its_agent_answers_as_it_did(run):
    sums = {
        name: sum(np.abs(np.float64(leaf)).sum() for leaf in jax.tree.leaves(part))
        for name, part in RunFolder(run).checkpoints.load().items()
    }
    assert sums == pytest.approx({"optimizer": 144907.69598, "params": 8201.76529, "updates": 3})
    agent, frames = nlrl.load_agent(run), np.uint8(np.arange(8 * 144) % 251).reshape(1, 8, 12, 12)
    logits, value = jax.jit(agent.network.apply)(agent.params, frames)
    np.testing.assert_allclose([*logits[0], *value], [0.9021261, -0.1496953, 1.5990347], atol=1e-4)
    (row,) = nlrl.report(run)["Scores"]
    assert (row["Network"], row["Score"], row["Frames"]) == ("3d-nonlocal", "0.625", "480")


def test_it_goes_on_training(run):
    before = read_metrics(run)
    assert (
        main(["train", "--config", f"{run}/config.yaml", "--frames", "640", "--out", str(run)]) == 0
    )
    *kept, new = read_metrics(run)
    assert (kept, new["frames"]) == (before, 640)
