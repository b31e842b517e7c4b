"""From a few episodes of a teacher's play to a small policy, on MiniGrid.

Each name loads its module on first use, so importing the package loads neither JAX nor MiniGrid.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distill.demos.augmentation import augment
    from distill.demos.file import load_demonstrations, save_demonstrations
    from distill.pipeline import run
    from distill.settings import Settings
    from distill.student.policy import load_policy
    from distill.teacher.agent import play_episode
    from distill.teacher.scripted import ScriptedTeacher
    from distill.world.replay import replay
    from distill.world.tasks import Task

__all__ = [
    "ScriptedTeacher",
    "Settings",
    "Task",
    "augment",
    "load_demonstrations",
    "load_policy",
    "play_episode",
    "replay",
    "run",
    "save_demonstrations",
]

_HOMES = {
    "ScriptedTeacher": "teacher.scripted",
    "Settings": "settings",
    "Task": "world.tasks",
    "augment": "demos.augmentation",
    "load_demonstrations": "demos.file",
    "load_policy": "student.policy",
    "play_episode": "teacher.agent",
    "replay": "world.replay",
    "run": "pipeline",
    "save_demonstrations": "demos.file",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
