"""The asv benchmarks. They use one thread unless `threads` is a parameter.

    asv run 'HEAD^!'          # this commit, in a fresh environment with all the backends
    asv run --python=same     # this environment, with the backends that it has
    asv continuous main HEAD  # what changed

The fresh environment has JAX's build for the CPU, and a CuPy that uses the machine's CUDA 12
toolkit. Backends that are not usable are skipped, and so is the accuracy without ../shared.
"""
