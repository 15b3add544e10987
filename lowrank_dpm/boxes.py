"""From hits to boxes in the picture: clipping, box prediction and non-maximum suppression."""

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import Array, constant, to_host
from lowrank_dpm.model import Model
from lowrank_dpm.search.hits import Hits, most_parts

_HITS_AT_ONCE = 4096
"""A hit takes over a kilobyte on the way, and a large picture at a low threshold has a million."""


class BoxMaker:
    """The tables of one model that turn hits into boxes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        count, parts = len(model.components), most_parts(model)
        self._windows = np.array([c.window[::-1] for c in model.components], float)
        self._has_part = np.arange(parts) < np.array([[len(c.parts)] for c in model.components])
        self._slopes = np.zeros((count, 4, 2 * parts + 2))
        self._shifts = np.zeros((count, 4))
        for index, component in enumerate(model.components):
            if (predictor := component.box_predictor) is not None:
                self._slopes[index, :, : predictor.shape[1] - 1] = predictor[:, :-1]
                self._shifts[index] = predictor[:, -1]

    def filter_boxes(self, hits: Hits) -> tuple[Array, Array]:
        """The unclipped windows (n, 4) and part boxes (n, parts, 4), NaN for absent parts."""
        xp = array_namespace(hits.scores)
        model = self._model
        steps = xp.astype(hits.steps, xp.float64)
        cell = (model.cell_size * 2 ** (steps / model.levels_per_octave))[:, None]
        corners = xp.astype(xp.stack([hits.columns, hits.rows], axis=1) + 1, xp.float64)
        windows = xp.concat([corners, corners + _rows(self._windows, hits.components)], axis=1)
        corners = xp.astype(xp.flip(hits.placements, axis=2) + 1, xp.float64)
        size = constant(np.array(model.part_shape[::-1], float), corners)
        parts = xp.concat([corners, corners + size], axis=2) * (cell / 2)[..., None]
        return windows * cell, xp.where(
            _rows(self._has_part, hits.components)[..., None], parts, xp.nan
        )

    def predict(self, windows: Array, parts: Array, components: Array, clipped: Array) -> Array:
        """Move each clipped window by a linear function of where its filters lie within it."""
        xp = array_namespace(windows)
        filters = xp.concat([windows[:, None, :], parts], axis=1)
        # The predictors were fitted to inclusive pixel coordinates, whose sides are one less.
        size = xp.maximum(clipped[:, 2:] - clipped[:, :2] - 1, xp.ones_like(clipped[:, 2:]))
        middle = (clipped[:, :2] + clipped[:, 2:])[:, None, :]
        offsets = (filters[..., :2] + filters[..., 2:] - middle) / (2 * size[:, None, :])
        offsets = xp.where(xp.isnan(offsets), 0.0, offsets)
        offsets = xp.reshape(offsets, (windows.shape[0], 1, self._slopes.shape[2]))
        moves = xp.vecdot(_rows(self._slopes, components), offsets) + _rows(
            self._shifts, components
        )
        return clipped + moves * xp.concat([size, size], axis=1)

    def __call__(self, hits: Hits, picture_shape: tuple[int, int]) -> tuple[Array, Array, Array]:
        """Final boxes, part boxes, and a mask of the hits whose box has a pixel in the picture."""
        count = hits.scores.shape[0]
        if count <= _HITS_AT_ONCE:
            return self._make(hits, picture_shape)
        boxes, inside = np.empty((count, 4)), np.empty(count, bool)
        parts = np.empty((count, self._has_part.shape[1], 4))
        for start in range(0, count, _HITS_AT_ONCE):
            rows = slice(start, start + _HITS_AT_ONCE)
            batch = Hits(*(values[rows] for values in hits))
            boxes[rows], parts[rows], inside[rows] = self._make(batch, picture_shape)
        return boxes, parts, inside

    def _make(self, hits: Hits, picture_shape: tuple[int, int]) -> tuple[Array, Array, Array]:
        windows, parts = self.filter_boxes(hits)
        clipped, inside = clip(windows, picture_shape)
        boxes, still_inside = clip(
            self.predict(windows, parts, hits.components, clipped), picture_shape
        )
        return boxes, parts, inside & still_inside


def _rows(table: np.ndarray, index: Array) -> Array:
    return array_namespace(index).take(constant(table, index), index, axis=0)


def clip(boxes: Array, picture_shape: tuple[int, int]) -> tuple[Array, Array]:
    """Boxes cut to the picture, and a mask of those that are still a pixel wide and high."""
    xp = array_namespace(boxes)
    limits = constant(np.array(picture_shape[::-1] * 2, float), boxes)
    boxes = xp.minimum(xp.maximum(boxes, xp.zeros_like(limits)), limits)
    return boxes, xp.all(boxes[:, 2:] - boxes[:, :2] >= 1, axis=1)


def suppress(boxes: Array, overlap: float) -> np.ndarray:
    """Indices that greedy suppression keeps, of boxes sorted best first.

    A box goes when a kept one covers more than `overlap` of its own area; this is not IoU.
    """
    xp = array_namespace(boxes)
    waiting, kept = np.arange(boxes.shape[0]), []
    while len(waiting):
        kept.append(waiting[0])
        best, waiting, boxes = (
            boxes[0, :],
            waiting[1:],
            boxes[1:, :] if len(waiting) > 1 else boxes[:0, :],
        )
        sides = xp.minimum(boxes[:, 2:], best[2:]) - xp.maximum(boxes[:, :2], best[:2])
        shared = xp.prod(xp.maximum(sides, xp.zeros_like(sides)), axis=1)
        stays = shared <= overlap * xp.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
        waiting, boxes = waiting[to_host(stays)], boxes[stays]
    return np.array(kept, np.int64)
