"""The score table and learning curves of a folder of runs."""
