"""The `nlrl` command. Each handler imports what it needs, so that `--help` is quick."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from nlrl.analysis.settings import EvalSettings
from nlrl.experiment.command_line import (
    Parser,
    add_settings_flags,
    run_command,
    settings_from_flags,
)
from nlrl.impala.settings import Settings


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="nlrl", description="IMPALA with long-range networks, on Atari.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "Train an agent. The same command resumes, and a larger --frames continues."
    train = commands.add_parser("train", help=about, description=about)
    train.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="The run's folder. (default: runs/GAME-NETWORK-SEED)",
    )
    add_settings_flags(train, Settings)
    train.set_defaults(handler=_train)

    about = "Score a run's newest checkpoint over whole games, and write eval.json."
    evaluate = commands.add_parser("eval", help=about, description=about)
    evaluate.add_argument("run", type=Path, help="The folder of a training run.")
    add_settings_flags(evaluate, EvalSettings, config=False)
    evaluate.set_defaults(handler=_evaluate)

    return run_command(parser, argv)


def _train(arguments: argparse.Namespace) -> None:
    settings = settings_from_flags(Settings, arguments)

    from nlrl.impala.runs import complete_settings

    named = complete_settings(settings)
    out = arguments.out or Path("runs", f"{named.game}-{named.network}-{named.seed}")

    from nlrl.impala.training import train

    result = train(settings, out)
    print(f"{out}: trained on {result['frames']:,} frames in {result['seconds']:,.0f} s.")


def _evaluate(arguments: argparse.Namespace) -> None:
    settings = settings_from_flags(EvalSettings, arguments)

    from nlrl.analysis.evaluation import evaluate

    result = evaluate(arguments.run, **dataclasses.asdict(settings))
    low, high = result["interval"]
    print(
        f"{result['game']}, {result['network']} after {result['frames']:,} frames: "
        f"{result['mean']:,.2f} over {result['episodes']} games "
        f"(95% interval {low:,.2f} to {high:,.2f})."
    )
