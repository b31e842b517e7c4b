"""How a run knows a user's own module again, without storing or importing any code."""

import ast
import dataclasses
import hashlib
import inspect
import re
import textwrap
from typing import Any

import flax.linen as nn

from nlrl.experiment.errors import UserError

_CODE = " with code "


def describe_module(module: nn.Module) -> str:
    """Its class and fields, and a hash of its source that comments and layout do not change."""
    try:
        source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(type(module)))))
    except (OSError, TypeError, SyntaxError):  # A class from a prompt or from `exec` has none.
        return _describe(module)
    return _describe(module) + _CODE + hashlib.sha256(source.encode()).hexdigest()[:8]


def require_same_fields(stored: str | None, module: nn.Module) -> None:
    """To play a run. Its code may have changed since, as when one adds a `sow` to look inside."""
    if stored is not None and (trained := stored.partition(_CODE)[0]) != _describe(module):
        raise UserError(f"This run trained {trained}, not {_describe(module)}.")


def _describe(value: Any) -> str:
    if isinstance(value, nn.Module):
        names = [f.name for f in dataclasses.fields(value) if f.name not in ("parent", "name")]
        fields = ", ".join(f"{name}={_describe(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({fields})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    text = getattr(value, "__name__", None) or repr(value)
    return " ".join(re.sub(r" at 0x\w+", "", text).split())
