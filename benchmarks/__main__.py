"""Runs every benchmark that this machine allows, in about ten minutes, or one with --quick."""

import dataclasses
from collections.abc import Iterator

from benchmarks import atari, commands, minigrid, output, tokens
from benchmarks.harness import Measurement, Options, in_new_process
from nlrl.networks.arithmetic import choose_arithmetic

CPU_BATCH_SIZE = 4
"""A CPU computes a batch a piece at a time, so this gives the rates of a full one much sooner."""


def measure(options: Options) -> Iterator[Measurement]:
    shared = dataclasses.asdict(options)
    is_slow = not options.quick and in_new_process(choose_arithmetic).on_host
    sizes = (CPU_BATCH_SIZE,) if is_slow else ()
    yield from atari.measure(atari.Options(**shared, batch_size=sizes, recall=False))
    yield from minigrid.measure(minigrid.Options(**shared))
    yield from tokens.measure(tokens.Options(**shared))
    if not options.quick:
        yield from commands.measure(dataclasses.replace(commands.Options(**shared), quick=is_slow))


if __name__ == "__main__":
    output.main("all", __doc__, Options, measure)
