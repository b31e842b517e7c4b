"""Rules that stand in for a language model. They are given a prompt's text and nothing else.

This imports nothing from `distill`, so whatever it solves, the prompts hold all that is needed
for. It knows keys, doors and goals. Its results say nothing about any model's.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

Point = tuple[int, int]

_AHEAD = {"east": (1, 0), "south": (0, 1), "west": (-1, 0), "north": (0, -1)}
_SPAN = re.compile(r"\((-?\d+),(-?\d+)\)(?:-\((-?\d+),(-?\d+)\))?")


def answer(prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The reply to one of the three questions. The schema tells which it is."""
    fields = schema["properties"]
    if "waypoints" in fields:
        return _infer(prompt)
    reader = _Reader(prompt)
    reply = reader.decide() if "interaction" in fields else reader.place_waypoint()
    return {name: reply[name] for name in fields}


def _infer(prompt: str) -> dict[str, Any]:
    kept = re.findall(
        r"^step (\d+): .*?, facing \w+, (saw .*among them.*|(?!saw).*)$", prompt, re.M
    )
    waypoints = [{"step": int(step), "subgoal": event} for step, event in kept]
    return {"waypoints": waypoints}


class _Reader:
    def __init__(self, prompt: str) -> None:
        head, map_text = prompt.split("\n\n")[:2]
        self.told = dict(line.split(": ", 1) for line in head.splitlines())
        agent = re.match(r"at (\S+), facing (\w+), carrying (?:the )?(.*)", self.told["Agent"])
        assert agent
        self.start, self.load = (next(_cells_in(agent[1])), _AHEAD[agent[2]]), agent[3]
        self.names: dict[Point, str] = {}
        self.citations: dict[Point, str] = {}
        for name, listed in (line.split(": ") for line in map_text.splitlines()[1:]):
            for entry in listed.split() if name != "border points" else ():
                for point in _cells_in(entry):
                    self.names[point], self.citations[point] = name, f"{name}: {entry}"

    def decide(self) -> dict[str, Any]:
        front, mission = self.told["In front"].split(" at ")[0], self.told["Mission"]
        front = "out of reach" if self.told["Sub-goal"].startswith("not set") else front
        takes, unlocks = front.endswith("key") and self.load == "nothing", self._fits(front)
        opens = unlocks or front.startswith("closed")
        if unlocks or "toggle locked" in self.told.get("Interactions so far", ""):
            subgoal = "reach the goal"
        elif takes or self.load != "nothing":
            subgoal = "reach the locked door"
        else:
            key = re.search(r"key( from the \w+ room)?", mission)
            subgoal = f"reach the {key[0] if key else 'goal'}"
        interaction = "pickup" if takes else "toggle" if opens else "none"
        return {"interaction": interaction, "subgoal": subgoal}

    def place_waypoint(self) -> dict[str, Any]:
        (x, y), arrive = self._choose()
        citation = self.citations.get((x, y), "unseen")
        candidates = [{"x": x, "y": y, "citation": citation}]
        return {"candidates": candidates, "x": x, "y": y, "arrive": arrive}

    def _choose(self) -> tuple[Point, str]:
        subgoal, costs = self.told["Sub-goal"], self._costs()
        room = re.search(r"(\w+) room", subgoal)
        seen = {point: self.names[point] for point, _ in costs if point in self.names}
        for point, name in seen.items():
            if name.endswith("goal"):
                return point, "enter"
        door = f"closed {room[1]}" if room else "closed" if "goal" in subgoal else "no door"
        for point, name in seen.items():
            is_sought = name.endswith("key") and "key" in subgoal
            if is_sought or self._fits(name) or name.startswith(door):
                return point, "interact"
        unseen = [look for look in costs if look[0] not in self.names]
        if not unseen:
            return self.start[0], "enter"
        return max(unseen, key=lambda look: self._promise(look[0]) / (costs[look] + 3))[0], "look"

    def _promise(self, point: Point) -> int:
        """The unseen cells that adjoin `point` within two of it, this side of any known wall."""
        found, pending = {point}, [point]
        for x, y in pending:
            for near in ((x + dx, y + dy) for dx, dy in _AHEAD.values()):
                is_close = abs(near[0] - point[0]) + abs(near[1] - point[1]) <= 2
                if is_close and near not in self.names and near not in found:
                    found.add(near)
                    pending.append(near)
        return len(found)

    def _costs(self) -> dict[tuple[Point, Point], int]:
        """The steps needed to face each cell in each direction, the fewest first."""
        steps, queue = {self.start: 0}, deque([self.start])
        while queue:
            (x, y), (dx, dy) = pose = queue.popleft()
            front = self.names.get((x + dx, y + dy), "")
            moves = [((x, y), (dy, -dx)), ((x, y), (-dy, dx))]
            if front == "empty" or front.startswith("open"):
                moves.append(((x + dx, y + dy), (dx, dy)))
            for move in moves:
                if move not in steps:
                    steps[move] = steps[pose] + 1
                    queue.append(move)
        return {((x + dx, y + dy), (dx, dy)): n for ((x, y), (dx, dy)), n in steps.items()}

    def _fits(self, name: str) -> bool:
        return name == f"locked {self.load.split()[0]} door"


def _cells_in(text: str) -> Iterator[Point]:
    for x0, y0, x1, y1 in _SPAN.findall(text):
        columns, rows = range(int(x0), int(x1 or x0) + 1), range(int(y0), int(y1 or y0) + 1)
        yield from itertools.product(columns, rows)
