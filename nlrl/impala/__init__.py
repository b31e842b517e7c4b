"""IMPALA: the loss, the learner, the actors, and the loop in which they take turns."""
