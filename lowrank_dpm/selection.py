"""From candidates to detections: clipping, box prediction and NMS."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import Detections, clip
from lowrank_dpm.engine import Candidates, SearchResult
from lowrank_dpm.model import Model

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend

_AT_ONCE = 4096
"""A candidate takes a kilobyte on the way, and a large image at a low threshold has a million."""


class BoxSelector:
    """Turns each model's candidates into boxes, applies NMS within the model, and merges them."""

    def __init__(self, backend: "Backend", models: Sequence[Model]) -> None:
        self._models, self._nms = models, backend.nms
        self._makers: Sequence[BoxMaker] = list(map(backend.box_maker, models))
        self._most_parts = max(model.most_parts for model in models)
        self._labels, none = [model.label for model in models], np.empty(0, np.int64)
        no_parts = np.empty((0, self._most_parts, 4))
        self._none = none, np.empty((0, 4)), np.empty(0, np.float32), none, no_parts

    def __call__(self, result: SearchResult) -> Detections:
        batches = []
        for index, found in enumerate(result.candidates):
            if len(found.scores):
                boxes, scores, components, parts = self._select(index, found, result.image_shape)
                if absent := self._most_parts - parts.shape[1]:
                    parts = np.pad(parts, [(0, 0), (0, absent), (0, 0)], constant_values=np.nan)
                batches.append((np.full(len(boxes), index), boxes, scores, components, parts))
        joined = map(np.concatenate, zip(self._none, *batches, strict=True))
        class_ids, *columns = batches[0] if len(batches) == 1 else joined
        return Detections.merged(self._labels, class_ids, columns, result.survivors)

    def _select(self, index: int, found: Candidates, shape: tuple[int, int]) -> tuple:
        """The boxes, scores, components and parts that are left of one model's candidates."""
        model, found = self._models[index], found.ranked()
        boxes, parts, inside = self._makers[index](found, shape)
        votes = found.scores[inside] if model.box_voting else None
        kept, boxes = self._nms(boxes[inside], model.overlap, votes)
        kept = inside.nonzero()[0][kept]
        return boxes, found.scores[kept], found.components[kept], parts[kept]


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
