"""Boxes in an image that is cut, mirrored or turned."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.support.errors import InputError


def checked_boxes(boxes: ArrayLike, name: str) -> np.ndarray:
    """A user's boxes as (n, 4) floats, with swapped corners put in order."""
    expected = f"{name}: boxes must be rows of four numbers x1, y1, x2, y2"
    try:
        corners = np.asarray(boxes, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{expected} ({error})") from error
    if corners.size == 0:
        return np.empty((0, 4))
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise InputError(f"{expected}, not an array of shape {corners.shape}")
    if not np.isfinite(corners).all():
        raise InputError(f"{expected}, but one is NaN or infinite")
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def clip(boxes: np.ndarray, image_shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes cut to the image, and a mask of those that are still a pixel wide and high."""
    boxes = np.minimum(np.maximum(boxes, 0.0), (image_shape[1], image_shape[0]) * 2)
    return boxes, (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)


def side_lengths(boxes: np.ndarray) -> np.ndarray:
    """Width, height, width and height: the unit in which each of a box's coordinates moves."""
    return np.tile(boxes[..., 2:] - boxes[..., :2], 2)


def mirrored_moves(moves: np.ndarray) -> np.ndarray:
    """Changes (..., 4) to the coordinates of boxes, as they are in the mirrored image."""
    return moves[..., [2, 1, 0, 3]] * (-1, 1, -1, 1)


def turned_boxes(boxes: np.ndarray, width: np.ndarray | int) -> np.ndarray:
    """Where boxes lie after `np.rot90` of an image of this width."""
    return boxes[..., [1, 2, 3, 0]] * (1, -1, 1, -1) + width * np.array([0, 1, 0, 1])
