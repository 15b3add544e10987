"""The last stages: the original filters in float32, for the few hypotheses that are left."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.geometry import deformation_costs
from lowrank_dpm.model import CHANNELS, Component, on_padding
from lowrank_dpm_numpy.cascade.projected_stage import Canvas
from lowrank_dpm_numpy.cascade.survivors import COLUMN, ROW, SLOT, SURVIVOR
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.features.layout import TILE_COLUMNS, TILE_ROWS, Grid
from lowrank_dpm_numpy.memory import aligned, fill
from lowrank_dpm_numpy.search.correlation import correlate_at, correlate_tile, filter_grid
from lowrank_dpm_numpy.search.deformation import best_tap


class FullFilters(NamedTuple):
    root: np.ndarray
    parts: np.ndarray
    on_padding: np.ndarray
    """The root's response to padding and then each part's, which the correlations leave out."""
    costs: np.ndarray
    anchors: np.ndarray
    padding: tuple[int, int]


def arrange_full(component: Component, padding: tuple[int, int], limit: int) -> FullFilters:
    filters = [component.root, *component.parts]
    return FullFilters(
        aligned(component.root, np.float32),
        aligned(component.parts, np.float32),
        np.array(list(map(on_padding, filters)), np.float32),
        aligned(deformation_costs(component.deformations, limit), np.float32),
        aligned(component.anchors, np.int64),
        padding,
    )


@inline
def canvas_shape(rows: int, columns: int, padding: tuple[int, int]) -> tuple[int, int]:
    """A level, its padding, and the overhang of a tile."""
    return rows + 2 * padding[0] + 2 + TILE_ROWS, columns + 2 * padding[1] + 2 + TILE_COLUMNS


@inline
def _claim_tile(flags: Pointer, stride: int) -> bool:
    """Flag a tile's positions, and tell whether any was not flagged before."""
    known = 1
    for y in range(TILE_ROWS):
        for x in range(TILE_COLUMNS):
            known &= flags[y * stride + x]
            flags[y * stride + x] = 1
    return not known


@routine
def score_full_roots(
    level: Grid, filters: FullFilters, survivors: Pointer, count: int, terms: Pointer
) -> None:
    root = filter_grid(address(filters.root), filters.root.shape[0], filters.root.shape[1])
    for index in range(count):
        survivor = survivors + index * SURVIVOR
        response = correlate_at(level, survivor[ROW], survivor[COLUMN], root)
        terms[survivor[SLOT]] = response + address(filters.on_padding)[0]


@inline
def _best_placement(
    responses: Pointer, stride: int, costs: tuple[Pointer, Pointer], shape: tuple[int, int]
) -> tuple[np.float32, int, int]:
    """The best response less the costs of its row and column, and that row and column."""
    best = np.float32(-np.inf), 0, 0
    for y in range(shape[0]):
        in_row, x = best_tap(responses + y * stride, 1, costs[1], 1, shape[1])
        if in_row - costs[0][y] > best[0]:
            best = in_row - costs[0][y], y, x
    return best


@routine
def place_full_part(
    level: Grid,
    filters: FullFilters,
    part: int,
    canvas: Canvas,
    survivors: Pointer,
    count: int,
    terms: Pointer,
    placements: Pointer,
) -> None:
    """Note by slot each survivor's term, and the row and column of its best placement.

    Coordinates here count from the corner of the padding, which a window is taken to have all
    round: where that is not the level's edge, no part can get so far.
    Tiles start at each survivor's own
    corner, so the usual 9 x 9 placements waste none; responses that are known are flagged.
    """
    height, width, side = filters.parts.shape[1], filters.parts.shape[2], filters.costs.shape[2]
    weights = filter_grid(address(filters.parts) + part * height * width * CHANNELS, height, width)
    row_costs, anchor = (
        address(filters.costs) + 2 * part * side,
        address(filters.anchors) + 2 * part,
    )
    above, before = filters.padding[0] + 1, filters.padding[1] + 1
    rows, columns = level.rows + 2 * above + 1 - height, level.columns + 2 * before + 1 - width
    canvas_rows, stride = canvas_shape(level.rows, level.columns, filters.padding)
    above, before = above - level.top, before - level.left
    for index in range(count):
        survivor = survivors + index * SURVIVOR
        top = 2 * survivor[ROW] + 1 + anchor[0] + above - side // 2
        left = 2 * survivor[COLUMN] + 1 + anchor[1] + before - side // 2
        first_row, end_row = max(top, 0), min(top + side, rows)
        first, end = max(left, 0), min(left + side, columns)
        for y in range(first_row, end_row, TILE_ROWS):
            for x in range(first, end, TILE_COLUMNS):
                if _claim_tile(canvas.flags + (y * stride + x), stride):
                    responses = canvas.responses + (y * stride + x)
                    correlate_tile(level, y - above, x - before, weights, responses, stride)
        best, row, column = _best_placement(
            canvas.responses + (first_row * stride + first),
            stride,
            (row_costs + (first_row - top), row_costs + (side + first - left)),
            (end_row - first_row, end - first),
        )
        slot = survivor[SLOT]
        terms[slot] = best + address(filters.on_padding)[1 + part]
        placements[2 * slot], placements[2 * slot + 1] = (
            first_row + row - above,
            first + column - before,
        )
    fill(canvas.flags, canvas_rows * stride, 0)
