"""What the commands share: flags made from settings, and short errors with no traceback."""

import argparse
import dataclasses
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from nlrl.experiment.errors import Interrupted, UserError, is_out_of_memory
from nlrl.experiment.settings import S, find_preset, flag, list_presets, load_settings, takes_a_list
from nlrl.experiment.signals import ctrl_c_ends_the_process

_LESS_MEMORY = "Lower --envs, the length of an unroll, or the size of a batch or of the replay."


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def add_settings_flags(parser: argparse.ArgumentParser, kind: Any, config: bool = True) -> None:
    """Adds a flag for each field of the pydantic dataclass `kind`, `--preset` and `--config`."""
    if config:
        names = ", ".join(list_presets(kind))
        about = f"Ready-made settings: {names}. Give it again to lay one on another."
        parser.add_argument("--preset", action="append", dest="presets", metavar="NAME", help=about)
        about = "YAML settings. They win over a preset, and flags win over both."
        parser.add_argument("--config", type=Path, metavar="FILE", help=about)
    for name, field in kind.__pydantic_fields__.items():
        is_list = takes_a_list(field)
        has_default = not field.is_required() and field.default not in (None, ())
        default = " ".join(map(str, field.default)) if is_list and has_default else field.default
        text = _description(kind, name) + (f" (default: {default})" * has_default)
        options: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if is_list:
            options["nargs"] = "+"
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        parser.add_argument(
            flag(name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options
        )


def settings_from_flags(
    kind: type[S], arguments: argparse.Namespace, base: Path | None = None
) -> S:
    """The settings that the flags of `add_settings_flags` describe, on top of the file `base`."""
    presets = [find_preset(kind, name) for name in getattr(arguments, "presets", None) or ()]
    file, flags = getattr(arguments, "config", None), given_flags(kind, arguments)
    return load_settings(kind, file, flags, under=[base, *presets])


def given_flags(kind: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(kind)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def _description(kind: type, name: str) -> str:
    """Pydantic finds a field's docstring only in the class that declares the field."""
    fields = (getattr(base, "__pydantic_fields__", {}).get(name) for base in kind.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Calls the `handler` default of the chosen command, and returns the exit status."""
    arguments = parser.parse_args(argv)
    # Imports and tracing make a million objects that last. By default Python would spend over a
    # second in searching them all for garbage, again and again.
    gc.set_threshold(2000, 20, 100)
    try:
        with ctrl_c_ends_the_process():
            arguments.handler(arguments)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.received
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0][:200]
        print(f"error: Out of memory ({cause}).\n{_LESS_MEMORY}", file=sys.stderr)
        return 1
    return 0
