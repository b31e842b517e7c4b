"""Batches of games: EnvPool's Atari, and the small Recall task."""
