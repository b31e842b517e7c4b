"""The `nlrl` command. Each handler imports what it needs, so that `--help` is quick."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from nlrl.analysis.settings import EvalSettings, ExplainSettings, SweepSettings
from nlrl.experiment.command_line import Flags, flags_for, run_command, settings_from_flags
from nlrl.experiment.errors import UserError
from nlrl.experiment.settings import Cluster
from nlrl.impala.settings import Settings


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    commands: dict[str, Callable] = {"train": _train, "eval": _evaluate, "explain": _explain}
    commands |= {"sweep": _sweep, "report": _report}
    about = "IMPALA with long-range networks, on Atari."
    return run_command(commands, argv, prog="nlrl", description=about)


def _train(
    flags: Annotated[Flags, flags_for(Settings, Cluster, files=True)], out: Path | None = None
) -> None:
    """Train an agent. The same command resumes, and a larger --frames continues.

    Args:
        out: The run's folder, if not runs/GAME-NETWORK-SEED.
    """
    settings = settings_from_flags(Settings, flags)
    cluster = settings_from_flags(Cluster, {**flags, "preset": (), "config": None})

    from nlrl.experiment.hosts import joined
    from nlrl.impala.runs import match_names

    with joined(cluster):
        out = out or Path("runs", match_names(settings).name)

        from nlrl.impala.training import train

        if result := train(settings, out):
            print(f"{out}: trained on {result['frames']:,} frames in {result['seconds']:,.0f} s.")


def _evaluate(run: Path, /, flags: Annotated[Flags, flags_for(EvalSettings)]) -> None:
    """Score a run's newest checkpoint over whole episodes. eval.json keeps the score of the most.

    Args:
        run: The folder of a training run.
    """
    settings = settings_from_flags(EvalSettings, flags)

    from nlrl.analysis.evaluation import evaluate, evaluation_file

    result = evaluate(run, **vars(settings))
    score, ends = f"{result['mean']:,.2f} over {result['episodes']} episodes", result["interval"]
    score += " (95% interval {:,.2f} to {:,.2f})".format(*ends) if ends else ""
    print(f"{result['game']}, {result['network']} after {result['frames']:,} frames: {score}.")
    print(f"Wrote {evaluation_file(run, result)}{' and eval.gif' * settings.video}.")


def _explain(
    runs: tuple[Path, ...],
    /,
    flags: Annotated[Flags, flags_for(ExplainSettings)],
    out: Path | None = None,
) -> None:
    """Draw what agents look at, side by side on the same moment of play.

    Args:
        runs: The folders of runs of one game. The first plays.
        out: The folder to write in, if not the first run's.
    """
    settings = settings_from_flags(ExplainSettings, flags)

    from nlrl.analysis.explanation import explain
    from nlrl.experiment.reports import print_table

    result = explain(runs, out, **vars(settings))
    rows = [
        {"Run": run["run"]}
        | {str(i): f"{share:.0%}" for i, share in enumerate(run["frame_shares"])}
        for run in result["runs"]
    ]
    print_table(rows, "Each frame's share of the sensitivity, oldest first")
    figures = "sensitivity.png, frame-shares.png" + ", attention.png" * bool(result["position"])
    print(f"Wrote {figures} and explain.json in {out or runs[0]}.")


def _sweep(
    flags: Annotated[Flags, flags_for(SweepSettings, files=True)],
    out: Path = Path("runs/sweep"),
    part: Annotated[str, arg(metavar="K/N")] = "1/1",
) -> None:
    """Train and score games × networks × seeds. The same command resumes, and retries failures.

    Args:
        out: The folder that gets a folder for each run.
        part: Do only every Nth run, from the Kth.
    """
    settings = settings_from_flags(SweepSettings, flags)
    if not (numbers := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", part)):
        raise UserError(f"--part takes K/N, such as 2/8, not {part!r}.")

    from nlrl.analysis.sweeps import sweep

    if failures := sweep(settings, out, part=(int(numbers[1]), int(numbers[2]))):
        listed = "".join(f"\n  {name}: {error}" for name, error in failures.items())
        raise UserError(f"These runs failed, and the same command tries them again:{listed}")
    print(f"Done. For the tables and curves, run `nlrl report` on {out}.")


def _report(folder: Path, /, out: Path | None = None) -> None:
    """Write the score table, the effect of the non-local block and the learning curves.

    Args:
        folder: A sweep, a run, or any folder of runs.
        out: The folder to write in, if not that one.
    """
    from nlrl.analysis.reporting import report
    from nlrl.experiment.reports import print_table

    for title, rows in report(folder, out).items():
        print_table(rows, title)
    print(f"Wrote report.md, curves.png and three CSV files in {out or folder}.")
