"""HOG cells projected to eight small integers, which is all that the early cascade stages read."""

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import Array, constant
from lowrank_dpm.features.hog import PADDING_CELL

PLANE_LIMIT = 63
PLANE_SCALES = np.array([32, 64, 64, 64, 64, 64, 64, 32], np.float32)
"""Integer steps per unit in each plane. The first component has about twice the others' range."""


def project(features: Array, basis: np.ndarray) -> Array:
    """Quantised (rows, columns, 8) int32 planes, shifted so that padding is 0 in all of them."""
    xp = array_namespace(features)
    inside = features - constant(PADDING_CELL, features)
    planes = xp.round(xp.matmul(inside, constant(basis * PLANE_SCALES, features)))
    return xp.astype(xp.clip(planes, -PLANE_LIMIT, PLANE_LIMIT), xp.int32)
