"""Gradient orientations and magnitudes.

These are the entries of the paper's look-up tables, computed many at a time: on a processor with
vectors that is faster than loading them one by one.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.features import DIRECTIONS, HALF_TURN, ORIENTATIONS
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    convert,
    load,
    maximum,
    reinterpret,
    shuffler,
    splat,
    sqrt,
    store,
    where,
)
from lowrank_dpm_numpy.compiler.simd_integer import dot_word_pairs
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.resize import PlanarImage, row_of, row_stride

_BOUNDARIES = (-np.diff(DIRECTIONS[:, :5]).T).astype(np.int16, order="C").view(np.int32).ravel()
"""Word pairs whose product with (|dx|, |dy|) is negative past each bin of the first quadrant."""

_RUN = 2 * LANES
# A run of pixels is split in the order that the processor's own interleaving gives.
_FRONT, _BACK = ([k for k in range(_RUN) if k // 4 % 2 == half] for half in range(2))
_front_pairs = shuffler(lambda lanes: [k + side for k in _FRONT for side in (0, lanes)])
_back_pairs = shuffler(lambda lanes: [k + side for k in _BACK for side in (0, lanes)])
_in_order = shuffler(lambda _: np.argsort(_FRONT + _BACK).tolist())


class Gradients(NamedTuple):
    """The latest rows of an image's gradients, in a ring. Each has `gradient_stride` entries."""

    image: PlanarImage
    orientations: Pointer
    magnitudes: Pointer
    ring_rows: int


@inline
def gradient_stride(columns: int) -> int:
    """Leaves room for the half cell by which a grid may overhang the image."""
    return row_stride(columns) + 48


@inline
def row_start(gradients: Gradients, y: int) -> int:
    """The index that the gradient in column 0 of a row would have."""
    image = gradients.image
    return (y & gradients.ring_rows - 1) * gradient_stride(image.right - image.left) - image.left


@inline
def _difference(pixels: Pointer, step: int) -> Vector:
    return convert(load(pixels + step, _RUN), np.int16) - convert(
        load(pixels + -step, _RUN), np.int16
    )


@inline
def _colour_gradients(pixels: Pointer, row_step: int) -> tuple[Vector, Vector]:
    dx, dy = _difference(pixels, 1), _difference(pixels, row_step)
    return _front_pairs(dx, dy), _back_pairs(dx, dy)


@inline
def _stronger(best: Vector, energy: Vector, pairs: Vector) -> tuple[Vector, Vector]:
    offered = dot_word_pairs(pairs, pairs)
    return where(offered > energy, reinterpret(pairs, np.int32), best), maximum(offered, energy)


@inline
def _polar(red: Vector, green: Vector, blue: Vector) -> tuple[Vector, Vector]:
    """The bin and the magnitude of the strongest colour, from the (dx, dy) pairs of each."""
    best, energy = _stronger(reinterpret(red, np.int32), dot_word_pairs(red, red), green)
    best, energy = _stronger(best, energy, blue)
    pairs = reinterpret(best, np.int16)
    sizes = maximum(pairs, splat(np.int16(0), _RUN) - pairs)
    passed = splat(np.int32(0), LANES)
    for k in range(4):
        passed -= dot_word_pairs(sizes, reinterpret(splat(_BOUNDARIES[k], LANES), np.int16)) >> 31
    # Gradients that point up are turned by half a turn: `upward` is -1 for them, and else 0.
    upward = best >> 31
    leftward = (((best << 16) ^ upward) - upward) >> 31
    orientation = (passed ^ leftward) + (leftward & (HALF_TURN + 1)) + (upward & HALF_TURN)
    return where(orientation < ORIENTATIONS, orientation, 0), sqrt(convert(energy, np.float32))


@routine
def compute_gradients(gradients: Gradients, y: int) -> None:
    """Put a row in the ring. The first and last pixel of the image's rectangle have none."""
    image, start = gradients.image, row_start(gradients, y) + gradients.image.left
    orientations, magnitudes = gradients.orientations + start, gradients.magnitudes + start
    plane, last = image.stride, image.right - image.left - 2
    for x in range(0, last + 1, _RUN):
        pixels = row_of(image, y) + x
        red = _colour_gradients(pixels, 3 * plane)
        green = _colour_gradients(pixels + plane, 3 * plane)
        blue = _colour_gradients(pixels + 2 * plane, 3 * plane)
        front, back = _polar(red[0], green[0], blue[0]), _polar(red[1], green[1], blue[1])
        store(orientations + x, convert(_in_order(front[0], back[0]), np.uint8))
        store(magnitudes + x, _in_order(front[1], back[1]))
    # Where a grid overhangs the image, the last gradient votes again.
    store(orientations + last + 1, splat(orientations[last], 32))
    store(magnitudes + last + 1, splat(magnitudes[last], 32))
