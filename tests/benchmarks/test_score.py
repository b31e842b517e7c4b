import pytest

from benchmarks import score
from benchmarks.terminal import open_terminal
from nlrl import UserError


def rows(*scored):
    return [
        {"frames": n, "seconds": n, "frames_per_second": 1, "games": games, "score": mean}
        for n, (games, mean) in enumerate(scored, 1)
    ]


def test_a_score_is_reached_by_the_latest_hundred_games():
    assert not score.has_reached(300, [])
    assert not score.has_reached(300, rows((99, 400)))
    assert not score.has_reached(300, rows((50, 199), (50, 400)))
    assert score.has_reached(300, rows((500, 0), (50, 200), (50, 400)))


def test_a_run_is_timed_until_it_has_its_score(tmp_path, unoptimised):
    preset = tmp_path / "my preset.yaml"
    preset.write_text("game: Recall\nnetwork: impala\nbatch_size: 8")
    (found,) = score.measure(score.Options(preset=preset, score=0.3, repeats=1))
    assert (found.work, len(found.samples)) == ("Recall to a score of 0.3", 1)


def test_a_command_that_stops_short_gives_no_time_and_shows_its_error():
    with open_terminal("nlrl") as terminal, pytest.raises(UserError, match="--frames: expected"):
        terminal.time_until("train --frames lots", lambda: False)
