"""The arms of a comparison: whose episodes each learns from, and what it changes in a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distill.comparison.settings import CompareSettings
from distill.demos.settings import DEMOS_FILE

EPISODES_FOLDER = "episodes"

_PAPER = {"vary_paths": True, "mirror": False, "palettes": 0}
_PLAIN = {**_PAPER, "vary_paths": False}
_BUILT_IN: dict[str, tuple[str, Mapping[str, Any]]] = {
    "scratch": ("PPO from scratch", {**_PLAIN, "clone_updates": 0}),
    "plain": ("No augmentation", _PLAIN),
    "paper": ("The paper's augmentation", _PAPER),
    "ours": ("Our augmentation", {}),
}


class Source(NamedTuple):
    """The teacher, who plays anew for each seed, or a file, which all seeds share."""

    name: str
    demos: str | None = None

    def seeds(self, settings: CompareSettings) -> Sequence[int]:
        return [0] if self.demos else settings.all_seeds

    def folder(self, out: Path, seed: int) -> Path:
        return out / EPISODES_FOLDER / self.name / ("" if self.demos else f"seed-{seed}")


class Arm(NamedTuple):
    name: str
    label: str
    source: Source
    changes: Mapping[str, Any]

    def folder(self, out: Path, seed: int) -> Path:
        return out / self.name / f"seed-{seed}"


def choose_arms(settings: CompareSettings) -> list[Arm]:
    files = _file_sources(settings.demos)
    # A task that the teacher cannot solve may still set its files against PPO from scratch.
    source = files[0] if files and set(settings.arms) == {"scratch"} else Source("teacher")
    built_in = [
        Arm(name, label, source, changes)
        for name, (label, changes) in _BUILT_IN.items()
        if name in settings.arms
    ]
    return built_in + [Arm(file.name, f"Cloned from {file.name}", file, {}) for file in files]


def sources_of(arms: Sequence[Arm]) -> list[Source]:
    return list(dict.fromkeys(arm.source for arm in arms))


def _file_sources(paths: Sequence[str]) -> list[Source]:
    """Each is named after its file, or after its folder if the file has the usual name."""
    sources: dict[str, Source] = {}
    for path in map(Path, paths):
        name = f"file-{path.parent.name if path.name == DEMOS_FILE else path.stem}"
        while name.casefold() in sources:
            name += "+"
        sources[name.casefold()] = Source(name, str(path))
    return list(sources.values())
