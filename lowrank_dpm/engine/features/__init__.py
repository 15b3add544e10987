"""From pixels to features: resizing, HOG, and the projection that the cascades read.

The names here are the numbers and tables that every backend must follow.
"""

from lowrank_dpm.channels import COLOUR_WEIGHT, HALF_TURN, ORIENTATIONS
from lowrank_dpm.engine.features.colour import DARK, HALF_CHROMA, colour_features
from lowrank_dpm.engine.features.hog import (
    CAP,
    DIRECTIONS,
    ENERGY_EPSILON,
    TEXTURE_WEIGHT,
    gradient_tables,
    normalized_planes,
)
from lowrank_dpm.engine.features.projection import PLANE_LIMIT, PLANE_SCALES
from lowrank_dpm.engine.features.resize import HORIZONTAL_BITS, VERTICAL_BITS, resampling_taps
