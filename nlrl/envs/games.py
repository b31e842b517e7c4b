"""From the name that `--game` takes to pools of that environment."""

import re
from typing import Any

from nlrl.envs.atari import AtariPool, AtariSettings, list_games
from nlrl.envs.pool import Layout, Pool
from nlrl.envs.recall import RecallPool
from nlrl.experiment.errors import match_name

BUILT_IN: dict[str, Any] = {"Recall": RecallPool}
"""Pools that need no EnvPool. Each class is made as `AtariPool` is, and says how many
`frames_per_step` a budget counts, and whether it `has_threads` that play in the background."""


def match_game(name: str) -> str:
    """`SpaceInvaders` for `space_invaders`, `ALE/SpaceInvaders-v5` and the like."""
    bare = re.sub(r"^ale/|-v5$", "", name.strip(), flags=re.IGNORECASE)
    return _built_in(bare) or match_name(bare, [*list_games(), *BUILT_IN], "game")


def pool_class(game: str) -> Any:
    """The one that plays `game`. This loads no emulator."""
    return BUILT_IN.get(_built_in(game), AtariPool)


def make_pools(game: str, settings: AtariSettings, layout: Layout, seed: int) -> list[Pool]:
    """Environments with the seeds from `seed` up. The split into pools has no bearing on them."""
    game, size = match_game(game), layout.envs // layout.pools
    return [
        pool_class(game)(game, settings, size=size, seed=each, threads=min(layout.threads, size))
        for each in range(seed, seed + layout.envs, size)
    ]


def count_actions(game: str, *, full_action_space: bool = False) -> int:
    """How many logits a network needs.

    Args:
        game: Any name that `--game` takes.
        full_action_space: As in `Settings`.
    """
    settings = AtariSettings(full_action_space=full_action_space)
    return make_pools(game, settings, Layout(envs=1, pools=1, threads=1), seed=0)[0].num_actions


def _built_in(name: str) -> str:
    return next((known for known in BUILT_IN if known.casefold() == name.casefold()), "")
