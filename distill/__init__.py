"""From a few episodes of a teacher's play to a small policy, on MiniGrid.

Each name loads its module on first use, so importing the package loads neither JAX nor MiniGrid.
"""

from typing import TYPE_CHECKING

from nlrl.experiment.exports import import_on_use

if TYPE_CHECKING:
    from distill.comparison.running import compare as compare
    from distill.comparison.settings import CompareSettings as CompareSettings
    from distill.demos.augmentation import augment as augment
    from distill.demos.file import load_demonstrations as load_demonstrations
    from distill.demos.file import save_demonstrations as save_demonstrations
    from distill.demos.inference import infer_waypoints as infer_waypoints
    from distill.pipeline import run as run
    from distill.settings import Settings as Settings
    from distill.student.policy import load_policy as load_policy
    from distill.teacher.agent import play_episode as play_episode
    from distill.teacher.llm.providers import connect as connect
    from distill.teacher.llm.store import ReplyStore as ReplyStore
    from distill.teacher.llm.teacher import ModelTeacher as ModelTeacher
    from distill.teacher.scripted import ScriptedTeacher as ScriptedTeacher
    from distill.world.replay import replay as replay
    from distill.world.tasks import Task as Task

_HOMES = {
    "CompareSettings": "comparison.settings",
    "ModelTeacher": "teacher.llm.teacher",
    "ReplyStore": "teacher.llm.store",
    "ScriptedTeacher": "teacher.scripted",
    "Settings": "settings",
    "Task": "world.tasks",
    "augment": "demos.augmentation",
    "compare": "comparison.running",
    "connect": "teacher.llm.providers",
    "infer_waypoints": "demos.inference",
    "load_demonstrations": "demos.file",
    "load_policy": "student.policy",
    "play_episode": "teacher.agent",
    "replay": "world.replay",
    "run": "pipeline",
    "save_demonstrations": "demos.file",
}
__all__ = list(_HOMES)
__getattr__ = import_on_use(__name__, _HOMES)
