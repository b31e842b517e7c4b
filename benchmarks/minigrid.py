"""The speed of the MiniGrid half: `python -m benchmarks.minigrid [stepping] [replay] [run]`."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import distill
from benchmarks.minigrid_stepping import OURS, SIMULATORS, TASK
from nlrl.experiment.devices import describe_machine
from nlrl.experiment.files import write_json

_STEPS = 256
_COMMON_ACTIONS = 6  # XLand-MiniGrid has no `done`.


def time_stepping(arguments: argparse.Namespace) -> dict[str, Any]:
    """Steps a second. The simulators take turns, so that a busy spell slows them all."""
    shape = (_STEPS, arguments.envs)
    actions = np.random.default_rng(0).integers(_COMMON_ACTIONS, size=shape, dtype=np.int32)
    players = {}
    for name, make in SIMULATORS.items():
        try:
            players[name] = make(actions)
        except ImportError as error:
            print(f"stepping  {name}: skipped ({error})")
    _, *rounds = [
        [_seconds(play) for play in players.values()] for _ in range(1 + arguments.repeats)
    ]
    rates = dict(zip(players, (actions.size / np.array(rounds)).T.tolist(), strict=True))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    for name, values in rates.items():
        ratio = "" if name == OURS else f"; ours is {medians[OURS] / medians[name]:.1f}× that"
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"stepping  {name}: {medians[name]:,.0f} steps/s ({spread}){ratio}")
    return {"steps_per_second": rates}


def time_replay(arguments: argparse.Namespace) -> dict[str, Any]:
    """All of `distill.augment`: finding variants, replaying them and packing those that pass."""
    task, settings = distill.Task(arguments.task), distill.Settings()
    teacher = distill.ScriptedTeacher()
    shown = [distill.play_episode(task, seed, teacher) for seed in range(settings.episodes)]
    counts: list[int] = []

    def augment() -> None:
        counts.append(len(distill.augment(shown, settings).lengths))

    first, *later = [_seconds(augment) for _ in range(1 + arguments.repeats)]
    print(
        f"replay    {counts[0]:,} trajectories in {first:.1f} s with compilation, "
        f"then {statistics.median(later):.1f} s ({min(later):.1f} to {max(later):.1f})"
    )
    return {"trajectories": counts[0], "first_seconds": first, "seconds": later}


def time_run(arguments: argparse.Namespace) -> dict[str, Any]:
    """The default `distill run`, from the start of its process, with nothing compiled before."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "distill", "run", "--task", arguments.task]
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        start = time.perf_counter()
        subprocess.run([*command, "--out", f"{scratch}/run"], env=environment, check=True)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"run       {seconds:.0f} s, at most {gigabytes:.2f} GB")
    return {"seconds": seconds, "peak_gigabytes": gigabytes}


# `run` goes first: a child's peak memory starts from that of its parent.
PARTS = {"run": time_run, "replay": time_replay, "stepping": time_stepping}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="Which to time (default: all).")
    parser.add_argument("--task", default=TASK, help="The task of `replay` and `run`.")
    parser.add_argument("--envs", type=int, default=1024, help="Environments in `stepping`.")
    parser.add_argument("--repeats", type=int, default=5, help="Timings after the first.")
    parser.add_argument("--json", type=Path, metavar="FILE", help="Also write the figures here.")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= PARTS.keys() or min(arguments.envs, arguments.repeats) < 1:
        parser.error(f"the parts are {', '.join(PARTS)}, and counts must be at least 1")
    chosen = [name for name in PARTS if name in (arguments.parts or PARTS)]
    results = {name: PARTS[name](arguments) for name in chosen}
    if arguments.json:
        write_json(arguments.json, {**results, **describe_machine()})


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
