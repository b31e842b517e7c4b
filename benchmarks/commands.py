"""How long `nlrl`'s commands take as a user runs them, on a small job and on one ten times that."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic.dataclasses import dataclass

from benchmarks import harness, output
from benchmarks.harness import Measurement, in_new_process, seconds
from nlrl.experiment.checkpoints import Checkpoints
from nlrl.experiment.run_folder import write_settings
from nlrl.experiment.settings import STRICT
from nlrl.impala.settings import Settings

ROWS_IN_A_RUN = 5000
"""About those of 200M frames with 512 emulators."""


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Options(harness.Options):
    game: str = Settings.game
    """Any of EnvPool's Atari games."""


def measure(options: Options) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder, repeats = Path(name), range(options.repeats)
        helping = partial(_run, folder, "--help")
        yield Measurement("nlrl's start", "--help", "s", [seconds(helping) for _ in repeats])
        starts = [_start(folder, options.game) for _ in range(1 + options.repeats)]
        yield Measurement("nlrl's start", "train, first", "s", starts[:1])
        yield Measurement("nlrl's start", "train, again", "s", starts[1:])
        if not options.quick:
            yield from _jobs(folder, options)


def _jobs(folder: Path, options: Options) -> Iterator[Measurement]:
    """Each runs once beforehand, so that its programs are in the compilation cache."""
    _run(folder, "train", "--game", options.game, "--frames", "1", "--out", "run")
    yield from in_new_process(_checkpoints, folder / "run", options.repeats)
    for count in 6, 60:
        _invent_runs(folder / str(count), count)
    for work, unit, command, small in [
        ("nlrl eval", "games", "eval run --episodes {}", 4),
        ("nlrl explain", "moments", "explain run --moment 0 --moments {}", 16),
        ("nlrl report", "runs", "report {}", 6),
    ]:
        _run(folder, *command.format(small).split())
        for size in small, 10 * small:
            taken = seconds(partial(_run, folder, *command.format(size).split()))
            yield Measurement(work, f"{size} {unit}", "s", [taken])


def _start(folder: Path, game: str) -> float:
    """Seconds to the first step of a new run. Its metrics file is opened just before that."""
    out, started = Path(tempfile.mkdtemp(dir=folder)), time.perf_counter()
    with _launch(folder, "train", "--game", game, "--out", str(out)) as process:
        while not (out / "metrics.jsonl").exists():
            if process.poll() is not None:
                raise RuntimeError(process.communicate()[0])
            time.sleep(0.01)
        process.kill()
        return time.perf_counter() - started


def _checkpoints(run: Path, repeats: int) -> list[Measurement]:
    stored, copies = Checkpoints(run / "checkpoints"), Checkpoints(run / "copies")
    state = stored.load()
    saves = [seconds(partial(copies.save, step, state)) for step in range(repeats)]
    return [
        Measurement("A checkpoint", "save", "s", saves),
        Measurement("A checkpoint", "load", "s", [seconds(copies.load) for _ in saves]),
    ]


def _invent_runs(folder: Path, count: int) -> None:
    """The files of finished runs, with made-up scores, for timing a report."""
    rows = [{"frames": 40_000 * i, "games": 3, "score": i % 7} for i in range(1, ROWS_IN_A_RUN + 1)]
    for seed in range(count):
        settings = Settings(seed=seed)
        (run := folder / settings.name).mkdir(parents=True)
        write_settings(run / "config.yaml", settings)
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (run / "result.json").write_text("{}")
        (run / "eval.json").write_text(json.dumps({"frames": settings.frames, "scores": [seed]}))


def _run(folder: Path, *arguments: str) -> None:
    with _launch(folder, *arguments) as process:
        said = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(said)


def _launch(folder: Path, *arguments: str) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", "nlrl", *arguments],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


if __name__ == "__main__":
    output.main("commands", __doc__, Options, measure)
