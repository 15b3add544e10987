"""The second round of the coarse-to-fine search, planned in kernels."""
