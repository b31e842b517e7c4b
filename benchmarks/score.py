"""How long `nlrl train` takes to reach a score, from the start of its process. Meant for a GPU."""

from collections.abc import Iterator
from pathlib import Path

from pydantic.dataclasses import dataclass

from benchmarks import harness, output
from benchmarks.harness import Measurement
from benchmarks.terminal import open_terminal
from nlrl.experiment.metrics import read_metrics
from nlrl.experiment.settings import STRICT, load_settings
from nlrl.impala.report import RECENT_GAMES, Summary
from nlrl.impala.settings import Settings


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Options(harness.Options):
    preset: Path = Path("configs/nlrl/short.yaml")
    """The settings of the runs. Each repeat takes the next seed."""
    score: float = 300
    """The mean that the latest 100 games must reach."""


def measure(options: Options) -> Iterator[Measurement]:
    settings = load_settings(Settings, options.preset)
    seeds = range(settings.seed, settings.seed + (1 if options.quick else options.repeats))
    work = f"{settings.game} to a score of {options.score:g}"
    yield Measurement(work, settings.network, "s", [_time_a_run(options, seed) for seed in seeds])


def has_reached(score: float, rows: list[dict]) -> bool:
    """A few lucky games do not count."""
    if sum(row["games"] for row in rows) < RECENT_GAMES:
        return False
    return (Summary(rows[-1]["frames"], rows).score or 0) >= score


def _time_a_run(options: Options, seed: int) -> float:
    with open_terminal("nlrl", preset=str(options.preset.resolve())) as terminal:
        return terminal.time_until(
            f"train --config {{preset}} --seed {seed} --out run",
            lambda: has_reached(options.score, read_metrics(terminal.folder / "run")),
            pause=0.5,
        )


if __name__ == "__main__":
    output.main("score", __doc__, Options, measure)
