"""Agents trained on Recall: what they score, and what they look at."""

import json
from itertools import islice

import numpy as np
import pytest

import nlrl
from nlrl.analysis.explain.explanation import play_moments
from nlrl.cli import main


@pytest.fixture
def unoptimised():
    """These programs run often enough to be worth optimising."""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recall")
    for network in "impala", "3d-nonlocal":
        settings = nlrl.Settings(game="Recall", network=network, frames="300k")
        nlrl.train(settings, folder / network, quiet=True)
    return folder


@pytest.mark.parametrize(
    ("network", "low", "high"), [("impala", 0.44, 0.56), ("3d-nonlocal", 0.9, 1)]
)
def test_recall_needs_the_longer_memory(runs, network, low, high):
    assert low < nlrl.evaluate(runs / network, episodes=1000, quiet=True)["mean"] <= high


def test_the_sensitivity_lies_on_the_cue_in_the_old_frame_that_shows_it(runs):
    agent = nlrl.load_agent(runs / "3d-nonlocal")
    frames = np.stack(list(islice(play_moments(agent, seed=0), 32)))
    is_old = (np.arange(8) < 4)[:, None, None]
    is_cue = (frames > 0) & is_old
    answers = np.int32(is_cue[..., 6:].any((1, 2, 3)))
    maps = np.asarray(nlrl.sensitivity_map(agent.network, agent.params, frames, answers))
    assert (maps.shape, is_cue.sum()) == (frames.shape, 32 * 16)
    assert maps[is_cue].mean() > 3 * maps[~is_cue].mean()
    # A cue in another old frame would mean the same, so those pixels are the hardest to beat.
    same_place = is_cue.any(1, keepdims=True) & is_old & ~is_cue
    assert maps[is_cue].mean() > 1.5 * maps[same_place].mean()
    # The cue is 16 of 1,152 pixels.
    is_peak = maps == maps.max((1, 2, 3), keepdims=True)
    assert (is_peak & is_cue).sum() > 32 / 4


def test_the_command_explains_runs_side_by_side(runs, capsys):
    assert (
        main(["explain", str(runs / "3d-nonlocal"), str(runs / "impala"), "--out", str(runs)]) == 0
    )
    assert "attention.png" in capsys.readouterr().out
    block, short = json.loads((runs / "explain.json").read_text())["runs"]
    assert sum(block["frame_shares"][:4]) > 0.5
    assert short["frame_shares"][:4] == [0] * 4
    assert sum(short["frame_shares"]) == pytest.approx(1)
