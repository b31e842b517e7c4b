import functools
import socket

import gymnasium
import numpy as np
import pytest
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Door, Goal, Key, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv

import distill
from distill import cli
from distill.teacher.llm import providers
from tests.distill.model_server import ModelServer
from tests.distill.runs import SMALL

THINGS = {
    "#": Wall,
    "G": Goal,
    "~": Lava,
    "k": lambda: Key("blue"),
    "o": lambda: Ball("red"),
    "D": lambda: Door("red"),
    "L": lambda: Door("blue", is_locked=True),
}


class DrawnEnv(MiniGridEnv):
    """A user's own task, drawn as text. The agent starts at `>`."""

    def __init__(self, rows, **options):
        self.rows = rows
        missions = MissionSpace(mission_func=lambda: "get to the goal")
        super().__init__(missions, width=len(rows[0]), height=len(rows), **options)

    def _gen_grid(self, width, height):
        self.grid = Grid(width, height)
        for y, row in enumerate(self.rows):
            for x, letter in enumerate(row):
                if letter in THINGS:
                    self.put_obj(THINGS[letter](), x, y)
                elif letter == ">":
                    self.agent_pos, self.agent_dir = (x, y), 0


@pytest.fixture
def drawn_task():
    """Registers a drawing as a task, with any methods of `MiniGridEnv` replaced."""
    names = []

    def register(drawing, methods=None, **options):
        names.append(f"Drawn{len(names)}-v0")
        maker = type("Drawn", (DrawnEnv,), methods or {})
        gymnasium.register(names[-1], maker, kwargs={"rows": drawing.split(), **options})
        return distill.Task(names[-1])

    yield register
    for name in names:
        del gymnasium.registry[name]


@pytest.fixture(scope="session")
def taught():
    """The scripted teacher's episodes on a task's first seeds."""

    @functools.cache
    def play(name, count):
        task = distill.Task(name)
        return [
            distill.play_episode(task, seed, distill.ScriptedTeacher()) for seed in range(count)
        ]

    return play


@pytest.fixture(scope="session")
def minigrid():
    """Images, rewards, terminations and truncations from MiniGrid's own environment."""

    def play(task, seed, actions):
        env = task.make_env()
        first, _ = env.reset(seed=seed)
        seen, rewards, terminated, truncated, _ = zip(*map(env.step, actions), strict=True)
        images = np.array([observation["image"] for observation in (first, *seen)])
        return images, np.float32(rewards), np.array(terminated), np.array(truncated)

    return play


@pytest.fixture(scope="session")
def dead_address():
    """A port of our own on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch, dead_address):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DISTILL_SERVER_API_KEY", raising=False)
    for provider in ("ANTHROPIC", "OPENAI"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.setenv(f"{provider}_BASE_URL", dead_address)
        monkeypatch.setitem(providers.OWN_ADDRESSES, provider.lower(), dead_address)


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started
        started.shutdown()


@pytest.fixture(params=["anthropic", "openai"])
def api(request):
    return request.param


@pytest.fixture(scope="session")
def main():
    """The `distill` command. Text is split at spaces, and anything else is one argument."""

    def run(*parts):
        words = (part.split() if isinstance(part, str) else [str(part)] for part in parts)
        return cli.main([word for some in words for word in some])

    return run


@pytest.fixture(scope="session")
def finished(main, tmp_path_factory):
    """The folder of a small run. Copy it before you change it."""
    out = tmp_path_factory.mktemp("run")
    assert main("run", SMALL, "--out", out) == 0
    return out
