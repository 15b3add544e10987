"""Searching several rectangles of an image in one call, laid side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector.hiding.thorough import Detect, in_turn


class Crops(NamedTuple):
    """Pieces of an image, which may have been resized.

    Attributes:
        images: All of one height.
        areas: (n, 4) the boxes that they show.
        border: An object counts if its centre is over so many pixels inside its crop.
    """

    images: Sequence[np.ndarray]
    areas: np.ndarray
    border: float

    def search(self, detect: Detect, turn: int) -> Detections:
        """What is found after some quarter turns, in the coordinates of the whole image."""
        starts = np.cumsum([0, *(image.shape[1] for image in self.images)])
        found, height = in_turn(np.hstack(self.images), turn, detect), len(self.images[0])
        x, y = (found.boxes[:, :2] + found.boxes[:, 2:]).T / 2
        own = np.searchsorted(starts, x) - 1
        room = np.min([x - starts[own], starts[own + 1] - x, y, height - y], axis=0)
        scales = (self.areas[own, 3] - self.areas[own, 1]) / height
        shifts = np.tile(self.areas[own, :2], 2) - np.outer(scales * starts[own], (1, 0, 1, 0))

        def placed(boxes: np.ndarray) -> np.ndarray:
            return np.moveaxis(np.moveaxis(boxes, 0, -2) * scales[:, None] + shifts, -2, 0)

        return found.moved(placed)[room > self.border]


def mirrored_crop(pixels: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The pixels in a box, of an image that is mirrored at its edges."""
    x1, y1, x2, y2 = area.tolist()
    rows, columns = pixels.shape[:2]
    if min(x1, y1, columns - x2, rows - y2) >= 0:
        return pixels[y1:y2, x1:x2]
    top, left = max(min(y1, 2 * rows - y2), 0), max(min(x1, 2 * columns - x2), 0)
    margins = (max(-y1, 0), max(y2 - rows, 0)), (max(-x1, 0), max(x2 - columns, 0)), (0, 0)
    padded = np.pad(pixels[top : max(y2, -y1), left : max(x2, -x1)], margins, "symmetric")
    return padded[max(y1 - top, 0) :, max(x1 - left, 0) :][: y2 - y1, : x2 - x1]


def strips(mask: np.ndarray, height: int) -> np.ndarray:
    """Boxes of one height that cover the true cells of a grid. They bridge gaps of that length."""
    rows = np.logical_or.reduceat(mask, range(0, len(mask), height))
    boxes: list[list[int]] = []
    for row, column in np.argwhere(rows) * (height, 1):
        if boxes and boxes[-1][1] == row and column - boxes[-1][2] <= height:
            boxes[-1][2] = column + 1
        else:
            boxes.append([column, row, column + 1, row + height])
    return np.array(boxes)
