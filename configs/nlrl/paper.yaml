# For `nlrl sweep`: the paper's whole experiment, with three seeds for every network. 90 runs.
games: [Amidar, Breakout, Centipede, Krull, Seaquest]
relu_after_conv: true
