# The best score in minutes on a CPU, for any game and network. docs/nlrl-laptop.md has each line's worth.
network: shallow
frames: 1.5M
frame_size: 42
normalize_frames: true
layer_norm: true
optimizer: adam
learning_rate: 7e-4
entropy_cost: 0.002
vtrace_lambda: 0.9
unroll_length: 16
batch_size: 16
envs: 32
replays: 2
replay_frames: 65k
