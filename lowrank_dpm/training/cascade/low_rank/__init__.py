"""The low-rank root: the planes that it reads, and the solver that learns it."""
