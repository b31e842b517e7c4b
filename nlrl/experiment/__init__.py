"""What any run needs: settings, a folder, checkpoints, metrics, devices and statistics.

Import the module that you want. Nothing is loaded here, so that `--help` need not wait for JAX.
"""
