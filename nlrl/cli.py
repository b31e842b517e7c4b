"""The `nlrl` command. Each handler imports what it needs, so that `--help` is quick."""

import argparse
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from nlrl.analysis.settings import EvalSettings, ExplainSettings, SweepSettings
from nlrl.experiment.cluster import Cluster
from nlrl.experiment.command_line import (
    Parser,
    add_settings_flags,
    given_flags,
    run_command,
    settings_from_flags,
)
from nlrl.experiment.errors import UserError
from nlrl.experiment.settings import load_settings
from nlrl.impala.settings import Settings


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="nlrl", description="IMPALA with long-range networks, on Atari.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: Callable, out: str | None) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        command.set_defaults(handler=handler)
        if out:
            command.add_argument("--out", type=Path, metavar="DIR", help=f"(default: {out})")
        return command

    train = add_command("train", _train, out="runs/GAME-NETWORK-SEED")
    add_settings_flags(train, Settings)
    add_settings_flags(train, Cluster, config=False)

    evaluate = add_command("eval", _evaluate, out=None)
    evaluate.add_argument("run", type=Path, help="The folder of a training run.")
    add_settings_flags(evaluate, EvalSettings, config=False)

    explain = add_command("explain", _explain, out="the first run's folder")
    explain.add_argument("runs", type=Path, nargs="+", help="Runs of one game. The first plays.")
    add_settings_flags(explain, ExplainSettings, config=False)

    sweep = add_command("sweep", _sweep, out="runs/sweep")
    sweep.add_argument(
        "--part", default="1/1", metavar="K/N", help="Do every Nth run, from the Kth."
    )
    add_settings_flags(sweep, SweepSettings)

    report = add_command("report", _report, out="that folder")
    report.add_argument("folder", type=Path, help="A sweep, a run, or any folder of runs.")

    return run_command(parser, argv)


def _train(arguments: argparse.Namespace) -> None:
    """Train an agent. The same command resumes, and a larger --frames continues."""
    settings = settings_from_flags(Settings, arguments)
    cluster = load_settings(Cluster, None, given_flags(Cluster, arguments))

    from nlrl.experiment.hosts import joined
    from nlrl.impala.runs import match_names

    with joined(cluster):
        out = arguments.out or Path("runs", match_names(settings).name)

        from nlrl.impala.training import train

        if result := train(settings, out):
            print(f"{out}: trained on {result['frames']:,} frames in {result['seconds']:,.0f} s.")


def _evaluate(arguments: argparse.Namespace) -> None:
    """Score a run's newest checkpoint over whole games. eval.json keeps the score of the most."""
    settings = settings_from_flags(EvalSettings, arguments)

    from nlrl.analysis.evaluation import evaluate, evaluation_file

    result = evaluate(arguments.run, **dataclasses.asdict(settings))
    score, ends = f"{result['mean']:,.2f} over {result['episodes']} games", result["interval"]
    score += " (95% interval {:,.2f} to {:,.2f})".format(*ends) if ends else ""
    print(f"{result['game']}, {result['network']} after {result['frames']:,} frames: {score}.")
    print(f"Wrote {evaluation_file(arguments.run, result)}{' and eval.gif' * settings.video}.")


def _explain(arguments: argparse.Namespace) -> None:
    """Draw what agents look at, side by side on the same moment of play."""
    settings = settings_from_flags(ExplainSettings, arguments)

    from nlrl.analysis.explain.explanation import explain
    from nlrl.experiment.tables import print_table

    result = explain(arguments.runs, arguments.out, **dataclasses.asdict(settings))
    rows = [
        {"Run": run["run"]}
        | {str(i): f"{share:.0%}" for i, share in enumerate(run["frame_shares"])}
        for run in result["runs"]
    ]
    print_table(rows, "Each frame's share of the sensitivity, oldest first")
    figures = "sensitivity.png, frame-shares.png" + ", attention.png" * bool(result["position"])
    print(f"Wrote {figures} and explain.json in {arguments.out or arguments.runs[0]}.")


def _sweep(arguments: argparse.Namespace) -> None:
    """Train and score games × networks × seeds. The same command resumes, and retries failures."""
    settings = settings_from_flags(SweepSettings, arguments)
    part = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", arguments.part)
    if not part:
        raise UserError(f"--part takes K/N, such as 2/8, not {arguments.part!r}.")
    out = arguments.out or Path("runs/sweep")

    from nlrl.analysis.sweeps import sweep

    if failures := sweep(settings, out, part=(int(part[1]), int(part[2]))):
        listed = "".join(f"\n  {name}: {error}" for name, error in failures.items())
        raise UserError(f"These runs failed, and the same command tries them again:{listed}")
    print(f"Done. For the tables and curves, run `nlrl report` on {out}.")


def _report(arguments: argparse.Namespace) -> None:
    """Write the score table, the effect of the non-local block and the learning curves."""
    from nlrl.analysis.report.page import report
    from nlrl.experiment.tables import print_table

    for title, rows in report(arguments.folder, arguments.out).items():
        print_table(rows, title)
    print(
        f"Wrote report.md, curves.png and three CSV files in {arguments.out or arguments.folder}."
    )
