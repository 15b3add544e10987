"""From pixels to features: resizing, HOG, and the projection that the cascades read.

The names here are the numbers and tables that every backend must follow.
"""

from lowrank_dpm.engine.features.colour import COLOUR_WEIGHT, DARK, HALF_CHROMA
from lowrank_dpm.engine.features.hog import (
    CAP,
    DIRECTIONS,
    ENERGY_FLOOR,
    TEXTURE_WEIGHT,
    gradient_tables,
    normalize,
    with_colour,
)
from lowrank_dpm.engine.features.projection import PLANE_LIMIT, PLANE_SCALES
from lowrank_dpm.engine.features.resize import HORIZONTAL_BITS, VERTICAL_BITS, resampling_taps
from lowrank_dpm.model.channels import HALF_TURN, ORIENTATIONS

__all__ = [
    "CAP",
    "COLOUR_WEIGHT",
    "DARK",
    "DIRECTIONS",
    "ENERGY_FLOOR",
    "HALF_CHROMA",
    "HALF_TURN",
    "HORIZONTAL_BITS",
    "ORIENTATIONS",
    "PLANE_LIMIT",
    "PLANE_SCALES",
    "TEXTURE_WEIGHT",
    "VERTICAL_BITS",
    "gradient_tables",
    "normalize",
    "resampling_taps",
    "with_colour",
]
