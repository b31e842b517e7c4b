"""The files in `templates/`, filled in: prompts as plain text, and pages with all text escaped."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distill.teacher.llm"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fill(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values).strip()
