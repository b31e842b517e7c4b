# The cheapest network on a short schedule, for `python -m benchmarks.score`. It is not tuned.
network: impala
frames: 25M
