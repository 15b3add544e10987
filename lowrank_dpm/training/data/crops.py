"""Cutting the surroundings of a box out of an image: zoomed, rotated, mirrored and relit."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit
from PIL import Image

from lowrank_dpm.training.data.layout import CELL_SIZE, Window


def cut_out(
    pixels: np.ndarray,
    box: np.ndarray,
    margins: np.ndarray,
    *,
    zoom: np.ndarray | Sequence[float] = (1, 1),
    angle: float = 0,
    mirror: bool = False,
    gains: np.ndarray | Sequence[float] = (1, 1, 1),
) -> tuple[np.ndarray, np.ndarray]:
    """A box with margins as far as the image goes, and the box within that crop.

    Args:
        pixels: The image.
        box: In the image.
        margins: (x, y), in pixels of the crop.
        zoom: (x, y) factors from the image to the crop.
        angle: Degrees by which the image is then rotated, clockwise about the box's centre.
        mirror: Whether it is then mirrored.
        gains: Factors on red, green and blue.
    """
    zoomed = box * np.tile(zoom, 2)
    low = np.maximum(np.floor(zoomed[:2] - margins), 0)
    high = np.ceil(np.minimum(zoomed[2:] + margins, np.multiply(pixels.shape[1::-1], zoom)))
    size, inner = (high - low).astype(int), zoomed - np.tile(low, 2)
    if mirror:
        inner = np.array([size[0] - inner[2], inner[1], size[0] - inner[0], inner[3]])
    return _warped(pixels, box, inner, size, angle, mirror, gains), inner


def stretched(pixels: np.ndarray, box: np.ndarray, angle: float, window: Window) -> np.ndarray:
    """The pixels whose features have the window's shape and cover the box."""
    # Features lack the outermost ring of cells.
    size = (np.array(window[::-1]) + 2) * CELL_SIZE
    inner = np.array([CELL_SIZE, CELL_SIZE, *(size - CELL_SIZE)])
    return _warped(pixels, box, inner, size, angle, False, (1, 1, 1))


def _warped(
    pixels: np.ndarray,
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
    corners = origin + (np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * size) @ to_source.T
    limits = np.array(pixels.shape[1::-1])
    low = np.clip(np.floor(corners.min(axis=0)) - 1, 0, limits - 1).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0)) + 1, low + 1, limits).astype(int)
    source = pixels[low[1] : high[1], low[0] : high[0]]
    # Interpolation would skip pixels if it shrank by more than half.
    factors = np.maximum(np.ceil(steps / 2), 1).astype(int)
    if factors.max() > 1:
        source = np.asarray(Image.fromarray(source).reduce(tuple(factors.tolist())))
    matrix = np.column_stack([to_source, origin - low]) / factors[:, None]
    crop = np.empty((size[1], size[0], 3), np.uint8)
    _interpolate(np.array(source, order="C"), matrix, np.array(gains, np.float32), crop)
    return crop


@njit(nogil=True, error_model="numpy")
def _interpolate(
    source: np.ndarray, matrix: np.ndarray, gains: np.ndarray, crop: np.ndarray
) -> None:
    """Bilinear, with the edges repeated. Pillow's transform would take most of training's time."""
    rows, columns, _ = source.shape
    for y in range(crop.shape[0]):
        start_x = matrix[0, 0] / 2 + matrix[0, 1] * (y + 0.5) + matrix[0, 2] - 0.5
        start_y = matrix[1, 0] / 2 + matrix[1, 1] * (y + 0.5) + matrix[1, 2] - 0.5
        for x in range(crop.shape[1]):
            at_x = min(max(start_x + matrix[0, 0] * x, 0.0), columns - 1.0)
            at_y = min(max(start_y + matrix[1, 0] * x, 0.0), rows - 1.0)
            left, top = np.uint32(at_x), np.uint32(at_y)
            right, bottom = np.uint32(min(left + 1, columns - 1)), np.uint32(min(top + 1, rows - 1))
            across, down = np.float32(at_x - left), np.float32(at_y - top)
            for colour in range(3):
                upper = np.float32(source[top, left, colour])
                lower = np.float32(source[bottom, left, colour])
                upper += across * (np.float32(source[top, right, colour]) - upper)
                lower += across * (np.float32(source[bottom, right, colour]) - lower)
                value = (upper + down * (lower - upper)) * gains[colour] + np.float32(0.5)
                crop[y, x, colour] = np.uint8(min(value, np.float32(255)))
