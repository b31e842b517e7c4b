# The small memory task. Compare with --network impala, which cannot beat 0.5.
game: Recall
frames: 300k
