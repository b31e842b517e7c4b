"""The paper's six networks and the parts that they are built from."""
