"""The cascade: its integer filters, its rules, its stages and its loop.

The names here are the numbers and tables that every backend must follow.
"""

from lowrank_dpm.engine.cascade.quantized import (
    PRODUCT_SHIFT,
    PROJECTED_DISPLACEMENT,
    QuantizedParts,
    QuantizedRoot,
    cascade_displacement,
    quantize_parts,
    quantize_root,
)
from lowrank_dpm.engine.cascade.rules import (
    COMPETING_RADIUS,
    NEIGHBORHOOD_RADIUS,
    PYRAMID_RADII,
    RATIO_BITS,
    competing_span,
    scale_ratios,
)
