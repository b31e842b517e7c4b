"""Other libraries' Atari trainers, and our networks in PyTorch. None of these modules needs JAX."""
