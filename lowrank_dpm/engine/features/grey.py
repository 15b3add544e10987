"""Whether an image has any colour for a model to see."""

import math

import numpy as np

from lowrank_dpm.support.arrays import Array, to_host

_SAMPLES_PER_SIDE = 32
_CODEC_NOISE = 8
"""A grey image that was saved in colour has channels that differ by up to about this much."""
_OVERLAY_SHARE = 0.02
"""A grey camera may print a logo or the time in colour."""


def is_grey(pixels: Array) -> bool:
    """It looks at a grid of pixels, so it takes the same short time on any image."""
    down, across = (math.ceil(side / _SAMPLES_PER_SIDE) for side in pixels.shape[:2])
    samples = to_host(pixels[::down, ::across, :]).astype(np.int16)
    red, green, blue = samples.reshape(-1, 3).T
    coloured = np.maximum(abs(red - green), abs(blue - green)) > _CODEC_NOISE
    return bool(np.count_nonzero(coloured) <= _OVERLAY_SHARE * len(coloured))
