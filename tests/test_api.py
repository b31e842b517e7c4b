import inspect

import docstring_parser
import pytest

from tests import api_page

NAMES = api_page.public_names()


def test_the_page_is_current():
    stored = api_page.PAGE.read_text(encoding="utf-8")
    assert stored == api_page.render(), "Run `python -m tests.api_page`."


@pytest.mark.parametrize("name", [name for name in NAMES if callable(NAMES[name])])
def test_a_public_name_has_a_docstring_that_covers_its_arguments(name):
    value = inspect.unwrap(NAMES[name])
    assert value.__doc__
    assert not value.__doc__.startswith(f"{value.__name__}(")
    if inspect.isfunction(value):
        described = [each.arg_name for each in docstring_parser.parse(value.__doc__).params]
        assert described == list(inspect.signature(value).parameters)
