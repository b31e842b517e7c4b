"""What a model's episodes cost, in calls and tokens."""

from collections.abc import Sequence

from distill.teacher.demonstration import Demonstration, Usage
from nlrl.experiment.tables import print_table

_TITLES = ("Calls", "Tokens in", "Cached", "Tokens out")


def total_usage(episodes: Sequence[Demonstration]) -> Usage | None:
    paid = [shown.usage for shown in episodes if shown.usage]
    return Usage.total(paid) if paid else None


def print_costs(episodes: Sequence[Demonstration]) -> None:
    """A row for each episode that a model took part in, then why any of them failed."""
    if (total := total_usage(episodes)) is None:
        return
    rows = [
        {"Episode": number, "Return": f"{shown.episode_return:.3f}", **_cells(shown.usage)}
        for number, shown in enumerate(episodes)
        if shown.usage
    ]
    print_table([*rows, {"Episode": "all", **_cells(total)}])
    for number, shown in enumerate(episodes):
        if shown.usage and shown.failure:
            print(f"Episode {number}: {shown.failure}")


def _cells(usage: Usage) -> dict[str, object]:
    return {title: f"{count:,}" for title, (_, count) in zip(_TITLES, usage, strict=True)}
