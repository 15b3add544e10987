"""Whether an image has any colour for a model to see.

Grey, sepia, infrared and night-vision images have none: they are shades of one hue.
"""

from functools import lru_cache

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.support.arrays import Array, constant, to_host

_SAMPLES, _LATTICE_STEP = 610, 377
"""Fibonacci numbers, which spread the samples evenly over the rows and over the columns."""
_PATCH = 4
"""A sample is the mean of a square of this side, since codecs blur colour but not brightness."""
_BORDER = 0.06
"""This share of each side is left out. It may have a frame, or a banner with the time."""
_SAMPLES_PER_SHADE = 10
_CODEC_NOISE = 8
"""A grey image that was saved in colour has channels that differ by up to about this much."""
_HUE_NOISE, _STRENGTH_NOISE = 0.12, 0.45
"""The further shares of a tint by which a codec and the averaging move its hue and its strength."""
_OVERLAY_SHARE = 0.02
"""A camera may print a logo in colour."""
_PALE, _FLAT_SHARE = 450, 0.45
"""A pale surface has channels that sum to over the first, and fills the second share or more."""
_HUE_SPREAD = np.radians(45)
"""A tint turns by up to this much where one of its channels saturates."""
_GRID, _QUICK_NOISE, _QUICK_SHARE = 12, 0.4, 0.1
"""The quick look takes so many pixels a side. It sees colour if tints jump by this share of the
strongest tint at that share of the pixels."""
_BRIGHTNESS_AND_TINT = np.array([[1, 1, 1], [1, 0, -1]])


def is_monochrome(pixels: Array) -> bool:
    """It looks at a sample of the pixels, so it takes the same short time on any image."""
    if _is_plainly_coloured(pixels):
        return False
    red, green, blue = _samples(pixels)
    order = np.argsort(brightness := red + green + blue)
    # A tint is a complex number, whose angle is its hue.
    brightness, tints = brightness[order], (red - green + 1j * (blue - green))[order]
    # Coloured paper or a clear sky has one hue too, but that is its own and not the camera's.
    is_flat = np.abs(brightness - brightness[middle := _SAMPLES // 2]) <= _CODEC_NOISE
    is_pale = brightness[middle] > _PALE and abs(tints[middle]) > 1.5 * _CODEC_NOISE
    if is_pale and is_flat.mean() > _FLAT_SHARE:
        return False
    shades, real, imaginary = (
        np.sort(each.reshape(-1, _SAMPLES_PER_SHADE))[:, _SAMPLES_PER_SHADE // 2]
        for each in (brightness, tints.real, tints.imag)
    )
    expected = np.interp(brightness, shades, real + 1j * imaginary)
    strays, strength = (tints - expected) * np.exp(-1j * np.angle(expected)), np.abs(expected)
    is_off = abs(strays.imag) > _CODEC_NOISE + _HUE_NOISE * strength
    is_off |= abs(strays.real) > _CODEC_NOISE + _STRENGTH_NOISE * np.maximum(
        strength, strength.mean()
    )
    turn = np.abs(np.angle(expected * expected.sum().conj()))
    is_off |= (turn > _HUE_SPREAD) & (strength > 1.5 * _CODEC_NOISE)
    return bool(np.count_nonzero(is_off) <= _OVERLAY_SHARE * _SAMPLES)


def _is_plainly_coloured(pixels: Array) -> bool:
    """A quick look that settles most photos: many pixels of like brightness differ in tint."""
    down, across = (side // (_GRID + 1) + 1 for side in pixels.shape[:2])
    grid = to_host(pixels[down::down, across::across, :]).reshape(-1, 3)
    brightness, tint = _BRIGHTNESS_AND_TINT @ grid.T
    tint = tint[brightness.argsort()]
    allowed = _CODEC_NOISE + _QUICK_NOISE * abs(tint).max(initial=0)
    return bool(np.count_nonzero(abs(tint[1:] - tint[:-1]) > allowed) > _QUICK_SHARE * _GRID**2)


def _samples(pixels: Array) -> np.ndarray:
    """(3, samples) mean colours. Only these pixels leave a GPU."""
    xp, places = array_namespace(pixels), _places(*pixels.shape[:2])
    taken = to_host(xp.take(xp.reshape(pixels, (-1, 3)), constant(places, pixels), axis=0))
    return taken.reshape(_PATCH**2, _SAMPLES, 3).mean(axis=0, dtype=np.float32).T


@lru_cache(maxsize=16)
def _places(rows: int, columns: int) -> np.ndarray:
    """The flat indices of the first pixel of every sample, then of the second, and so on."""
    numbers, sides = np.arange(_SAMPLES), np.array([[rows], [columns]])
    shares = (np.stack([numbers, numbers * _LATTICE_STEP % _SAMPLES]) + 0.5) / _SAMPLES
    corners = (sides * (_BORDER + (1 - 2 * _BORDER) * shares)).astype(int) // _PATCH * _PATCH
    offsets = np.indices((_PATCH, _PATCH)).reshape(2, -1, 1)
    y, x = np.minimum(corners[:, None] + offsets, sides[..., None] - 1)
    return (y * columns + x).ravel()
