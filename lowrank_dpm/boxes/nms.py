"""Non-maximum suppression (NMS) and box voting, on boxes that are sorted best first."""

import numpy as np

from lowrank_dpm.boxes.overlap import areas, intersections, iou

VOTING_OVERLAP = 0.4
"""A dropped box votes if its IoU with the kept one is at least this."""
VOTING_SHARPNESS = 3.0
"""A vote weighs exp(this * score)."""


def suppressors(boxes: np.ndarray, overlap: float) -> np.ndarray:
    """Greedy NMS: the index of the box that drops each, or its own.

    A box goes when a kept one covers more than `overlap` of its own area; this is not IoU.
    """
    waiting, best = np.arange(len(boxes)), np.arange(len(boxes))
    while len(waiting):
        kept, others = waiting[0], waiting[1:]
        covered = intersections(boxes[others], boxes[kept]) > overlap * areas(boxes[others])
        best[others[covered]], waiting = kept, others[~covered]
    return best


def voted(boxes: np.ndarray, scores: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Box voting: each kept box as the mean of itself and the like boxes that it dropped.

    `best` is from `suppressors`. The rows of dropped boxes are 0.
    """
    is_like = iou(boxes, boxes[best]) >= VOTING_OVERLAP
    weights = is_like * np.exp(VOTING_SHARPNESS * (scores.astype(float) - scores[best]))
    *sums, total = (np.bincount(best, weights * side, len(best)) for side in (*boxes.T, 1))
    return np.column_stack(sums) / np.maximum(total, 1)[:, None]
