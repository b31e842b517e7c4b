import shutil
from types import SimpleNamespace

import chex
import numpy as np
import pytest

from nlrl import Settings, UserError
from nlrl.experiment.checkpoints import Checkpoints, restore
from nlrl.experiment.files import replacing
from nlrl.experiment.metrics import open_log, read_metrics
from nlrl.experiment.progress import Timer
from nlrl.experiment.run_folder import open_run


def reopen(path, **values):
    with open_run(path, Settings(**values)) as run:
        return run.read_settings(Settings)


def test_other_settings_are_refused_with_the_difference(tmp_path):
    reopen(tmp_path, frames=100)
    (tmp_path / "metrics.jsonl").touch()
    with pytest.raises(
        UserError, match="frames is 100 there and 50 here; seed is 0 there and 1 here"
    ):
        reopen(tmp_path, frames=50, seed=1)
    assert reopen(tmp_path, frames=200, threads=7) == Settings(frames=200, threads=7)


def test_a_folder_in_use_is_refused(tmp_path):
    with open_run(tmp_path, Settings()), pytest.raises(UserError, match="Another"):
        reopen(tmp_path)
    assert reopen(tmp_path) == Settings()


def test_files_of_something_else_are_not_overwritten(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(UserError, match=r"holds metrics\.jsonl but no config\.yaml"):
        reopen(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with replacing(tmp_path / "a") as file:
            file.write(b"ne")
            raise OSError("no space left")

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="no space"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_newest_two_checkpoints_are_kept_and_damage_is_named(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in 8, 9, 10:
        checkpoints.save(step, {"pair": (np.float32([step, 0.1]), step)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "9"]
    found = restore({"pair": (np.zeros(2, np.float32), 0)}, checkpoints.load())
    chex.assert_trees_all_equal(found, {"pair": (np.float32([10, 0.1]), np.array(10))})
    with pytest.raises(UserError, match=r"no pair\.0 of shape \(3,\)"):
        restore({"pair": (np.zeros(3), 0)}, checkpoints.load())
    for path in (tmp_path / "10").rglob("manifest.ocdbt"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match=r"Cannot load .*10: it is damaged"):
        checkpoints.load()


def test_metrics_after_the_checkpoint_and_a_torn_row_are_dropped(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "a": 5}\n{"step": 2, "a": 6}\n{"step": 3')
    with open_log(tmp_path, "step", resume_step=1) as log:
        log(2, {"a": 7})
    assert read_metrics(tmp_path) == [{"step": 1, "a": 5}, {"step": 2, "a": 7}]


def test_a_timer_waits_a_tenth_of_its_time_so_far_within_its_bounds(monkeypatch):
    now = 0
    monkeypatch.setattr("nlrl.experiment.progress.time", SimpleNamespace(monotonic=lambda: now))
    timer, due = Timer(10, at_most=12), []
    for now in range(160):
        due += [now] * timer.is_due()
    assert due == [*range(10, 111, 10), 121, 133, 145, 157]


def test_saving_leaves_a_users_copy_of_a_checkpoint_alone(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, {"x": np.ones(2)})
    shutil.copytree(tmp_path / "1", tmp_path / "1.best")
    (tmp_path / "notes").mkdir()
    for step in 2, 3:
        checkpoints.save(step, {"x": np.ones(2)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.best", "2", "3", "notes"]
