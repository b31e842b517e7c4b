"""How fast each network trains on Atari, beside the emulator alone and a plain baseline."""

import argparse
import dataclasses
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass
from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks import atari_measures as measure
from nlrl.experiment.command_line import (
    Parser,
    add_settings_flags,
    run_command,
    settings_from_flags,
)
from nlrl.experiment.files import write_json
from nlrl.experiment.names import match_name
from nlrl.experiment.settings import STRICT, Count
from nlrl.impala.settings import Settings
from nlrl.networks.actor_critic import NETWORKS

COLUMNS = {
    "end_to_end": ("End to end\nframes/s", "{:,.0f}"),
    "speed_up": ("Against\nplain", "{:.1f}×"),
    "share_of_emulator": ("Of the\nemulator", "{:.1%}"),
    "share_of_limit": ("Of the\nlimit", "{:.0%}"),
    "learner": ("Learner\nframes/s", "{:,.0f}"),
    "actor_latency_ms": ("Actor\nms", "{:,.1f}"),
    "host_gb": ("Host\nGB", "{:.1f}"),
    "device_gb": ("Device\nGB", "{:.1f}"),
    "compile_seconds": ("Compile\ns", "{:.0f}"),
    "recall": ("Recall\nscore", "{:.1%}"),
}


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Options:
    game: str = Settings.game
    """Any of EnvPool's Atari games."""
    batch_size: Count = Settings.batch_size
    """Unrolls in an update."""
    seconds: NonNegativeFloat = 20
    """Least time for an end-to-end figure. Those of the parts take less."""
    baseline: bool = True
    """Also run the plain baseline, which takes most of the time and memory on a CPU."""
    recall: bool = True
    """Also train and score each network on Recall."""
    recall_frames: Count = 300_000
    """The budget on Recall."""
    out: Path = Path("runs/benchmarks/atari.json")
    """Where the figures go."""


def run(options: Options, networks: list[str]) -> dict[str, Any]:
    settings = Settings(game=options.game, batch_size=options.batch_size)
    results = _in_new_process(measure.machine, settings)
    results["emulator"] = _in_new_process(measure.emulator_alone, settings, options.seconds / 2)
    results["networks"] = {}
    for name in networks:
        print(f"Measuring {name}", file=sys.stderr)
        chosen = dataclasses.replace(settings, network=name)
        ours = _in_new_process(measure.training, chosen, options.seconds, False)
        ours |= _shares(ours, results["emulator"])
        results["networks"][name] = {"ours": ours}
        if options.baseline:
            plain = _in_new_process(measure.training, chosen, options.seconds, True)
            ours["speed_up"] = ours["end_to_end"] / plain["end_to_end"]
            results["networks"][name]["plain"] = plain
        if options.recall:
            ours["recall"] = _in_new_process(measure.recall_score, name, options.recall_frames)
    return {"options": dataclasses.asdict(options) | {"out": str(options.out)}, **results}


def _shares(figures: dict[str, float], emulator: float) -> dict[str, float]:
    """The limit is perfect overlap: the slower of the emulator alone and the network alone."""
    limit = min(emulator, 1 / (1 / figures["learner"] + 1 / figures["actor"]))
    return {
        "share_of_emulator": figures["end_to_end"] / emulator,
        "share_of_limit": figures["end_to_end"] / limit,
    }


def _in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """So that peak memory and compile time are each measurement's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def make_table(results: dict[str, Any]) -> Table:
    rows = [
        (name if variant == "ours" else "  plain", figures)
        for name, variants in results["networks"].items()
        for variant, figures in variants.items()
    ]
    hardware = results["hardware"]
    title = (
        f"{results['game']} on {hardware['devices'][0]} with {hardware['usable_cpus']} CPUs. "
        f"The emulator alone: {results['emulator']:,.0f} frames/s."
    )
    keys = [key for key in COLUMNS if key in rows[0][1]]
    columns = [Column(COLUMNS[key][0], justify="right") for key in keys]
    table = Table("Network", *columns, title=title, box=box.SIMPLE_HEAD)
    for name, figures in rows:
        table.add_row(
            name, *(COLUMNS[k][1].format(figures[k]) if k in figures else "" for k in keys)
        )
    return table


def _main(arguments: argparse.Namespace) -> None:
    options = settings_from_flags(Options, arguments)
    networks = [match_name(name, NETWORKS, "network") for name in arguments.networks]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = run(options, networks)
    write_json(options.out, results)
    Console(width=120).print(make_table(results))


if __name__ == "__main__":
    parser = Parser(prog="python -m benchmarks.atari", description=__doc__)
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), help="(default: all six)")
    add_settings_flags(parser, Options, config=False)
    parser.set_defaults(handler=_main)
    sys.exit(run_command(parser))
