"""Trains the students of one or more runs: clones, fine-tunes, validates and keeps checkpoints."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Protocol

import jax
import numpy as np

from distill.demos.trajectories import Trajectories
from distill.settings import Settings
from distill.student.acting import init_params
from distill.student.cloning import cloning_updates
from distill.student.evaluation import evaluate_each
from distill.student.network import Params
from distill.student.policy import CLONE_FILE, POLICY_FILE, Policy, save_policy
from distill.student.together import for_each
from distill.student.tuning import TuningState, keep_best, start_tuning, tune_round, with_actors
from distill.world.hosted import HostedWorld
from distill.world.interface import World
from distill.world.splits import Splits
from distill.world.tasks import Task
from nlrl.experiment.devices import default_device
from nlrl.experiment.errors import UserError
from nlrl.experiment.metrics import MetricsLog
from nlrl.experiment.progress import ProgressBar
from nlrl.experiment.run_folder import RunFolder
from nlrl.experiment.signals import StopRequest

# A tenth of the time so far, within these bounds. TensorStore keeps some 20 kB from each save.
SECONDS_BETWEEN_SAVES = 10, 300
_REPORT_EVERY = 20  # Reading a loss waits for the device.
# A policy that fails runs to the time limit on every layout, and could cost far more to validate
# than to train. One that solves its task seldom needs this many steps for each layout.
_VALIDATION_STEPS_A_LAYOUT = 128

_Metrics = Mapping[str, jax.Array]


class Run(Protocol):
    """What training needs of a run."""

    folder: RunFolder
    settings: Settings
    task: Task

    @property
    def trajectories(self) -> Trajectories: ...
    @property
    def splits(self) -> Splits: ...
    @property
    def world(self) -> World: ...
    @property
    def test_world(self) -> World: ...
    @property
    def reward_scale(self) -> float | None: ...
    def progress(self, title: str, total: int, done: int = 0) -> ProgressBar: ...


class _Student:
    """One run's state, and its log."""

    def __init__(self, run: Run, state: TuningState, log: MetricsLog) -> None:
        self.run, self.state, self.log = run, state, log

    @property
    def updates(self) -> int:
        return int(self.state.updates)

    @property
    def steps(self) -> int:
        return self.updates * self.run.settings.update_steps

    def save(self) -> None:
        run, state = self.run, self.state
        _require_finite(state.learner.params, "--learning-rate")
        history = run.world.history() if isinstance(run.world, HostedWorld) else None
        run.folder.save(self.steps, state._asdict() | ({"history": history} if history else {}))
        for name, params in (CLONE_FILE, state.cloned_params), (POLICY_FILE, state.best_params):
            policy = Policy(params, run.settings.temperature, run.task.num_actions, run.task.legend)
            save_policy(run.folder.path / name, policy)


def train(runs: Sequence[Run]) -> None:
    """Trains or resumes `runs`, which may differ only in their seeds, together under `vmap`."""
    new = [run for run in runs if run.folder.checkpoints.latest_step() is None]
    clones = dict(zip(new, _clone(new) if new else [], strict=True))
    with ExitStack() as logs:
        students = [_enrol(run, clones.get(run), logs.enter_context) for run in runs]
        if new:
            _validate([student for student in students if student.run in new], [{}] * len(new))
        for student in students:
            student.save()
        if behind := _unfinished(students):
            _fine_tune(behind)


def _clone(runs: Sequence[Run]) -> list[Params]:
    settings, firsts = runs[0].settings, [_first_params(run) for run in runs]
    if not settings.clone_updates:
        return firsts
    pupils = [(p, run.trajectories, run.settings.seed) for p, run in zip(firsts, runs, strict=True)]
    updates = cloning_updates(pupils, settings, runs[0].reward_scale)
    with runs[0].progress("cloning", settings.clone_updates) as bar, ThreadPoolExecutor() as spare:
        for done, (clones, losses) in enumerate(updates, 1):
            if done == _REPORT_EVERY and settings.total_updates:
                # A round of no updates compiles PPO on an idle core. Any fault will come again.
                firsts = [_first_state(*pair) for pair in zip(runs, clones, strict=True)]
                _hand_to(spare, _round, runs, firsts, 0)
            if done % _REPORT_EVERY == 0 or done == settings.clone_updates:
                _require_finite(losses, "--clone-learning-rate")
                bar.update(done, f"loss {np.mean(jax.device_get(losses)):.3f}")
    _require_finite(clones, "--clone-learning-rate")
    return clones


def _require_finite(tree: Any, flag: str) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree))):
        raise UserError(f"Training diverged, and nothing of that is saved. Try a lower {flag}.")


def _first_params(run: Run) -> Params:
    return init_params(jax.random.key(run.settings.seed), run.settings.width, run.task.view_size)


def _first_state(run: Run, params: Params, updates: Any = 0) -> TuningState:
    state = start_tuning(params)._replace(updates=np.int32(updates))
    member, shared = (state, jax.random.key(run.settings.seed)), (run.world, run.splits.training)
    return for_each(with_actors, [member], *shared, envs=run.settings.envs)[0]


def _resumed_state(run: Run) -> TuningState:
    checkpoints = run.folder.checkpoints
    stored = checkpoints.load()
    first = _first_state(run, _first_params(run), stored["updates"])._asdict()
    # A checkpoint of an earlier release holds no actors, and so goes on with new episodes.
    loaded = checkpoints.load({name: first.get(name, stored[name]) for name in stored})
    if history := loaded.pop("history", None):
        assert isinstance(run.world, HostedWorld)
        run.world.play_again(**history)
    return TuningState(**first | loaded)


def _enrol(run: Run, clone: Params | None, keep_open: Callable[[Any], MetricsLog]) -> _Student:
    if clone is None:
        state = _resumed_state(run)
        steps = int(state.updates) * run.settings.update_steps
    else:
        state, steps = _first_state(run, clone), -1
    log = MetricsLog(run.folder.path, "steps", steps, run.settings.wandb_project)
    return _Student(run, state, keep_open(log))


def _unfinished(students: Sequence[_Student]) -> list[_Student]:
    return [each for each in students if each.updates < each.run.settings.total_updates]


def _fine_tune(students: Sequence[_Student]) -> None:
    run, started = students[0].run, time.monotonic()
    saved_at = started
    bar = run.progress("PPO", run.settings.total_updates, min(each.updates for each in students))
    with StopRequest() as stop, bar, ThreadPoolExecutor(1) as spare:
        for moved, metrics in _in_rounds(students, spare):
            _validate(moved, metrics)
            best = max(float(each.state.best_return) for each in students)
            bar.update(min(each.updates for each in students), f"best validation return {best:.3f}")
            if stop:
                break
            pause = np.clip((saved_at - started) / 10, *SECONDS_BETWEEN_SAVES)
            if time.monotonic() - saved_at > pause:
                for student in moved:
                    student.save()
                saved_at = time.monotonic()
        for student in students:
            student.save()


def _in_rounds(
    students: Sequence[_Student], spare: Executor
) -> Iterator[tuple[Sequence[_Student], list[_Metrics]]]:
    """Those that a round has moved on, and its metrics. `spare` is by then at the next round."""
    # A checkpoint reads Farama's environments, so they may not run ahead of it.
    may_overlap, ahead = not isinstance(students[0].run.world, HostedWorld), None
    while moved := students:
        rounds = (ahead or _hand_to(spare, _tune, moved)).result()
        for student, (tuned, _) in zip(moved, rounds, strict=True):
            best = {name: getattr(student.state, name) for name in ("best_params", "best_return")}
            student.state = tuned._replace(**best)
        if (students := _unfinished(moved)) and may_overlap:
            ahead = _hand_to(spare, _tune, students)
        yield moved, [metrics for _, metrics in rounds]


def _hand_to(spare: Executor, function: Callable, *arguments: Any) -> Future:
    """JAX runs each thread's programs in turn, so only another thread can keep a core busy."""
    device = default_device()  # That, too, is each thread's own.

    def call() -> Any:
        with jax.default_device(device):
            return jax.block_until_ready(function(*arguments))

    return spare.submit(call)


def _tune(students: Sequence[_Student]) -> list[tuple[TuningState, _Metrics]]:
    settings = students[0].run.settings
    stride = max(settings.validate_every // settings.update_steps, 1)
    return _round([each.run for each in students], [each.state for each in students], stride)


def _round(runs: Sequence[Run], states: Sequence[TuningState], stride: int) -> list:
    settings, total = runs[0].settings.for_learning(), runs[0].settings.total_updates
    members = [
        (state, jax.random.key(run.settings.seed), min(int(state.updates) + stride, total))
        for run, state in zip(runs, states, strict=True)
    ]
    shared = total, runs[0].world, runs[0].splits.training
    return for_each(
        tune_round, members, *shared, settings=settings, reward_scale=runs[0].reward_scale
    )


def _validate(students: Sequence[_Student], metrics: Sequence[_Metrics]) -> None:
    run, params = students[0].run, [each.state.learner.params for each in students]
    levels = run.splits.validation
    step_limit = _VALIDATION_STEPS_A_LAYOUT * len(levels)
    played = evaluate_each(params, run.test_world, levels, run.settings.temperature, step_limit)
    for student, (returns, _), others in zip(students, played, metrics, strict=True):
        student.state = keep_best(student.state, returns.mean())
        row = {"validation_return": returns.mean(), "validation_episodes": len(returns), **others}
        values = {name: float(value) for name, value in row.items()}
        if np.isnan(values.get("training_return", 0)):
            del values["training_return"]
        _require_finite(values, "--learning-rate")
        student.log.write(student.steps, values)
