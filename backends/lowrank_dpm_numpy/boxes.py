"""Boxes in one pass. The portable code's many small steps cost as much as a cascade."""

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.selection import BoxMaker
from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer


@inline
def _clip(box: Pointer, limits: tuple[int, int]) -> bool:
    for side in range(4):
        box[side] = min(max(box[side], 0.0), limits[side % 2])
    return box[2] - box[0] >= 1 and box[3] - box[1] >= 1


@kernel
def _make_boxes(
    candidates: tuple[np.ndarray, ...],
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    cells: np.ndarray,
    part_size: tuple[int, int],
    limits: tuple[int, int],
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Axis 0 is x here, and the last in `candidates`."""
    (windows, has_part, slopes, shifts), most = tables, tables[1].shape[1]
    for index in range(len(cells)):
        component, cell = address(candidates[0])[index], address(cells)[index]
        box, parts = address(results[0]) + 4 * index, address(results[1]) + 4 * most * index
        corner = address(candidates[2])[index] + 1, address(candidates[1])[index] + 1
        window, placed = address(windows) + 2 * component, address(candidates[3]) + 2 * most * index
        for axis in range(2):
            box[axis], box[axis + 2] = corner[axis] * cell, (corner[axis] + window[axis]) * cell
            for part in range(most):
                start = placed[2 * part + 1 - axis] + 1
                half = cell / 2 if address(has_part)[component * most + part] else np.nan
                parts[4 * part + axis] = start * half
                parts[4 * part + axis + 2] = (start + part_size[axis]) * half
        unclipped = box[0] + box[2], box[1] + box[3]
        inside = _clip(box, limits)
        middle = box[0] + box[2], box[1] + box[3]
        size = max(box[2] - box[0] - 1, 1.0), max(box[3] - box[1] - 1, 1.0)
        for side in range(4):
            weights = address(slopes) + (4 * component + side) * (2 * most + 2)
            move = address(shifts)[4 * component + side]
            for axis in range(2):
                pull = weights[axis] * (unclipped[axis] - middle[axis])
                pull += _pull_of_parts(parts + axis, most, weights + 2 + axis, middle[axis])
                move += pull / (2 * size[axis])
            box[side] += move * size[side % 2]
        address(results[2])[index] = _clip(box, limits) and inside


@inline
def _pull_of_parts(sides: Pointer, count: int, weights: Pointer, middle: float) -> float:
    total = 0.0
    for part in range(count):
        offset = sides[4 * part] + sides[4 * part + 2] - middle
        total += 0.0 if np.isnan(offset) else weights[2 * part] * offset
    return total


class TunedBoxMaker(BoxMaker):
    def __call__(
        self, candidates: Candidates, image_shape: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model, count = self._model, len(candidates.scores)
        columns = candidates.components, candidates.rows, candidates.columns, candidates.placements
        results = (
            np.empty((count, 4)),
            np.empty((count, self._has_part.shape[1], 4)),
            np.empty(count, np.uint8),
        )
        _make_boxes(
            tuple(np.array(column, np.int64).ravel() for column in columns),
            (self._windows, self._has_part.view(np.uint8), self._slopes, self._shifts),
            model.cell_size * 2 ** (candidates.steps / model.levels_per_octave),
            model.part_shape[::-1],
            image_shape[::-1],
            results,
        )
        return results[0], results[1], results[2].view(bool)
