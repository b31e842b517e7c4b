"""Names as people type them."""

import difflib
import re
from collections.abc import Iterable

from nlrl.experiment.errors import UserError


def match_name(name: str, choices: Iterable[str], kind: str) -> str:
    """The choice that `name` spells, whatever its letter case and punctuation."""
    by_spelling = {_letters(choice): choice for choice in choices}
    if _letters(name) in by_spelling:
        return by_spelling[_letters(name)]
    nearest = difflib.get_close_matches(_letters(name), by_spelling, n=3, cutoff=0)
    listed = ", ".join(by_spelling[spelling] for spelling in nearest)
    raise UserError(f"Unknown {kind} {name!r}. The nearest names are {listed}.")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
