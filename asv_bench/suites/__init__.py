"""The asv benchmarks. They use one thread unless `threads` is a parameter.

    asv run 'HEAD^!'          # this commit, in a fresh environment
    asv run --python=same     # this environment, with the backends that it has
    asv continuous main HEAD  # what changed

Backends that are not usable are skipped, and so is the accuracy without ../shared.
"""
