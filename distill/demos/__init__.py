"""Demonstrations: their file, and the many trajectories that augmentation makes of a few."""
