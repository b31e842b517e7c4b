"""How the scripted teacher reads a mission: as things to pick up, open or go to, in order."""

import re
from typing import NamedTuple

from distill.world import cells
from distill.world.missions import Mention, find_mentions

_VERBS = {cells.PICK_UP: "pick up", cells.TOGGLE: "open", cells.DONE: "go to"}


class Errand(NamedTuple):
    action: int
    """What to do in front of the thing. `DONE` stands for just going there."""
    thing: Mention
    room: Mention | None = None
    """Where the mission says that the thing is."""

    def __str__(self) -> str:
        where = f" from the {self.room.colour} room" if self.room else ""
        return " ".join(
            f"{_VERBS[self.action]} the {self.thing.colour} {self.thing.noun}{where}".split()
        )

    def is_fulfilled_by(self, action: int | None, code: int) -> bool:
        closes = action == cells.TOGGLE and cells.kind_of(code) == cells.OPEN_DOOR
        return action == self.action and self.thing.matches(code) and not closes


def read_errands(text: str) -> list[Errand]:
    """The errands of a mission, or the single errand of a sub-goal."""
    later, _, sooner = text.lower().partition(" after you ")
    errands: list[Errand] = []
    for mention in find_mentions(f"{sooner} {later}"):
        if mention.noun != "room":
            errands.append(Errand(_action_for(mention), mention))
        elif errands and mention.colour:
            errands[-1] = errands[-1]._replace(room=mention)
    return errands


def _action_for(mention: Mention) -> int:
    if mention.noun == "goal" or re.search(r"\bgo to\b", mention.lead):
        return cells.DONE
    return cells.TOGGLE if mention.noun == "door" else cells.PICK_UP
