import json

import pytest
from hypothesis import given, strategies as st

import distill
from distill.demos.demonstration import Demonstration
from distill.demos.file import read_demonstrations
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
    typed = json.dumps({**LINE, "task": "minigrid-empty-5x5-V0"}).replace('"seed"', '"Seed"')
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
        ({"waypionts": []}, "line 2: waypionts"),
        ({"seed": True}, "line 2: seed"),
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


def test_the_limits_are_refused_before_any_replay(tmp_path, monkeypatch):
    monkeypatch.setattr("distill.demos.file.Replayer", None)
    path = tmp_path / "demos.jsonl"
    for content, message in [
        (json.dumps(LINE | {"actions": [0] * 100_001}), "at most 100000"),
        (json.dumps(LINE | {"actions": [0] * 101}), "ends before its last action"),
        (f"{json.dumps(LINE)}\n" * 10_001, "too many episodes"),
        (" " * (2**26 + 1), "limit: 64 MiB"),
    ]:
        path.write_text(content)
        with pytest.raises(UserError, match=message):
            distill.load_demonstrations(path)


@given(player=st.text(), subgoal=st.text(), seed=st.integers(0, 2**64))
def test_any_text_survives_the_file(tmp_path_factory, player, subgoal, seed):
    path = tmp_path_factory.mktemp("demos") / "demos.jsonl"
    notes = {"player": player, "seed": seed, "subgoals": [{"step": 0, "text": subgoal}]}
    demo = Demonstration(**{k: v for k, v in LINE.items() if k != "format_version"} | notes)
    distill.save_demonstrations(path, [demo])
    assert list(read_demonstrations(path).values()) == [demo]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["step", "point"]), inner)
    ),
    max_leaves=5,
)


@given(
    field=st.sampled_from([*LINE, "usage", "failure", "other"]), value=JSON, cut=st.integers(0, 9)
)
def test_any_line_is_read_or_refused_with_its_place(tmp_path_factory, field, value, cut):
    path, line = tmp_path_factory.mktemp("demos") / "demos.jsonl", json.dumps(LINE | {field: value})
    path.write_text(line[: -cut if cut > 7 else None])
    try:
        read_demonstrations(path)
    except UserError as error:
        assert str(error).startswith(f"{path}, line 1: ")  # noqa: PT017
    else:
        assert cut <= 7
        assert field != "other"
