"""Table 2 of Zhu and Kaneko: the mean score of 200 games, after 200M frames.

Their `impala` is the mean of three seeds, and each other network has one. The last column is the
one that they quote from Espeholt et al. 2018.
"""

from nlrl.envs.pool import Rules

FRAMES = 200_000_000
RULES = Rules(sticky_actions=0, full_action_space=False, max_game_steps=27_000)

_COLUMNS = "impala", "impala-8", "2d", "2d-nonlocal", "3d", "3d-nonlocal", "Espeholt et al."
_ROWS = {
    "Amidar": (757.45, 791.26, 1106.30, 951.96, 592.28, 480.24, 1554.79),
    "Breakout": (473.00, 473.14, 491.39, 470.07, 500.67, 449.46, 787.34),
    "Centipede": (6716.95, 5317.63, 1920.87, 4645.31, 4209.75, 5522.83, 11049.75),
    "Krull": (5966.99, 7755.75, 5798.38, 7609.27, 6755.00, 7282.88, 8147.70),
    "Seaquest": (1631.57, 1984.10, 2562.35, 2612.40, 2130.60, 2706.10, 1753.20),
}

SCORES = {
    (game, column): score
    for game, row in _ROWS.items()
    for column, score in zip(_COLUMNS, row, strict=True)
}
