import json
import sys

import pytest
import wandb

import nlrl
from tests.nlrl.helpers import Tiny, tiny_settings

KEY = "0123456789" * 4


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    environment = {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:9"}
    homes = dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path / "home"))
    for name, value in (environment | homes | {"API_KEY": KEY}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    wandb.teardown()


def train(folder, updates, **changes):
    return nlrl.train(tiny_settings(updates, **changes), folder, network=Tiny(), quiet=True)


def test_a_resumed_run_is_one_run_with_its_settings_and_rows(tmp_path):
    folder = tmp_path / "run"
    for updates in 2, 3:
        train(folder, updates, wandb_project="mine")
    wandb.teardown()
    stored = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    assert {path.stem for path in stored} == {f"run-{(folder / 'wandb-id.txt').read_text()}"}
    logged = b"".join(path.read_bytes() for path in stored)
    assert b"rmsprop_epsilon" in logged
    for line in (folder / "metrics.jsonl").read_text().splitlines():
        assert repr(json.loads(line)["grad_norm"]).encode() in logged
    assert not any(
        KEY.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file()
    )
    assert [row["Run"] for row in nlrl.report(folder)["Runs left out"]] == ["run", "finished/160"]


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(nlrl.UserError, match="needs the `wandb` extra"):
        train(tmp_path, 1, wandb_project="mine")
    assert train(tmp_path, 1)["frames"] == 80
