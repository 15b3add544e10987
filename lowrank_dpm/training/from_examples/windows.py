"""Places in the images, with their features."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps

_SAME_OBJECT = 0.4
"""Boxes with a higher IoU are on one object."""


class Windows(NamedTuple):
    """Parallel arrays: the index of the image, the box in it, the features and the score."""

    images: np.ndarray
    boxes: np.ndarray
    features: np.ndarray
    scores: np.ndarray

    @property
    def size(self) -> int:
        return len(self.images)

    def where(self, keep: np.ndarray | slice) -> "Windows":
        return Windows(*(values[keep] for values in self))

    def joined(self, *others: "Windows") -> "Windows":
        return Windows(*map(np.concatenate, zip(self, *others, strict=True)))

    def matches(self, other: "Windows") -> np.ndarray:
        """For each, the index of the other's window on the same object, or -1."""
        matches = np.full(self.size, -1)
        for image in np.intersect1d(self.images, other.images):
            own, theirs = self.images == image, np.flatnonzero(other.images == image)
            nearest, overlaps = best_overlaps(self.boxes[own], other.boxes[theirs])
            matches[own] = np.where(overlaps > _SAME_OBJECT, theirs[nearest], -1)
        return matches
