"""The student: a small recurrent policy, cloned from trajectories and then tuned with PPO."""
