"""From a few demonstrations to many trajectories: waypoints, path variants and symmetries."""
