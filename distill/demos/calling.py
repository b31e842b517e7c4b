"""Has a language model play several episodes at once, or infer their waypoints."""

import dataclasses
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from distill.demos.inference import infer_with_model
from distill.settings import Settings
from distill.teacher.agent import play_episode
from distill.teacher.demonstration import Demonstration, Usage
from distill.teacher.llm.calls import Model
from distill.teacher.llm.dialogue import Dialogue
from distill.teacher.llm.page import PAGES_FOLDER, write_page
from distill.teacher.llm.providers import connect
from distill.teacher.llm.store import REPLIES_FOLDER, NotAsked, ReplyStore
from distill.teacher.llm.teacher import ModelTeacher
from distill.world.tasks import Task
from nlrl.experiment.signals import StopRequest

Job = int | Demonstration
"""A seed to play, or an episode that needs waypoints."""


class ModelCrew:
    """Whatever stops it, the calls that are under way are finished and stored in `folder`."""

    def __init__(
        self, task: Task, settings: Settings, folder: Path, show: Callable[[Usage], None]
    ) -> None:
        self._task, self._settings, self._folder, self._show = task, settings, folder, show
        self._store = ReplyStore(folder / REPLIES_FOLDER, connect(settings), settings)

    def do(self, jobs: Mapping[int, Job], keep: Callable[[int, Demonstration], None]) -> None:
        """Hands each job's number and episode to `keep`, in order."""
        pool, halted = ThreadPoolExecutor(self._settings.concurrency), self._store.halted
        with StopRequest(then=halted.set):
            try:
                futures = {n: pool.submit(self._try, n, job) for n, job in jobs.items()}
                for number, future in futures.items():
                    if (shown := self._outcome(future)) is None:
                        break
                    keep(number, shown)
            except Exception:
                halted.set()
                wait(futures.values())
                raise
            finally:
                halted.set()
                pool.shutdown(wait=False)  # A second Ctrl-C waits for no call.
            for future in futures.values():
                self._outcome(future)  # Raises the fault that halted the others.

    def _outcome(self, future: Future) -> Demonstration | None:
        while not future.done():
            wait([future], timeout=0.2)
            self._show(self._store.spent)
        return future.result()

    def _try(self, number: int, job: Job) -> Demonstration | None:
        finished = (
            self._store.find_episode(number, self._task.id, job) if isinstance(job, int) else None
        )
        try:
            shown, dialogue = self._work(job, self._store.for_episode(number, may_ask=not finished))
            shown = shown.model_copy(update={"usage": dialogue.usage})
            if isinstance(job, int):
                self._store.keep_episode(number, shown)
            write_page(self._folder / PAGES_FOLDER / f"{number:03}.html", shown, dialogue.exchanges)
        except NotAsked:
            return finished
        except BaseException:
            self._store.halted.set()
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
