"""Has a language model play several episodes at once, or infer their waypoints."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from distill.demos.inference import infer_with_model
from distill.settings import Settings
from distill.teacher.agent import play_episode
from distill.teacher.demonstration import Demonstration, Usage
from distill.teacher.llm.dialogue import Dialogue
from distill.teacher.llm.page import PAGES_FOLDER, write_page
from distill.teacher.llm.providers import Model, Reply, Request, connect
from distill.teacher.llm.store import REPLIES_FOLDER, ReplyStore
from distill.teacher.llm.teacher import ModelTeacher
from distill.world.tasks import Task
from nlrl.experiment.signals import StopRequest

Job = int | Demonstration
"""A seed to play, or an episode that needs waypoints."""


class _Halted(Exception):
    """Another episode has met a fault, or the user has asked to stop."""


class ModelCrew:
    """Whatever stops it, the calls that are under way are finished and stored in `folder`."""

    def __init__(
        self, task: Task, settings: Settings, folder: Path, show: Callable[[Usage], None]
    ) -> None:
        self._task, self._settings, self._folder, self._show = task, settings, folder, show
        self._model, self._halted, self._stop = connect(settings), threading.Event(), StopRequest()
        self._store = ReplyStore(folder / REPLIES_FOLDER, self._ask, settings)

    def do(self, jobs: Mapping[int, Job], keep: Callable[[int, Demonstration], None]) -> None:
        """Hands each job's number and episode to `keep`, in order."""
        with self._stop, ThreadPoolExecutor(self._settings.concurrency) as pool:
            futures = {number: pool.submit(self._try, number, job) for number, job in jobs.items()}
            try:
                for number, future in futures.items():
                    if (shown := future.result()) is None:
                        break
                    keep(number, shown)
            finally:
                self._halted.set()
            for future in futures.values():
                future.result()  # Raises the fault that halted the others.

    def _ask(self, request: Request) -> Reply:
        if self._halted.is_set() or self._stop:
            raise _Halted
        self._show(self._store.spent)
        return self._model(request)

    def _try(self, number: int, job: Job) -> Demonstration | None:
        try:
            shown, dialogue = self._work(job, self._store.for_episode(number))
            shown = shown.model_copy(update={"usage": dialogue.usage})
            write_page(self._folder / PAGES_FOLDER / f"{number:03}.html", shown, dialogue.exchanges)
        except _Halted:
            return None
        except BaseException:
            self._halted.set()
            raise
        return shown

    def _work(self, job: Job, model: Model) -> tuple[Demonstration, Dialogue]:
        if isinstance(job, Demonstration):
            whole_map = dataclasses.replace(self._settings, overlay=True, relative_positions=True)
            dialogue = Dialogue(model, whole_map)
            return infer_with_model(job, self._task, dialogue, whole_map), dialogue
        teacher = ModelTeacher(model, self._settings)
        shown = play_episode(self._task, job, teacher, interrupt=self._settings.interrupt)
        return shown, teacher.dialogue
