"""How much boxes overlap. Arrays of boxes (..., 4) broadcast against each other."""

from collections.abc import Callable

import numpy as np

MIN_OVERLAP = 0.5
"""Boxes with this IoU or more cover one object, by the rule of PASCAL VOC."""

_PAIRS_AT_ONCE = 1 << 18


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    low = np.maximum(boxes[..., :2], others[..., :2])
    sides = np.maximum(np.minimum(boxes[..., 2:], others[..., 2:]) - low, 0)
    return sides[..., 0] * sides[..., 1]


def iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    common = intersections(boxes, others)
    return _share(common, areas(boxes) + areas(others) - common)


def coverage(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The share of a box that lies in a region."""
    return _share(intersections(boxes, regions), areas(boxes))


def best_overlaps(
    boxes: np.ndarray,
    others: np.ndarray,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray] = iou,
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, which of `others` overlaps it most, and by how much; 0 if there are none."""
    nearest, overlaps = np.zeros(len(boxes), np.intp), np.zeros(len(boxes))
    if len(others):
        step = max(1, _PAIRS_AT_ONCE // len(others))
        for start in range(0, len(boxes), step):
            block = slice(start, start + step)
            table = measure(boxes[block, None], others)
            nearest[block], overlaps[block] = table.argmax(axis=1), table.max(axis=1)
    return nearest, overlaps


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)
