"""How long `distill`'s commands and functions take as a user calls them."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import distill
from benchmarks.harness import Measurement, in_new_process, peak_host_gb, seconds
from nlrl.experiment.devices import enable_compilation_cache
from nlrl.experiment.metrics import read_metrics

_SHORT = "--task {task} --clone-updates 1 --steps 4096"


class Terminal:
    """Runs commands in `folder`, with a compilation cache there that starts empty."""

    def __init__(self, folder: Path, task: str) -> None:
        self.folder, self.task = folder, task

    def time(self, work: str, name: str, command: str) -> Measurement:
        """One timing of a whole process. `{task}` in the command stands for the task."""
        taken, gigabytes = in_new_process(self._run, command)
        return Measurement(work, name, "s", [taken], host_gb=gigabytes)

    def time_until(self, command: str, has_arrived: Callable[[], bool]) -> float:
        start = time.perf_counter()
        with self._launch(command) as process:
            while not has_arrived():
                if process.poll() is not None and not has_arrived():
                    raise RuntimeError(process.communicate()[0])
                time.sleep(0.02)
            process.kill()
            return time.perf_counter() - start

    def _run(self, command: str) -> tuple[float, float]:
        start = time.perf_counter()
        with self._launch(command) as process:
            said = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(said)
        return time.perf_counter() - start, peak_host_gb(resource.RUSAGE_CHILDREN)

    def _launch(self, command: str) -> subprocess.Popen:
        return subprocess.Popen(
            [sys.executable, "-m", "distill", *command.format(task=self.task).split()],
            cwd=self.folder,
            env=os.environ | {"XDG_CACHE_HOME": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def second_starts(terminal: Terminal, repeats: int) -> Iterator[Measurement]:
    """After a run that fills the cache, and is stopped before its test."""
    out = terminal.folder / "again"

    def new() -> float:
        """The metrics file is opened when cloning ends."""
        shutil.rmtree(out, ignore_errors=True)
        return terminal.time_until(f"run again {_SHORT}", (out / "metrics.jsonl").exists)

    def resumed() -> float:
        shutil.rmtree(out, ignore_errors=True)
        rows = len(read_metrics(shutil.copytree(terminal.folder / "warm", out)))
        command = f"run again {_SHORT} --steps 1G"
        return terminal.time_until(command, lambda: len(read_metrics(out)) > rows)

    work = "A second start of distill run"
    terminal.time_until(f"run warm {_SHORT}", (terminal.folder / "warm/checkpoints/4096").exists)
    yield Measurement(work, "new, to a cloning step", "s", [new() for _ in range(repeats)])
    yield Measurement(work, "resumed, to a PPO round", "s", [resumed() for _ in range(repeats)])


def small_and_large(terminal: Terminal, repeats: int) -> Iterator[Measurement]:
    """Each stage at its usual size and at ten times that, after a run that fills the cache."""
    yield terminal.time("distill's start", "--help", "--help")
    terminal.time("", "", "run warm --task {task} --trajectories 100 --steps 4096")
    for work, unit, command, usual in [
        ("distill collect", "episodes", "collect {0} --task {{task}} --episodes {1}", 10),
        ("distill augment", "trajectories", "augment {0} --trajectories {1}", 20_000),
        ("distill train", "steps", "train {0} --steps {1}", 50_000),
    ]:
        for size, folder in (usual, "small"), (10 * usual, "large"):
            yield terminal.time(work, f"{size:,} {unit}", command.format(folder, size))
    for folder in "small", "large":
        yield terminal.time("distill eval", f"the {folder} run", f"eval {folder}")
    yield from in_new_process(_library, terminal.task, terminal.folder / "small", repeats)


def _library(name: str, run: Path, repeats: int) -> list[Measurement]:
    def measure(work: str, size: str, call: Callable[[], object]) -> Measurement:
        first, samples = seconds(call), [seconds(call, 0.1) for _ in range(repeats)]
        return Measurement(work, size, "s", samples, compile_seconds=max(first - min(samples), 0))

    enable_compilation_cache()
    task, policy = distill.Task(name), distill.load_policy(run)
    shown, (observation, _) = distill.load_demonstrations(run), task.make_env().reset(seed=0)
    act = partial(policy.act, observation, policy.initial_state())
    found = [
        measure("A policy", "load_policy", partial(distill.load_policy, run)),
        measure("A policy", "act", act),
    ]
    for scale in 1, 10:
        turns, settings = np.zeros(100 * scale, int), distill.Settings(trajectories=2000 * scale)
        replay, augment = partial(distill.replay, name, 0, turns), partial(distill.augment, shown)
        found += [
            measure("distill.replay", f"{len(turns):,} actions", replay),
            measure("distill.augment", f"{settings.trajectories:,}", partial(augment, settings)),
        ]
    return found
