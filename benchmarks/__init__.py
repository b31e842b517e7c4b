"""Run each as `python -m benchmarks.NAME` from a checkout. Baselines and peers live here alone."""
