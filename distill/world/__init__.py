"""MiniGrid tasks as batches of environments that step inside `jit`."""
