"""The `distill` command. Each handler imports what it needs, so that `--help` is quick."""

import argparse
from collections.abc import Sequence
from pathlib import Path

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
        else:
            add_settings_flags(command, Settings)
        command.set_defaults(handler={"run": _run, "eval": _evaluate}.get(name, _one_stage))
    return run_command(parser, argv)


def _run(arguments: argparse.Namespace) -> None:
    settings, out = settings_from_flags(Settings, arguments), _folder(arguments)
    from distill import pipeline, report

    report.print_summary(pipeline.run(settings, out))
    print(f"{out} holds policy.npz, result.json, {report.CURVE_FILE} and {report.GIF_FILE}.")


def _one_stage(arguments: argparse.Namespace) -> None:
    """A stage goes on with the settings that are in its folder, unless flags change them."""
    out, stage = _folder(arguments), arguments.command
    if arguments.config is None and (out / "config.yaml").exists():
        arguments.config = out / "config.yaml"
    settings = settings_from_flags(Settings, arguments)
    if stage != "collect" and settings.demos is None and not (out / "config.yaml").exists():
        raise UserError(f"{out} holds no run. Start with `distill collect`, or give --demos FILE.")
    from distill import pipeline

    with pipeline.running(settings, out, [stage]):
        following = list(_HELP)[list(_HELP).index(stage) + 1]
        print(f"Done. Next: distill {following} {out}")


def _evaluate(arguments: argparse.Namespace) -> None:
    from distill import pipeline, report

    report.print_summary(pipeline.evaluate_run(_folder(arguments), in_farama=arguments.farama))


def _folder(arguments: argparse.Namespace) -> Path:
    return arguments.out or arguments.folder
