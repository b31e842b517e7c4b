"""Pools of environments behind one interface: EnvPool's Atari, and the built-in tasks."""
