"""`BoxMaker` in one pass."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.model import Model
from lowrank_dpm.selection import BoxMaker
from lowrank_dpm_numpy.compiler.jit import inline, kernel, routine
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer

_OCTAVES = 32
"""No step lies so far from 0."""


class BoxTables(NamedTuple):
    """`BoxMaker`'s, and the pixels of a cell at each step, with step 0 in the middle."""

    windows: np.ndarray
    has_part: np.ndarray
    slopes: np.ndarray
    shifts: np.ndarray
    cells: np.ndarray
    part_size: tuple[int, int]


@inline
def _clip(box: Pointer, limits: tuple[int, int]) -> bool:
    for side in range(4):
        box[side] = min(max(box[side], 0.0), limits[side % 2])
    return box[2] - box[0] >= 1 and box[3] - box[1] >= 1


@routine
def make_box(
    keys: np.ndarray,
    placements: np.ndarray,
    index: int,
    tables: BoxTables,
    limits: tuple[int, int],
    box: Pointer,
    parts: Pointer,
) -> bool:
    """One candidate's box and its parts', and whether it is in the image. Axis 0 is x here."""
    (windows, has_part, slopes, shifts, cells, part_size), most = tables, placements.shape[1]
    component, cell = keys[0, index], address(cells)[len(cells) // 2 + keys[3, index]]
    window, placed = address(windows) + 2 * component, address(placements) + 2 * most * index
    for axis in range(2):
        corner = keys[1 + axis, index] + 1
        box[axis], box[axis + 2] = corner * cell, (corner + window[axis]) * cell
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
    return _clip(box, limits) and inside


@kernel
def _make_boxes(
    keys: np.ndarray,
    placements: np.ndarray,
    indices: np.ndarray,
    tables: BoxTables,
    limits: tuple[int, int],
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    for row, index in enumerate(indices):
        box, parts = (
            address(results[0]) + 4 * row,
            address(results[1]) + 4 * placements.shape[1] * row,
        )
        address(results[2])[row] = make_box(keys, placements, index, tables, limits, box, parts)


@inline
def _pull_of_parts(sides: Pointer, count: int, weights: Pointer, middle: float) -> float:
    total = 0.0
    for part in range(count):
        offset = sides[4 * part] + sides[4 * part + 2] - middle
        total += 0.0 if np.isnan(offset) else weights[2 * part] * offset
    return total


class TunedBoxMaker(BoxMaker):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        farthest = _OCTAVES * model.levels_per_octave
        self.tables = BoxTables(
            self._windows,
            self._has_part.view(np.uint8),
            self._slopes,
            self._shifts,
            self._cells(np.arange(-farthest, farthest + 1)).ravel(),
            model.part_shape[::-1],
        )

    def __call__(self, found: Candidates, image_shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
        return self.boxes_of(*self.arrange(found), np.arange(len(found.scores)), image_shape)

    @staticmethod
    def arrange(found: Candidates) -> tuple[np.ndarray, np.ndarray]:
        """The keys (4, n) that break ties between scores, the weakest first; and the placements."""
        keys = np.array([found.components, found.columns, found.rows, found.steps], np.int64)
        return keys, np.array(found.placements, np.int32, order="C")

    def boxes_of(
        self, keys: np.ndarray, placements: np.ndarray, indices: np.ndarray, shape: tuple[int, int]
    ) -> tuple[np.ndarray, ...]:
        count, parts = len(indices), placements.shape[1]
        results = np.empty((count, 4)), np.empty((count, parts, 4)), np.empty(count, np.uint8)
        _make_boxes(keys, placements, indices, self.tables, shape[::-1], results)
        return results[0], results[1], results[2].view(bool)
