"""Times whole commands, each in a process of its own."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import Measurement, in_new_process, peak_host_gb


@dataclass(frozen=True)
class Terminal:
    """Runs `program` in `folder`, with a compilation cache there that starts empty."""

    program: str
    folder: Path
    words: dict[str, str] = field(default_factory=dict)
    """What `{name}` stands for in a command."""

    def time(self, work: str, name: str, command: str, repeats: int = 1) -> Measurement:
        taken, gigabytes = in_new_process(self._run_often, command, repeats)
        return Measurement(work, name, "s", taken, host_gb=gigabytes)

    def time_until(self, command: str, has_arrived: Callable[[], bool]) -> float:
        start = time.perf_counter()
        with self._launch(command) as process:
            while not has_arrived():
                if process.poll() is not None and not has_arrived():
                    raise RuntimeError(process.communicate()[0])
                time.sleep(0.02)
            process.kill()
            return time.perf_counter() - start

    def run(self, command: str) -> float:
        start = time.perf_counter()
        with self._launch(command) as process:
            said = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(said)
        return time.perf_counter() - start

    def _run_often(self, command: str, repeats: int) -> tuple[list[float], float]:
        return [self.run(command) for _ in range(repeats)], peak_host_gb(resource.RUSAGE_CHILDREN)

    def _launch(self, command: str) -> subprocess.Popen:
        words = [word.format(**self.words) for word in command.split()]
        return subprocess.Popen(
            [sys.executable, "-m", self.program, *words],
            cwd=self.folder,
            env=os.environ | {"XDG_CACHE_HOME": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
