import shutil
import subprocess
import threading

import numpy as np
import pygame
import pytest

import distill
from distill.demos import window

WIN = ["up", "up", "right", "up", "up"]


@pytest.fixture(autouse=True)
def _few_layouts(monkeypatch):
    monkeypatch.setattr(window, "teaching_seeds", lambda _, settings: range(settings.episodes))


@pytest.fixture
def play(main, tmp_path, monkeypatch):
    """Puts each key in SDL's queue when the window waits for one. Returns what it showed."""

    def press(keys, flags="--task Empty-5x5 --episodes 3"):
        keys, screens = iter([*keys, "escape"]), []

        def post_and_wait(timeout, wait=pygame.event.wait):
            if not pygame.event.peek():
                screens.append(pygame.surfarray.array3d(pygame.display.get_surface()))
                pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.key.key_code(next(keys))))
            return wait(timeout)

        with monkeypatch.context() as patch:
            patch.setenv("SDL_VIDEODRIVER", "dummy")
            patch.setattr(pygame.event, "wait", post_and_wait)
            assert main("play", flags, "--out", tmp_path / "mine") == 0
        return screens

    return press


def test_each_episode_is_saved_and_a_later_sitting_goes_on(play, tmp_path):
    play([*WIN, "up", "return", "left", "x", "p", "d", "space", "g", "return", "up"])
    won, given_up = distill.load_demonstrations(tmp_path / "mine")
    assert (won.actions, won.player, won.solved) == ((2, 2, 1, 2, 2), "human", True)
    assert (given_up.actions, given_up.failure) == ((0, 3, 4, 5), "the player gave up")
    play(WIN)
    assert [demo.seed for demo in distill.load_demonstrations(tmp_path / "mine")] == [0, 1, 2]


def test_an_episode_is_on_disk_before_the_next_key(play, tmp_path):
    with pytest.raises(ValueError, match="unknown key name"):
        play([*WIN, "a crash"])
    assert distill.load_demonstrations(tmp_path / "mine")[0].solved


def test_the_window_shows_nothing_that_was_not_seen(play, drawn_task):
    drawings = ["####### #>.D.G# #######", "####### #>.Dk~# #######"]
    plain, other = (play(["up", "space"], f"--task {drawn_task(d).id}") for d in drawings)
    assert [np.array_equal(*pair) for pair in zip(plain, other, strict=True)] == [True, True, False]


def test_no_screen_is_an_error_and_not_a_wait(main, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    monkeypatch.setattr(pygame.display, "init", lambda: None)
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
    assert main("play --task Empty-5x5 --out", tmp_path) == 1
    assert "needs a screen" in capsys.readouterr().err


@pytest.mark.skipif(
    not all(map(shutil.which, ["Xvfb", "xdotool"])), reason="needs Xvfb and xdotool"
)
def test_keys_from_an_x_server(main, tmp_path, monkeypatch):
    def type_keys():
        keys = ["Up", "Up", "Right", "Up", "Up", "Escape"]
        find = ["search", "--sync", "--onlyvisible", "--class", ".+", "windowfocus", "--sync"]
        subprocess.run(["xdotool", *find], check=True, timeout=60)
        subprocess.run(["xdotool", "key", "--delay", "50", *keys], check=True, timeout=60)

    with subprocess.Popen(
        ["Xvfb", "-noreset", "-displayfd", "1"], stdout=subprocess.PIPE, text=True
    ) as screen:
        deadline = threading.Timer(90, pygame.event.post, [pygame.Event(pygame.QUIT)])
        try:
            monkeypatch.setenv("DISPLAY", f":{screen.stdout.readline().strip()}")
            monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
            (typist := threading.Thread(target=type_keys, daemon=True)).start()
            deadline.start()
            assert main("play --task Empty-5x5 --out", tmp_path) == 0
            typist.join()
        finally:
            deadline.cancel()
            screen.terminate()
    assert distill.load_demonstrations(tmp_path)[0].actions == (2, 2, 1, 2, 2)
