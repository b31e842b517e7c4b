"""What trained agents do: scores, sweeps, reports and maps of what they look at."""
