import json

import pytest

import distill
from nlrl.experiment.errors import UserError

# A line as version 1 wrote it. Every later release must still open it.
LINE = {
    "format_version": 1,
    "task": "MiniGrid-Empty-5x5-v0",
    "seed": 0,
    "player": "scripted",
    "return": 0.955,
    "actions": [2, 2, 1, 2, 2],
    "waypoints": [{"step": 5, "point": [2, -2], "face": False}],
    "subgoals": [{"step": 0, "text": "go to the green goal"}],
}


def test_a_file_gives_back_what_was_saved(taught, tmp_path):
    episodes = taught("MultiRoom-N6", 4)
    distill.save_demonstrations(tmp_path / "demos.jsonl", episodes)
    assert distill.load_demonstrations(tmp_path / "demos.jsonl") == episodes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    typed = json.dumps({**LINE, "task": "minigrid-empty-5x5-V0"})
    path = tmp_path / "demos.jsonl"
    path.write_text(f"{json.dumps(LINE)}\n\n {typed}", encoding, newline="\r\n")
    first, second = distill.load_demonstrations(path)
    assert first == second
    assert (first.episode_return, first.waypoints[0].point) == (0.955, (2, -2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"return": 0.99}, "line 2: it states a return of 0.9900, but replays to 0.9550"),
        ({"actions": [2, 2, 1, 2, 2, 0]}, "line 2: the episode ends before its last action"),
        ({"actions": [2, 2, 1, 2, 9]}, "line 2: actions.4"),
        ({"actions": [2]}, "line 2: .*after the last action"),
        ({"seed": -1}, "line 2: seed"),
        ({"format_version": 2}, "line 2: format version 2 is too new"),
        ({"task": "MiniGrid-Empty-6x6-v0"}, "mixes"),
        ({"task": "Emty"}, "line 2: Unknown task"),
    ],
)
def test_a_faulty_episode_is_refused(tmp_path, change, message):
    path = tmp_path / "demos.jsonl"
    path.write_text(f"{json.dumps(LINE)}\n{json.dumps(LINE | change)}\n")
    with pytest.raises(UserError, match=message):
        distill.load_demonstrations(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "no episodes"), (b"[" * 10**5, "line 1"), (b"\x89PNG\xff", "not a text file")],
    ids=["empty", "nested", "binary"],
)
def test_another_kind_of_file_is_refused(tmp_path, content, message):
    (tmp_path / "demos.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        distill.load_demonstrations(tmp_path / "demos.jsonl")
