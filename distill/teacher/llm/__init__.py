"""A language model in both tiers: what it is told, how it is checked, and what it costs."""
