"""The `distill` command. Each handler imports what it needs, so that `--help` is quick."""

import argparse
import os
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from distill.comparison.settings import CompareSettings
from distill.demos.settings import DEMOS_FILE, ImportSettings, PlaySettings
from distill.settings import Settings
from nlrl.experiment.command_line import (
    Parser,
    add_settings_flags,
    run_command,
    settings_from_flags,
)
from nlrl.experiment.errors import UserError

_HELP = {
    "run": "Do every stage: collect, augment, train and evaluate. Run it again to resume.",
    "collect": "Let the teacher play, and write demos.jsonl.",
    "augment": "Turn the run's demonstrations into trajectories.npz.",
    "train": "Clone the run's trajectories, fine-tune with PPO, and write policy.npz.",
    "eval": "Test the run's policy on layouts that it has not seen.",
    "compare": "Train with and without cloning and augmentation, over seeds, and draw the curves.",
}
_SOURCES = {
    "play": "Play in a keyboard window, and save each episode as a demonstration.",
    "import": "Make demonstrations of a Minari dataset, or of a file of seeds and actions.",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="distill", description="Distil a few MiniGrid episodes into a policy.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in _HELP.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        folder = command.add_mutually_exclusive_group(required=True)
        folder.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="The run's folder.")
        folder.add_argument("--out", type=Path, metavar="DIR", help="The same as DIR.")
        if name == "eval":
            farama = "Play in Farama's own environment, even where a jitted one exists."
            command.add_argument("--farama", action="store_true", help=farama)
            command.add_argument("--task", help="MODULE:ID, if the run's task is your own.")
        else:
            add_settings_flags(command, CompareSettings if name == "compare" else Settings)
        handlers = {"run": _run, "eval": _evaluate, "compare": _compare}
        command.set_defaults(handler=handlers.get(name, _one_stage))
    _add_sources(commands)
    return run_command(parser, argv)


def _add_sources(commands: Any) -> None:
    play, importer = (
        commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in _SOURCES.items()
    )
    importer.add_argument(
        "source", type=Path, help="A dataset's folder or local id, or a line for each episode."
    )
    for command, kind, handler in (play, PlaySettings, _play), (importer, ImportSettings, _import):
        where = "The file to add to, or a folder for demos.jsonl."
        command.add_argument("--out", type=Path, required=True, metavar="FILE", help=where)
        add_settings_flags(command, kind, config=False)
        command.set_defaults(handler=handler)


def _run(arguments: argparse.Namespace) -> None:
    settings, out = _trusted_settings(arguments), _folder(arguments)
    from distill import pipeline, report

    report.print_summary(pipeline.run(settings, out))
    print(f"{out} holds policy.npz, result.json, {report.CURVE_FILE} and {report.GIF_FILE}.")


def _one_stage(arguments: argparse.Namespace) -> None:
    """A stage goes on with the settings that are in its folder, unless flags change them."""
    out, stage = _folder(arguments), arguments.command
    stored = out / "config.yaml"
    base = stored if arguments.config is None and stored.exists() else None
    settings = _trusted_settings(arguments, base=base)
    if stage != "collect" and settings.demos is None and not stored.exists():
        raise UserError(f"{out} holds no run. Start with `distill collect`, or give --demos FILE.")
    from distill import pipeline

    names = ["collect", stage] if settings.demos and stage != "collect" else [stage]
    with pipeline.running(settings, out, names):
        following = list(_HELP)[list(_HELP).index(stage) + 1]
        print(f"Done. Next: distill {following} {shlex.quote(str(out))}")


def _evaluate(arguments: argparse.Namespace) -> None:
    from distill import Task, pipeline, report

    if arguments.task:
        Task(arguments.task)  # Imports its module, which the run's own files may not do.
    report.print_summary(pipeline.evaluate_run(_folder(arguments), in_farama=arguments.farama))


def _compare(arguments: argparse.Namespace) -> None:
    settings, out = _trusted_settings(arguments, CompareSettings), _folder(arguments)
    from distill.comparison import report, running

    report.print_report(running.compare(settings, out))
    print(f"{out} holds {report.PAGE_FILE}, {report.FIGURE_FILE}, CSV files and result.json.")


def _play(arguments: argparse.Namespace) -> None:
    settings, out = settings_from_flags(PlaySettings, arguments), _demos_file(arguments)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from distill.demos.window import play

    _tell_of(play(settings, out), out)


def _import(arguments: argparse.Namespace) -> None:
    settings, out = settings_from_flags(ImportSettings, arguments), _demos_file(arguments)
    from distill.demos.importing import import_episodes

    _tell_of(import_episodes(arguments.source, out, settings), out)


def _tell_of(episodes: Sequence[Any], out: Path) -> None:
    if not episodes:
        print("No episode was finished, so nothing was saved.")
        return
    mean = statistics.fmean(shown.episode_return for shown in episodes)
    solved = sum(shown.solved for shown in episodes)
    print(f"{out} holds {len(episodes)} episodes: {solved} solved, mean return {mean:.3f}.")
    task = f" --task {shlex.quote(episodes[0].task)}" if ":" in episodes[0].task else ""
    print(f"Next: distill run{task} --demos {shlex.quote(str(out))} --out DIR")


def _trusted_settings(
    arguments: argparse.Namespace, kind: Any = Settings, base: Path | None = None
) -> Any:
    settings = settings_from_flags(kind, arguments, base)
    from distill.trust import check_trust

    may_collect = arguments.command not in ("augment", "train") or bool(settings.demos)
    check_trust(settings, typed=vars(arguments), may_call_a_model=may_collect)
    return settings


def _demos_file(arguments: argparse.Namespace) -> Path:
    out = arguments.out
    return out if out.is_file() or (out.suffix and not out.is_dir()) else out / DEMOS_FILE


def _folder(arguments: argparse.Namespace) -> Path:
    return arguments.out or arguments.folder
