# The paper's cheapest network on a short schedule, for timing on a GPU. It is not tuned.
network: impala
frames: 25M
