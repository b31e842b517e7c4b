"""Files from strangers, damaged files, and library calls with the wrong things."""

import contextlib
import io
import json
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st

import distill
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import load_arrays, save_arrays

PLANTED = """
import gymnasium
gymnasium.register("Planted-v0", "minigrid.envs:DoorKeyEnv", kwargs={"size": 6})
"""


@pytest.fixture
def strangers_run(finished, tmp_path, monkeypatch):
    """A run whose files name a task in a module that has not been imported."""
    (tmp_path / "planted.py").write_text(PLANTED)
    monkeypatch.syspath_prepend(tmp_path)
    out = shutil.copytree(finished, tmp_path / "run")
    for file in (out / "config.yaml", out / "demos.jsonl"):
        file.write_text(file.read_text().replace("MiniGrid-DoorKey-6x6-v0", "planted:Planted-v0"))
    yield out
    if module := sys.modules.pop("planted", None):
        del module.gymnasium.registry["Planted-v0"]


def test_a_file_cannot_import_a_module_but_the_user_can(main, strangers_run, tmp_path, capsys):
    out, new = strangers_run, tmp_path / "new"
    for command in (
        *([stage, out] for stage in ("collect", "augment", "train", "eval")),
        *([name, "--config", out / "config.yaml", new] for name in ("run", "compare")),
        ["run --demos", out, new],
        ["import", out / "demos.jsonl", "--out", new],
    ):
        assert main(*command) == 1
        assert "a file may not run code" in capsys.readouterr().err
    with pytest.raises(UserError, match="may not run code"):
        distill.load_demonstrations(out)
    distill.load_policy(out)
    assert "planted" not in sys.modules
    assert main("collect --task planted:Planted-v0 --demos", out, new) == 0


def test_a_pickle_in_a_policy_is_not_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "policy.npz", format_version=1, temperature=np.array(Trap()))
    with pytest.raises(UserError, match="damaged"):
        distill.load_policy(tmp_path)
    assert not (tmp_path / "sprung").exists()


@given(place=st.integers(0, 600), byte=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_archive_is_refused_or_reads_the_same(tmp_path_factory, place, byte, cut):
    path, arrays = tmp_path_factory.mktemp("archive") / "a.npz", {"x": np.arange(40)}
    save_arrays(path, 1, arrays)
    content = bytearray(path.read_bytes())
    place %= len(content)
    content[place:] = b"" if cut else bytes([byte]) + content[place + 1 :]
    path.write_bytes(content)
    with contextlib.suppress(UserError):
        np.testing.assert_equal(load_arrays(path, 1, ["x"]), arrays)


def test_an_archive_that_claims_too_much_is_refused(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(UserError, match="damaged"):
        load_arrays(tmp_path / "a.npz", 1, ["x"])


def play_with(decision, waypoint):
    answers = {"decide": lambda _: decision, "place_waypoint": lambda _: waypoint}
    return distill.play_episode(distill.Task("Unlock"), 0, SimpleNamespace(name="", **answers))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda demo: distill.Task(3), "the name of a task"),
        (lambda demo: distill.replay("Unlock", 1.5, [0]), "seed must be a whole number"),
        (lambda demo: distill.replay("Unlock", 0, [[0], [1, 2]]), "from 0 to 6"),
        (lambda demo: distill.replay("Unlock", 0, "012"), "from 0 to 6"),
        (lambda demo: distill.replay("Unlock", 0, [0] * 100_001), "at most 100,000"),
        (
            lambda demo: distill.play_episode("Unlock", 0, distill.ScriptedTeacher()),
            "distill.Task",
        ),
        (lambda demo: distill.play_episode(distill.Task("Unlock"), 0, "scripted"), "a teacher"),
        (lambda demo: distill.augment(demo, distill.Settings()), "list of Demonstration"),
        (lambda demo: distill.augment([], distill.Settings()), "one or more episodes"),
        (lambda demo: distill.augment([demo], {"trajectories": 5}), "distill.Settings"),
        (
            lambda demo: distill.infer_waypoints(json.loads(demo.model_dump_json())),
            "Demonstration",
        ),
        (lambda demo: distill.run({"task": "Unlock"}, "nowhere"), "distill.Settings"),
        (
            lambda demo: distill.ModelTeacher("gpt", distill.Settings()),
            "a function from a Request",
        ),
        (lambda demo: play_with(("toggle", "go"), None), "an action from 0 to 6"),
        (lambda demo: play_with((None, "go"), (1, 1)), "distill.Waypoint"),
        (lambda demo: distill.connect(distill.Settings()), "must be anthropic or openai"),
        (
            lambda demo: distill.play_episode(
                distill.Task("Unlock"), 0, distill.ModelTeacher(lambda _: "{}", distill.Settings())
            ),
            "to return a Reply",
        ),
    ],
)
def test_a_wrong_call_says_what_was_expected(taught, call, message):
    with pytest.raises((TypeError, UserError), match=message):
        call(taught("Unlock", 4)[0])
