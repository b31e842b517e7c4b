import pytest
import yaml
from hypothesis import given, strategies as st

from nlrl import Settings, SweepSettings, UserError
from nlrl.experiment.settings import find_preset, load_settings, settings_as_dict


def load(tmp_path, content, **overrides):
    file = tmp_path / "my réglages.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_settings(Settings, file, overrides)


@pytest.mark.parametrize(
    ("text", "count"),
    [("200M", 2e8), ("2.5m", 25e5), ("20k", 2e4), ("2e8", 2e8), ("200_000", 2e5), ("4.1M", 41e5)],
)
def test_counts(text, count):
    assert Settings(frames=text).frames == count


@pytest.mark.parametrize("text", ["", "M", "1.5", "0", "-3k", "nan", "1e999", "2,5M", "5 frames"])
def test_what_is_not_a_count_is_refused(text):
    with pytest.raises(UserError, match=r"^--frames: "):
        load_settings(Settings, None, {"frames": text})


@pytest.mark.parametrize(
    "content",
    [
        "frames: 2500000\nlearning_rate: 0.0003\nseed: 10\nclip_rewards: false\n",
        "\ufeff# note\r\n\r\nFrames: 2.5M\r\nlearning-rate: 3e-4\r\nseed: 010\r\nclip_rewards: No",
        "frames: '25e5'\nlearning_rate: .0003\nseed: 10\nclip_rewards: FALSE\nenvs:".encode(
            "utf-16"
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    expected = Settings(frames=2_500_000, learning_rate=3e-4, seed=10, clip_rewards=False)
    assert load(tmp_path, content) == expected


def test_a_runs_settings_serve_a_sweep():
    sweep = load_settings(SweepSettings, find_preset(SweepSettings, "laptop"), {"seeds": 1})
    assert sweep.runs() == [load_settings(Settings, find_preset(Settings, "Laptop.yaml"))]


def test_flags_win_over_the_file(tmp_path):
    assert load(tmp_path, "seed: 1\ngame: Pong", seed="2") == Settings(seed=2, game="Pong")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nlerning_rate: 1", "line 2: Unknown setting 'lerning_rate'.* are learning_rate"),
        ("seed: 1\nSeed: 2", "line 2: seed is set twice"),
        ("discount: 1.5", r"yaml: discount: .*less than or equal to 1 \(got 1.5\)"),
        ("learning_rate: inf", "learning_rate: .*finite"),
        ("envs: 48", r"envs \(48\) must be a multiple of batch_size \(32\)"),
        ("train:\n  seed: 1", "Unknown setting 'train'"),
        ("seed: {a: 1}", "do not nest"),
        ("game: 'Pon", "not valid YAML: line 1"),
        ("batch_size: 1M", "need 1000000 environments; the limit is 16384"),
        ("", "one `name: value` line"),
        ("- seed", "one `name: value` line"),
        ("seed: !!python/object/apply:os.getpid []", "seed: .*integer"),
        pytest.param("seed: " + "[" * 5000, "not valid YAML", id="deep"),
        pytest.param("#" * 70_000, "too large", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


@given(
    game=st.text(max_size=8),
    learning_rate=st.floats(1e-12, 1e20),
    frames=st.integers(1, 10**12),
    threads=st.none() | st.integers(1, 99),
)
def test_settings_survive_being_stored(tmp_path_factory, **values):
    stored = yaml.safe_dump(settings_as_dict(Settings(**values)))
    assert load(tmp_path_factory.getbasetemp(), stored) == Settings(**values)
