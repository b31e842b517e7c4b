"""The two-tier agent, and the teachers that answer its two questions."""
