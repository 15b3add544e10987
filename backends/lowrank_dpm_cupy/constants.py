"""The numbers that kernels and launch code share. Each is a `constexpr` in every CUDA source."""

from lowrank_dpm.features import hog, projection, resize
from lowrank_dpm.model import Rule, cascade, structure
from lowrank_dpm.search import quantized, rules

THREADS = 128
"""Of every block. It must exceed the widest root, whose rows a block filters in shared memory."""
TILE = 32
"""The side of the square of pixels that a block resizes."""
QUADS = structure.CHANNELS // 4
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
    "CHANNELS": structure.CHANNELS,
    "MAX_PART_SIDE": structure.MAX_PART_SIDE,
    "VERTICAL_BITS": resize.VERTICAL_BITS,
    "HORIZONTAL_BITS": resize.HORIZONTAL_BITS,
    "ORIENTATIONS": hog.ORIENTATIONS,
    "ENERGY_FLOOR": hog.ENERGY_FLOOR,
    "CAP": hog.CAP,
    "TEXTURE_WEIGHT": hog.TEXTURE_WEIGHT,
    "PLANES": cascade.PLANES,
    "PLANE_LIMIT": projection.PLANE_LIMIT,
    "PROJECTED_REACH": quantized.PROJECTED_REACH,
    "PRODUCT_SHIFT": quantized.PRODUCT_SHIFT,
    "NEIGHBORHOOD_RADIUS": rules.NEIGHBORHOOD_RADIUS,
    "RIVAL_RADIUS": rules.RIVAL_RADIUS,
    "RATIO_BITS": rules.RATIO_BITS,
}
