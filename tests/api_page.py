"""Writes docs/api.md from the docstrings of the public names: `python -m tests.api_page`."""

import ast
import dataclasses
import inspect
import itertools
import textwrap

import docstring_parser

import distill
import nlrl
from nlrl.experiment.settings import concerns
from tests.paths import ROOT

PAGE = ROOT / "docs" / "api.md"

_HEAD = """# API

Every name that `nlrl` and `distill` export. `python -m tests.api_page` writes this page from the
docstrings, and a test keeps it current. B is the batch, T time, and A the number of actions.
"""


def public_names():
    return {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in (nlrl, distill)
        for name in package.__all__
    }


def render():
    names = public_names()
    links = " · ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in names)
    entries = (f"## `{name}`\n\n{_entry(name, value)}" for name, value in names.items())
    return "\n\n".join([_HEAD.rstrip(), links, *entries]) + "\n"


def _entry(name, value):
    if isinstance(value, dict):
        return "A dict with the keys " + ", ".join(f"`{key}`" for key in value) + "."
    if not inspect.isclass(value):
        return f"`{_call(name, _tree(value))}`\n\n{_prose(value.__doc__)}"
    is_settings = dataclasses.is_dataclass(value) and name.endswith("Settings")
    lines = _settings(value) if is_settings else _members(_tree(value))
    return "\n\n".join(filter(None, [_prose(value.__doc__), "\n".join(lines)]))


def _tree(value):
    return ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(value)))).body[0]


def _call(name, function):
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(function.args).removeprefix('self').removeprefix(', ')})"


def _prose(text):
    doc = docstring_parser.parse(text, docstring_parser.Style.GOOGLE)
    arguments = "\n".join(f"- `{p.arg_name}`: {_one_line(p.description)}" for p in doc.params)
    return "\n\n".join(filter(None, [doc.short_description, doc.long_description, arguments]))


def _one_line(text):
    return " ".join((text or "").split())


def _members(tree):
    """Its fields, and those of its methods that have a docstring."""
    for node, after in itertools.pairwise([*tree.body, None]):
        if isinstance(node, ast.AnnAssign):
            about = after.value.value if isinstance(after, ast.Expr) else ""
            yield f"- `.{node.target.id}`: {_one_line(about)}".removesuffix(": ")
        elif isinstance(node, ast.FunctionDef) and node.name[0] != "_" and ast.get_docstring(node):
            is_property = "property" in map(ast.unparse, node.decorator_list)
            call = node.name if is_property else _call(node.name, node)
            yield f"- `.{call}`: {_one_line(ast.get_docstring(node))}"


def _settings(kind):
    """Fields that it shares with its package's `Settings` are listed there."""
    whole = (nlrl if kind.__module__.startswith("nlrl") else distill).Settings
    is_study = kind.__name__ in ("SweepSettings", "CompareSettings")
    yield from ("| Field | Default | Meaning |", "|---|---|---|")
    for concern, names in concerns(kind).items():
        for name in () if is_study and issubclass(whole, concern) else names:
            field = concern.__pydantic_fields__[name]
            yield f"| `{name}` | `{field.default!r}` | {_one_line(field.description)} |"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
