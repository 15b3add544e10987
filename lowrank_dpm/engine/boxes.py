"""From candidates to boxes in the image: clipping, box prediction and non-maximum suppression."""

import numpy as np

from lowrank_dpm.engine.candidates import Candidates
from lowrank_dpm.model import Model

VOTING_OVERLAP = 0.4
"""A dropped box votes if its IoU with the kept one is at least this."""
VOTING_SHARPNESS = 3.0
"""A vote weighs exp(this * score)."""

_AT_ONCE = 4096
"""A candidate takes a kilobyte on the way, and a large image at a low threshold has a million."""


class BoxMaker:
    """The tables of one model that turn candidates into boxes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        count, parts = len(model.components), model.most_parts
        self._windows = np.array([c.window[::-1] for c in model.components], float)
        self._has_part = np.arange(parts) < np.array([[len(c.parts)] for c in model.components])
        self._slopes = np.zeros((count, 4, 2 * parts + 2))
        self._shifts = np.zeros((count, 4))
        for index, component in enumerate(model.components):
            if (predictor := component.box_predictor) is not None:
                self._slopes[index, :, : predictor.shape[1] - 1] = predictor[:, :-1]
                self._shifts[index] = predictor[:, -1]

    def windows(
        self, steps: np.ndarray, rows: np.ndarray, columns: np.ndarray, components: np.ndarray | int
    ) -> np.ndarray:
        """The unclipped boxes (n, 4) of roots, from the first four fields of `Candidates`."""
        corners = np.stack([columns, rows], axis=1) + 1
        return np.hstack([corners, corners + self._windows[components]]) * self._cells(steps)

    def parts(self, found: Candidates) -> np.ndarray:
        """The unclipped boxes (n, parts, 4) of parts, NaN for absent ones."""
        corners = found.placements[..., ::-1] + 1
        boxes = np.concat([corners, corners + self._model.part_shape[::-1]], axis=2)
        boxes = boxes * (self._cells(found.steps) / 2)[..., None]
        return np.where(self._has_part[found.components, :, None], boxes, np.nan)

    def _cells(self, steps: np.ndarray) -> np.ndarray:
        return self._model.cell_size * 2 ** (steps[:, None] / self._model.levels_per_octave)

    def __call__(self, found: Candidates, image_shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
        """Final boxes, part boxes, and a mask of the boxes that have a pixel in the image."""
        count = len(found.scores)
        boxes, inside = np.empty((count, 4)), np.empty(count, bool)
        parts = np.empty((count, self._has_part.shape[1], 4))
        for start in range(0, count, _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            batch = Candidates(*(values[rows] for values in found))
            windows, parts[rows] = self.windows(*batch[:4]), self.parts(batch)
            clipped, was_inside = clip(windows, image_shape)
            offsets, sides = predictor_inputs(windows, parts[rows], clipped)
            moves = np.vecdot(self._slopes[batch.components], offsets[:, None])
            moved = clipped + (moves + self._shifts[batch.components]) * sides
            boxes[rows], is_inside = clip(moved, image_shape)
            inside[rows] = was_inside & is_inside
        return boxes, parts, inside


def predictor_inputs(
    windows: np.ndarray, parts: np.ndarray, clipped: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the filters lie in each clipped window, and the units in which its sides move."""
    filters = np.concat([windows[:, None], parts], axis=1)
    # The predictors were fitted to inclusive pixel coordinates, whose sides are one less.
    size = np.maximum(clipped[:, 2:] - clipped[:, :2] - 1, 1)
    middle = (clipped[:, :2] + clipped[:, 2:])[:, None]
    offsets = (filters[..., :2] + filters[..., 2:] - middle) / (2 * size[:, None])
    return np.nan_to_num(offsets).reshape(len(windows), -1), np.tile(size, 2)


def clip(boxes: np.ndarray, image_shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes cut to the image, and a mask of those that are still a pixel wide and high."""
    boxes = np.minimum(np.maximum(boxes, 0.0), image_shape[::-1] * 2)
    return boxes, (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)


def suppressors(boxes: np.ndarray, overlap: float) -> np.ndarray:
    """Greedy NMS of boxes sorted best first: the index of the box that drops each, or its own.

    A box goes when a kept one covers more than `overlap` of its own area; this is not IoU.
    """
    waiting, best = np.arange(len(boxes)), np.arange(len(boxes))
    while len(waiting):
        kept, others = waiting[0], waiting[1:]
        covered = _intersections(boxes[others], boxes[kept]) > overlap * _areas(boxes[others])
        best[others[covered]], waiting = kept, others[~covered]
    return best


def voted(boxes: np.ndarray, scores: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Box voting: each kept box as the mean of itself and the like boxes that it dropped.

    `best` is from `suppressors`. The rows of dropped boxes are 0.
    """
    is_like = paired_iou(boxes, boxes[best]) >= VOTING_OVERLAP
    weights = is_like * np.exp(VOTING_SHARPNESS * (scores.astype(float) - scores[best]))
    *sums, total = (np.bincount(best, weights * side, len(best)) for side in (*boxes.T, 1))
    return np.column_stack(sums) / np.maximum(total, 1)[:, None]


def paired_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each box with its counterpart. No box may be empty."""
    common = _intersections(boxes, others)
    return common / (_areas(boxes) + _areas(others) - common)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)


def _intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each box with its counterpart; the arrays broadcast."""
    sides = np.minimum(boxes[..., 2:], others[..., 2:]) - np.maximum(
        boxes[..., :2], others[..., :2]
    )
    return np.maximum(sides, 0).prod(axis=-1)
