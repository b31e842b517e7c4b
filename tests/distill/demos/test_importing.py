import json
import shutil
import sys
import warnings

import gymnasium
import pytest
from hypothesis import given, strategies as st

import distill
from distill.demos.importing import import_episodes
from distill.envs.cells import ACTION_NAMES
from distill.settings import ImportSettings
from nlrl.experiment.errors import UserError

WIN = (2, 2, 1, 2, 2)


@pytest.fixture
def imported(main, tmp_path):
    def from_text(text, flags="--task Empty-5x5", encoding="utf-8"):
        (tmp_path / "my plays é.txt").write_bytes(text.encode(encoding))
        status = main("import", tmp_path / "my plays é.txt", flags, "--out", tmp_path / "out")
        return distill.load_demonstrations(tmp_path / "out") if status == 0 else None

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "3: 2 2 1 2 2",
        "3.0\t2.0\t2.0\t1.0\t2.0\t2.0",
        "\ufeff# my best\r\n\r\n3 Forward forward RIGHT forward forward  # won\r\n",
        'Seed,Actions\n3,"[2, 2, 1, 2, 2]"\n,\n',
        "seed;actions;;\r3;2;2;1;2;2;;\r",
        '{"Seed": 3, "actions": [2, 2, "right", 2, 2], "return": 0.955, "note": "mine"}',
    ],
)
def test_seeds_and_actions_as_people_write_them(imported, text):
    (demo,) = imported(text)
    assert (demo.seed, demo.actions, demo.player) == (3, WIN, "imported")
    assert demo.episode_return == pytest.approx(1 - 0.9 * 5 / 100)


def test_importing_again_adds_only_what_is_new(imported):
    imported("3 2 2 1 2 2")
    won, stopped = imported("3 2 2 1 2 2\n4 2 2")
    assert (won.solved, stopped.failure) == (True, "it stops before the episode's end")
    assert imported("3 2 2 1 2 2", "--task Empty-Random-5x5") is None


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("3 2 2 1 2 2", "", "line 1: it names no task"),
        ("\n3 2 2 7", "--task Empty-5x5", "line 2: actions.2: '7' is not 0 to 6"),
        ("3 2 2 1 2 2 2", "--task Empty-5x5", "ends after 5 of its actions"),
        ("3 2", "--task Empty-5x5", "wins when replayed"),
        (",2,2,2,1,2,2", "--task Empty-5x5", "a seed and then its actions"),
        ("#N/A,2,2,1,2,2", "--task Empty-5x5", "a seed and then its actions"),
        ("-3 2", "--task Empty-5x5", "line 1: seed"),
        ("episode,seed,action\n0,3,2", "--task Empty-5x5", "a seed and then its actions"),
        ('{"seed": 3, "actions": [2], "return": 1}', "--task Empty-5x5", "replays to 0.0000"),
        ('{"seed": 3, "actions": [2], "task": "Unlock"}', "--task Empty-5x5", "not of MiniGrid-Em"),
        ('{"seed": 3, "actions": [2], "task": "this:A-v0"}', "", "a file may not run code"),
        ("3 " + "0 " * 100_001, "--task Empty-5x5", "at most 100000"),
    ],
    ids=range(12),
)
def test_a_faulty_source_is_refused(imported, text, flags, message, tmp_path, capsys):
    assert imported(text, flags) is None
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@given(
    moves=st.lists(st.sampled_from([0, 1, 3, 4, 5, 6]), max_size=9).filter(
        lambda m: m.count(0) == m.count(1)
    ),
    gap=st.sampled_from([" ", ",", ", ", ";", "\t"]),
    by_name=st.booleans(),
    junk=st.text('0123 ,{}[]":seedactions\n²٣', max_size=12),
)
def test_any_line_is_read_right_or_refused(tmp_path_factory, moves, gap, by_name, junk):
    folder, actions = tmp_path_factory.mktemp("import"), (*moves, *WIN)
    words = [ACTION_NAMES[action] if by_name else str(action) for action in actions]
    (folder / "plays").write_text(gap.join(["12", *words]) + f"\n{junk}", encoding="utf-8")
    try:
        episodes = import_episodes(
            folder / "plays", folder / "out", ImportSettings(task="Empty-5x5")
        )
    except UserError as error:
        assert "line 1:" not in str(error)  # noqa: PT017
    else:
        assert (episodes[0].seed, episodes[0].actions) == (12, actions)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory, taught):
    """A folder with a dataset that Minari's own collector wrote."""
    minari = pytest.importorskip("minari")
    root = tmp_path_factory.mktemp("minari")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(root))
        env = gymnasium.make("MiniGrid-Unlock-v0")
        # Minari cannot store MiniGrid's own space of missions.
        spaces = {
            **env.observation_space,
            "mission": gymnasium.spaces.Text(99, charset="opendthr "),
        }
        collector = minari.DataCollector(env, observation_space=gymnasium.spaces.Dict(spaces))
        for demo in taught("Unlock", 4):
            collector.reset(seed=demo.seed)
            for action in demo.actions:
                collector.step(action)
        collector.reset()  # Minari draws a seed of 64 bits.
        collector.step(0)
        collector.create_dataset("mine/unlock-v0")
    return root


@pytest.mark.parametrize("by_id", [True, False])
def test_a_minari_dataset(main, datasets, taught, by_id, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(datasets))
    source = "mine/unlock-v0" if by_id else datasets / "mine" / "unlock-v0"
    assert main("import", source, "--out", tmp_path / "demos.jsonl") == 0
    *won, stopped = distill.load_demonstrations(tmp_path)
    fields = {"task", "seed", "actions", "episode_return"}
    assert [s.model_dump(include=fields) for s in won] == [
        s.model_dump(include=fields) for s in taught("Unlock", 4)
    ]
    assert not stopped.solved


def test_a_source_that_is_not_there(main, tmp_path, capsys):
    for source in (tmp_path / "plays.txt", tmp_path):
        assert main("import", source, "--out", tmp_path / "out") == 1
        assert "is not a file, a Minari dataset's folder" in capsys.readouterr().err


def name_a_module(metadata):
    spec = json.loads(metadata["env_spec"]) | {"entry_point": "planted:Env"}
    del metadata["observation_space"]
    return metadata | {"env_spec": json.dumps(spec)}


def name_another_task(metadata):
    return metadata | {"env_spec": metadata["env_spec"].replace("Unlock-v0", "UnlockPickup-v0")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (name_a_module, "must state the observation and action spaces"),
        (name_another_task, "episode 0: it states a return"),
        (lambda metadata: metadata | {"total_episodes": 9}, "Cannot read"),
    ],
)
def test_a_faulty_dataset_is_refused_and_runs_no_code(
    main, datasets, change, message, tmp_path, capsys, monkeypatch
):
    (tmp_path / "planted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    file = shutil.copytree(datasets / "mine" / "unlock-v0", tmp_path / "d") / "data/metadata.json"
    file.write_text(json.dumps(change(json.loads(file.read_text()))))
    assert main("import", tmp_path / "d", "--out", tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert "planted" not in sys.modules
