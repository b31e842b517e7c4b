"""Runs every benchmark that this machine allows, in about ten minutes, or one with --quick."""

import dataclasses
from collections.abc import Iterator

from benchmarks import atari, commands, minigrid, output, tokens
from benchmarks.harness import Measurement, Options


def measure(options: Options) -> Iterator[Measurement]:
    shared = dataclasses.asdict(options)
    yield from atari.measure(
        atari.Options(
            **shared,
            baseline=not options.quick,
            baseline_for=("3d-nonlocal",),
            pytorch=() if options.quick else ("float32",),
            recall=False,
        )
    )
    yield from minigrid.measure(minigrid.Options(**shared, whole_peer=False))
    yield from tokens.measure(tokens.Options(**shared))
    if not options.quick:
        yield from commands.starts(commands.Options(**shared))


if __name__ == "__main__":
    output.main("all", __doc__, Options, measure)
