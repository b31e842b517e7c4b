"""MiniGrid as batches of environments: jitted, or through Gymnasium behind one interface."""
