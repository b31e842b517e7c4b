"""What both halves need: the agent interface, settings, a folder, checkpoints, metrics.

Import the module that you want. Nothing is loaded here, so that `--help` need not wait for JAX.
"""
