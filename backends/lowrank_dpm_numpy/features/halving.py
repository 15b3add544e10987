"""Halving an interleaved RGB image, at the speed of reading it."""

import numpy as np

from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address, convert, load, shuffler, store
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector

_PIXELS = 16
"""So many outputs are made at once."""
_BYTES = 3 * _PIXELS

_even_pixels = shuffler(lambda lanes: [byte for byte in range(2 * lanes) if byte % 6 < 3])


def halved(pixels: np.ndarray) -> np.ndarray:
    half = np.empty(((len(pixels) + 1) // 2, (pixels.shape[1] + 1) // 2, 3), np.uint8)
    _halve(pixels, half)
    return half


@inline
def _pair_sums(row: Pointer) -> Vector:
    """Each byte of `_PIXELS` pixels, added to that of the next pixel."""
    return convert(load(row, _BYTES), np.int16) + convert(load(row + 3, _BYTES), np.int16)


@inline
def _means(upper: Pointer, lower: Pointer) -> Vector:
    return convert((_pair_sums(upper) + _pair_sums(lower) + 2) >> 2, np.uint8)


@kernel
def _halve(source: np.ndarray, half: np.ndarray) -> None:
    rows, columns = source.shape[:2]
    # A vector reads one pixel more than it uses.
    in_vectors = (columns - 1) // (2 * _PIXELS) * _PIXELS
    for y in range(len(half)):
        upper = address(source) + 3 * columns * 2 * y
        lower = address(source) + 3 * columns * min(2 * y + 1, rows - 1)
        row = address(half) + 3 * half.shape[1] * y
        for x in range(0, in_vectors, _PIXELS):
            first, second = 6 * x, 6 * x + _BYTES
            means = _means(upper + first, lower + first), _means(upper + second, lower + second)
            store(row + 3 * x, _even_pixels(means[0], means[1]))
        for x in range(in_vectors, half.shape[1]):
            for colour in range(3):
                left, right = 6 * x + colour, 3 * min(2 * x + 1, columns - 1) + colour
                total = np.int64(upper[left]) + upper[right] + lower[left] + lower[right]
                row[3 * x + colour] = (total + 2) >> 2
