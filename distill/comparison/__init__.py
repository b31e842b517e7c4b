"""The paper's Figures 7 to 10: ways to start PPO, each over several seeds."""
