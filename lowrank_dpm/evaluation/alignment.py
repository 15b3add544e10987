"""One mean shift and scale, which takes a detector's style of box to a data set's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps

_LOOSE_OVERLAP = 0.3  # Boxes in another style may miss the usual 0.5.
_ROUNDS = 3


class Alignment(NamedTuple):
    """A shift of a box's centre, in its widths and heights, and factors for those."""

    shift: tuple[float, float] = (0.0, 0.0)
    scale: tuple[float, float] = (1.0, 1.0)

    def apply(self, boxes: np.ndarray) -> np.ndarray:
        """The (n, 4) boxes, moved and scaled."""
        centres, sides = _centres_and_sides(boxes)
        centres, half = centres + sides * self.shift, sides * self.scale / 2
        return np.hstack([centres - half, centres + half])


def fit_alignment(found: Sequence[np.ndarray], objects: Sequence[np.ndarray]) -> Alignment:
    """The mean change from each object's best-scoring detection to the object's box.

    Args:
        found: For each image, the detections' boxes, best first.
        objects: For each image, the true boxes.
    """
    alignment = Alignment()
    for _ in range(_ROUNDS):
        pairs = []
        for boxes, truths in zip(found, objects, strict=True):
            nearest, overlaps = best_overlaps(alignment.apply(boxes), truths)
            close = np.flatnonzero(overlaps >= _LOOSE_OVERLAP)
            taken, first = np.unique(nearest[close], return_index=True)
            pairs.append(np.hstack([boxes[close[first]], truths[taken]]))
        if not any(map(len, pairs)):
            break
        (centres, sides), (true_centres, true_sides) = map(
            _centres_and_sides, np.hsplit(np.concatenate(pairs), 2)
        )
        shift = ((true_centres - centres) / sides).mean(axis=0)
        scale = np.exp(np.log(true_sides / sides).mean(axis=0))
        alignment = Alignment(tuple(shift.tolist()), tuple(scale.tolist()))
    return alignment


def _centres_and_sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
