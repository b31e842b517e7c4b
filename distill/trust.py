"""A settings file may come from a stranger, so it can neither run code nor send a key away."""

import os
from collections.abc import Collection
from urllib.parse import urlsplit

from distill.settings import SERVER_KEY_VARIABLE, Settings
from distill.teacher.names import one_line
from distill.world.tasks import find_task_id
from nlrl.experiment.errors import UserError

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def check_trust(settings: Settings, typed: Collection[str], may_call_a_model: bool) -> None:
    """Refuses a module or an address that is not among the settings that the user `typed`."""
    if settings.task and "task" not in typed:
        find_task_id(settings.task)
    if not (may_call_a_model and settings.base_url and os.environ.get(SERVER_KEY_VARIABLE)):
        return
    if "base_url" not in typed and urlsplit(settings.base_url).hostname not in _THIS_MACHINE:
        raise UserError(
            f"A settings file would send {SERVER_KEY_VARIABLE} to {one_line(settings.base_url)}. "
            "If you trust that server, name it with --base-url."
        )
