"""From a game's name to pools of that game."""

import re

from nlrl.envs.atari import AtariPool, list_games
from nlrl.envs.pool import Layout, Pool, Rules
from nlrl.envs.recall import RecallPool
from nlrl.experiment.names import match_name

RECALL = "Recall"


def match_game(name: str) -> str:
    """`SpaceInvaders` for `space_invaders`, `ALE/SpaceInvaders-v5` and the like."""
    bare = re.sub(r"^ale/|-v5$", "", name.strip(), flags=re.IGNORECASE)
    if bare.casefold() == RECALL.casefold():  # Recall runs without loading EnvPool.
        return RECALL
    return match_name(bare, [*list_games(), RECALL], "game")


def make_pools(game: str, rules: Rules, layout: Layout, seed: int) -> list[Pool]:
    """Games with the seeds from `seed` up. The split into pools has no bearing on any of them."""
    game, size = match_game(game), layout.envs // layout.pools
    seeds = range(seed, seed + layout.envs, size)
    if game == RECALL:
        return [RecallPool(size=size, seed=each) for each in seeds]
    threads = min(layout.threads, size)
    return [AtariPool(game, rules, size=size, seed=each, threads=threads) for each in seeds]


def count_actions(game: str, *, full_action_space: bool = False) -> int:
    """How many logits a network needs to play `game`."""
    rules = Rules(sticky_actions=0, full_action_space=full_action_space, max_game_steps=1)
    return make_pools(game, rules, Layout(envs=1, pools=1, threads=1), seed=0)[0].num_actions
