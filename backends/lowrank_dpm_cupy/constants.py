"""The numbers that kernels and launch code share. Each is a `constexpr` in every CUDA source."""

from lowrank_dpm.boxes.nms import VOTING_OVERLAP, VOTING_SHARPNESS
from lowrank_dpm.engine import cascade, coarse_to_fine, features
from lowrank_dpm.model import CHANNELS, MAX_PART_SIDE, PLANES, Rule

THREADS = 128
"""Of every block. It must exceed the widest root, whose rows a block filters in shared memory."""
TILE = 32
"""The side of the square of pixels that a block resizes."""
QUADS = CHANNELS // 4
"""Features are stored four channels at a time."""
RUN = 8
"""Positions that a thread correlates at once."""
GROUP = 8
"""Parts that it correlates them with."""
ROOT_STRIDE = 4
"""Rows of a root that it takes at once."""
MERGE_WAYS = 16
SLAB = 2048
"""Boxes that one block suppresses among themselves."""
PASSED = len(Rule)
"""The outcome of a stage at which no rule prunes."""
OUTCOMES = PASSED + 1

CONSTANTS: dict[str, int | float] = {
    "THREADS": THREADS,
    "TILE": TILE,
    "QUADS": QUADS,
    "RUN": RUN,
    "GROUP": GROUP,
    "ROOT_STRIDE": ROOT_STRIDE,
    "MERGE_WAYS": MERGE_WAYS,
    "SLAB": SLAB,
    "PASSED": PASSED,
    "OUTCOMES": OUTCOMES,
    "RULES": len(Rule),
    **{rule.name: rule.value for rule in Rule},
    "CHANNELS": CHANNELS,
    "MAX_PART_SIDE": MAX_PART_SIDE,
    "PLANES": PLANES,
    "VOTING_OVERLAP": VOTING_OVERLAP,
    "VOTING_SHARPNESS": VOTING_SHARPNESS,
    **{
        name: value
        for module in (features, cascade, coarse_to_fine)
        for name, value in vars(module).items()
        if name.isupper() and name[0] != "_" and isinstance(value, int | float)
    },
}
