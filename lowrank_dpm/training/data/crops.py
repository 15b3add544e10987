"""Cutting the surroundings of a box out of an image: zoomed, rotated, mirrored and relit."""

import math
from collections.abc import Sequence

import numpy as np

from lowrank_dpm.training.data.layout import CELL_SIZE, Window
from lowrank_dpm.training.workers import cpu_kernel

_FRACTION_BITS, _CHANNEL_BITS = 6, 20
"""Places are rounded to 1/64 of a pixel, so that a channel times both its weights has 20 bits."""
_ONES = 1 + (1 << _CHANNEL_BITS) + (1 << 2 * _CHANNEL_BITS)
"""A 1 in each channel of a packed colour."""
_WEIGHT_BITS = 2 * _FRACTION_BITS
_HALVES = _ONES << _WEIGHT_BITS - 1
_MOST_TAPS = 4
"""Along each side of a block of pixels that is averaged. More would only take longer."""


def cut_out(
    pixels: np.ndarray,
    box: np.ndarray,
    margins: np.ndarray,
    *,
    turns: int = 0,
    zoom: np.ndarray | Sequence[float] = (1, 1),
    angle: float = 0,
    mirror: bool = False,
    gains: np.ndarray | Sequence[float] = (1, 1, 1),
) -> tuple[np.ndarray, np.ndarray]:
    """A box with margins as far as the image goes, and the box within that crop.

    Args:
        pixels: The image.
        box: In the image after its turns.
        margins: (x, y), in pixels of the crop.
        turns: The image's quarter turns, anticlockwise.
        zoom: (x, y) factors from the image to the crop.
        angle: Degrees by which the image is then rotated, clockwise about the box's centre.
        mirror: Whether it is then mirrored.
        gains: Factors on red, green and blue.
    """
    zoomed, limits = box * np.tile(zoom, 2), np.rot90(pixels, turns).shape[1::-1]
    low = np.maximum(np.floor(zoomed[:2] - margins), 0)
    high = np.ceil(np.minimum(zoomed[2:] + margins, np.multiply(limits, zoom)))
    size, inner = (high - low).astype(int), zoomed - np.tile(low, 2)
    if mirror:
        inner = np.array([size[0] - inner[2], inner[1], size[0] - inner[0], inner[3]])
    return _warped(pixels, turns, box, inner, size, angle, mirror, gains), inner


def rotated_boxes(boxes: np.ndarray, angles: np.ndarray | float, about: np.ndarray) -> np.ndarray:
    """The boxes (n, 4) of the ellipses in these boxes, after a clockwise rotation in degrees.

    The box around a rotated box would be too large for anything but an upright rectangle.
    """
    (low, high), radians = np.hsplit(boxes, 2), np.radians(angles).reshape(-1, 1)
    cos, sin, arms, halves = np.cos(radians), np.sin(radians), (low + high) / 2 - about, high - low
    centres = about + arms * cos + arms[:, ::-1] * sin * (-1, 1)
    halves = np.hypot(halves * cos, halves[:, ::-1] * sin) / 2
    return np.hstack([centres - halves, centres + halves])


def stretched(
    pixels: np.ndarray, box: np.ndarray, angle: float, window: Window, turns: int = 0
) -> np.ndarray:
    """The pixels whose features have the window's shape and cover the box."""
    # Features lack the outermost ring of cells.
    size = (np.array(window[::-1]) + 2) * CELL_SIZE
    inner = np.array([CELL_SIZE, CELL_SIZE, *(size - CELL_SIZE)])
    return _warped(pixels, turns, box, inner, size, angle, False, (1, 1, 1))


def _warped(
    pixels: np.ndarray,
    turns: int,
    box: np.ndarray,
    inner: np.ndarray,
    size: np.ndarray,
    angle: float,
    mirror: bool,
    gains: np.ndarray | Sequence[float],
) -> np.ndarray:
    """A crop of this (width, height), in which the image's `box` lies at `inner`."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    steps = (box[2:] - box[:2]) / (inner[2:] - inner[:2])
    to_source = np.array([[cos, sin], [-sin, cos]]) * np.outer(steps, (-1 if mirror else 1, 1))
    origin = (box[:2] + box[2:] - to_source @ (inner[:2] + inner[2:])) / 2
    for done in reversed(range(turns)):
        back = np.array([[0, -1], [1, 0]])
        to_source, origin = back @ to_source, back @ origin + (pixels.shape[1 - done % 2], 0)
    corners = origin + (np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * size) @ to_source.T
    limits = np.array(pixels.shape[1::-1])
    low = np.minimum(np.maximum(corners.min(axis=0) - 1, 0), limits - 1).astype(int)
    high = np.minimum(np.maximum(corners.max(axis=0) + 2, low + 1), limits).astype(int)
    # Interpolation would skip pixels if it shrank by more than half.
    factors = np.ceil(steps[:: -1 if turns % 2 else 1] / 2).astype(int)
    factors = np.minimum(factors, high - low)
    source = np.empty(((high - low) // factors + 1)[::-1], np.int64)
    _pack(np.ascontiguousarray(pixels), low, factors, source)
    matrix = np.column_stack([to_source, origin - low]) / factors[:, None]
    crop = np.empty((size[1], size[0], 3), np.uint8)
    relit = np.minimum(np.multiply.outer(gains, np.arange(256)) + 0.5, 255).astype(np.uint8)
    _interpolate(source, matrix, relit, crop)
    return crop


@cpu_kernel
def _pack(pixels: np.ndarray, low: np.ndarray, block: np.ndarray, packed: np.ndarray) -> None:
    """The mean colours of blocks of pixels, each in one integer. `low` is the first one's corner.

    The last row and column are repeated, so that every place has four neighbours.
    """
    size = packed.shape[1] - 1, packed.shape[0] - 1
    across, down = min(block[0], _MOST_TAPS), min(block[1], _MOST_TAPS)
    for y in range(size[1]):
        sums = packed[y]
        for x in range(size[0]):
            sums[x] = 0
        for tap in range(down * across):
            top = low[1] + y * block[1] + (2 * (tap // across) + 1) * block[1] // (2 * down)
            left = low[0] + (2 * (tap % across) + 1) * block[0] // (2 * across)
            row = pixels[top]
            for x in range(size[0]):
                at = np.uint64(left + x * block[0])
                for colour in range(3):
                    sums[x] += np.int64(row[at, colour]) << colour * _CHANNEL_BITS
        if down * across > 1:
            share = (1 << _WEIGHT_BITS) // (down * across)
            for x in range(size[0]):
                sums[x] = sums[x] * share + _HALVES >> _WEIGHT_BITS & 255 * _ONES
        sums[size[0]] = sums[size[0] - 1]
    for x in range(size[0] + 1):
        packed[size[1], x] = packed[size[1] - 1, x]


@cpu_kernel
def _interpolate(
    source: np.ndarray, matrix: np.ndarray, relit: np.ndarray, crop: np.ndarray
) -> None:
    """Bilinear, on three channels at once. Pillow's transform is several times slower."""
    one, (rows, columns) = 1 << _FRACTION_BITS, source.shape
    step_x, step_y = matrix[0, 0] * one, matrix[1, 0] * one
    for y in range(crop.shape[0]):
        start_x = (matrix[0, 0] / 2 + matrix[0, 1] * (y + 0.5) + matrix[0, 2] - 0.5) * one + 0.5
        start_y = (matrix[1, 0] / 2 + matrix[1, 1] * (y + 0.5) + matrix[1, 2] - 0.5) * one + 0.5
        row = crop[y]
        for x in range(crop.shape[1]):
            at_x = min(max(int(start_x + step_x * x), 0), (columns - 2) * one)
            at_y = min(max(int(start_y + step_y * x), 0), (rows - 2) * one)
            left, top = np.uint64(at_x >> _FRACTION_BITS), np.uint64(at_y >> _FRACTION_BITS)
            right, bottom = left + np.uint64(1), top + np.uint64(1)
            across, down = at_x & one - 1, at_y & one - 1
            upper = source[top, left] * (one - across) + source[top, right] * across
            lower = source[bottom, left] * (one - across) + source[bottom, right] * across
            mixed = upper * (one - down) + lower * down + _HALVES
            for colour in range(3):
                row[x, colour] = relit[colour, mixed >> colour * _CHANNEL_BITS + _WEIGHT_BITS & 255]
