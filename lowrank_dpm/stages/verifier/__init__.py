"""The verifier: a small convolutional network that takes a second look at each box.

A filter is linear, so it cannot weigh one cell by what the others hold. The network can, but only
very many objects are enough to teach it.
"""

from lowrank_dpm.stages.verifier.stage import Verification, Verifier

__all__ = ["Verification", "Verifier"]
