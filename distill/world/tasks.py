"""A task: its name, Farama's environment for it, and what its levels hold."""

import hashlib
import importlib
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from minigrid.minigrid_env import MiniGridEnv

from distill.world.layouts import Layout, encode_grid, read_layout, things_in
from distill.world.legend import Legend
from distill.world.levels import Level
from distill.world.probing import count_actions, probe
from distill.world.session import Session, is_minigrids
from nlrl.experiment.errors import UserError
from nlrl.experiment.names import match_name

_MAKING = threading.Lock()  # `catch_warnings` is not safe among threads.


class Snapshot(NamedTuple):
    """A level as it starts."""

    fingerprint: bytes
    """The same for two levels that start alike, whatever their seeds."""
    mission: str
    max_steps: int
    layout: Layout | None
    """None where only Gymnasium can play the level."""


class Task:
    """A registered MiniGrid or BabyAI task. `module:Name-v0` imports the module that has it.

    One that is not MiniGrid's own is first played at random, and refused if it cannot be followed.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Expected the name of a task, not {name!r:.60}.")
        _import_module_of(name)
        self.id = find_task_id(name)
        self._snapshots: dict[Level, Snapshot] = {}
        self.legend, self._on_the_way = Legend(), (0.0, 0.0)
        try:
            env = self.make_env()
            if not isinstance(env.unwrapped, MiniGridEnv):
                raise UserError(f"{self.id} is not a MiniGrid task.")
            layers = list(_layers(env))
            with self.refusing():
                self._session = Session(env, self.legend)
                self._session.start(Level(0))
                self.num_actions = count_actions(env)
                if len(layers) > 1 or not is_minigrids(layers[0]):
                    self._on_the_way = probe(self.new_session)
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"{self.id} cannot be made here: {error}") from None
        self.view_size = len(self._session.view)
        self.has_own_rewards = any(map(_may_change_rewards, layers))
        """Whether it may pay anything but what one of MiniGrid's own tasks pays."""

    def new_session(self) -> Session:
        return Session(self.make_env(), self.legend, self._on_the_way)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Names the task in whatever is found wrong with it."""
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.id} cannot be played. {error}") from None

    def make_env(self) -> gymnasium.Env:
        with _MAKING, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(self.id.rpartition(":")[2], disable_env_checker=True)

    def snapshot(self, level: Level) -> Snapshot:
        if level not in self._snapshots:
            self._snapshots[level] = self._take_snapshot(level)
        return self._snapshots[level]

    def _take_snapshot(self, level: Level) -> Snapshot:
        with self.refusing():
            self._session.start(level)
            game, mission = self._session.game, self._session.mission
            layout = read_layout(self._session.env)
            if layout is None:
                self.legend.learn(things_in(game))
        grid = layout.start.grid if layout else encode_grid(game.grid)
        start = f"{game.agent_pos[0]} {game.agent_pos[1]} {game.agent_dir} {mission}"
        fingerprint = hashlib.sha256(grid.astype("<u2").tobytes() + start.encode()).digest()
        return Snapshot(fingerprint, mission, game.max_steps, layout)


def _layers(env: Any) -> Iterator[type]:
    """The classes of an environment's wrappers, and its own, without what Gymnasium adds to all."""
    if type(env) is not gymnasium.wrappers.OrderEnforcing:
        yield type(env)
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _may_change_rewards(layer: Any) -> bool:
    if issubclass(layer, MiniGridEnv):
        return not (is_minigrids(layer.step) and is_minigrids(layer._reward))
    harmless = gymnasium.ObservationWrapper, gymnasium.ActionWrapper, gymnasium.wrappers.TimeLimit
    return not any(layer.step is wrapper.step for wrapper in harmless)


def registered_tasks() -> list[str]:
    """The ids in Gymnasium's registry, other than those of Gymnasium's own environments."""
    makers = {name: spec.entry_point for name, spec in gymnasium.registry.items()}
    homes = {name: str(getattr(maker, "__module__", maker)) for name, maker in makers.items()}
    return [name for name, home in homes.items() if not home.startswith("gymnasium.")]


def find_task_id(name: str) -> str:
    """The id that `name` spells. It may leave out `MiniGrid-`, and the version for the newest.

    This imports nothing, so a name from a file must pass through here before it reaches `Task`.
    """
    module, colon, spelling = name.strip().rpartition(":")
    if module and module not in sys.modules:
        raise UserError(
            f"The task {name!r:.80} needs the module {module!r:.80}, and a file may not run code. "
            "If you trust that module, name the task with --task, or import the module first."
        )
    if spelling in gymnasium.registry and spelling.startswith(("MiniGrid-", "BabyAI-")):
        return module + colon + spelling  # A file may ask this for each of thousands of lines.
    ids = sorted(registered_tasks())
    short_names = {
        short.casefold(): full
        for full in ids
        for versioned in (full, full.removeprefix("MiniGrid-"))
        for short in (versioned, re.sub(r"-v\d+$", "", versioned))
    }
    found = short_names.get(spelling.casefold()) or match_name(spelling[:200], ids, "task")
    return module + colon + found


def checked_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise UserError(f"The seed must be a whole number from 0 up (got {seed!r:.60}).")
    return int(seed)


def _import_module_of(name: str) -> None:
    if module := name.strip().rpartition(":")[0]:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise UserError(f"Cannot import {module!r} ({error}). Is it on PYTHONPATH?") from None
