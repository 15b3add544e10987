"""The last stages: the original filters in float32, for the few hypotheses that are left.

`terms` come holding the least term with which each survivor stays. One that an estimate shows to be
under that is left inexact.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.geometry import deformation_costs
from lowrank_dpm.model import CHANNELS, Component, on_padding
from lowrank_dpm_numpy.cascade.estimates import (
    RoundedFilters,
    estimate_at,
    estimate_tile,
    round_filters,
)
from lowrank_dpm_numpy.cascade.projected_stage import Canvas
from lowrank_dpm_numpy.cascade.rounding import round_cells, rounded_grid
from lowrank_dpm_numpy.cascade.survivors import COLUMN, ROW, SLOT, SURVIVOR
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    address,
    bitmask,
    load,
    max_of_lanes,
    maximum,
    splat,
    store,
    trailing_zeros,
    where,
)
from lowrank_dpm_numpy.compiler.simd_integer import HAS_BYTE_QUADS
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Single, Vector
from lowrank_dpm_numpy.features.layout import (
    TILE_COLUMNS,
    TILE_ROWS,
    Grid,
    Levels,
    StoredLevel,
    feature_grid,
)
from lowrank_dpm_numpy.features.rectangles import Rectangle, overlap
from lowrank_dpm_numpy.memory import aligned, round_up
from lowrank_dpm_numpy.search.correlation import correlate_at, correlate_tile, filter_grid

_ESTIMATED, _EXACT = 1, 3
"""The flags of a position whose response is known."""
_IN_A_TILE = _ESTIMATED if HAS_BYTE_QUADS else _EXACT
_SHARING = 2
"""Rounding a level pays only where each cell lies under so many roots."""
_ALL_CELLS = Rectangle(-(2**30), 2**30, -(2**30), 2**30)
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


class FullFilters(NamedTuple):
    root: np.ndarray
    parts: np.ndarray
    rounded_root: RoundedFilters
    rounded_parts: RoundedFilters
    on_padding: np.ndarray
    """The root's response to padding and then each part's, which the correlations leave out."""
    costs: np.ndarray
    """(parts, 2 axes, placements), followed by a vector of spare entries."""
    anchors: np.ndarray
    padding: tuple[int, int]


def arrange_full(component: Component, padding: tuple[int, int], limit: int) -> FullFilters:
    filters = [component.root, *component.parts]
    costs = deformation_costs(component.deformations, limit)
    return FullFilters(
        aligned(component.root, np.float32),
        aligned(component.parts, np.float32),
        round_filters(component.root[None]),
        round_filters(component.parts),
        np.array(list(map(on_padding, filters)), np.float32),
        aligned(np.append(costs, np.zeros(LANES)), np.float32)[: costs.size].reshape(costs.shape),
        aligned(component.anchors, np.int64),
        padding,
    )


@inline
def canvas_shape(rows: int, columns: int, padding: tuple[int, int]) -> tuple[int, int]:
    """A level, its padding, and the overhang of a tile and a vector."""
    width = columns + 2 * padding[1] + 2 + TILE_COLUMNS + LANES
    return rows + 2 * padding[0] + 2 + TILE_ROWS, width


@inline
def _claim_tile(flags: Pointer, stride: int) -> bool:
    """Flag a tile's positions, and tell whether any was not flagged before."""
    known = 1
    for y in range(TILE_ROWS):
        for x in range(TILE_COLUMNS):
            known &= flags[y * stride + x]
    if not known:
        for y in range(TILE_ROWS):
            store(flags + y * stride, splat(np.int8(_IN_A_TILE), TILE_COLUMNS))
    return not known


@routine
def score_full_roots(
    levels: Levels,
    stored: StoredLevel,
    filters: FullFilters,
    survivors: Pointer,
    count: int,
    terms: Pointer,
) -> None:
    (height, width, _), bias = filters.root.shape, address(filters.on_padding)[0]
    level = feature_grid(levels.features, stored)
    root = filter_grid(address(filters.root), height, width)
    rounded, margin = rounded_grid(levels, stored), address(filters.rounded_root.margins)[0]
    estimates = HAS_BYTE_QUADS and count * height * width > _SHARING * level.rows * level.columns
    if estimates:
        round_cells(levels, stored, _ALL_CELLS)
    for index in range(count):
        survivor = survivors + index * SURVIVOR
        y, x, slot = survivor[ROW], survivor[COLUMN], survivor[SLOT]
        if estimates:
            estimate = estimate_at(rounded, y, x, filters.rounded_root) + bias
            if estimate + margin < terms[slot]:
                terms[slot] = estimate
                continue
        terms[slot] = correlate_at(level, y, x, root) + bias


class _Square(NamedTuple):
    """One survivor's placements on the canvas, and the costs of their rows and of their columns."""

    cells: Rectangle
    row_costs: Pointer
    column_costs: Pointer


@inline
def _square(survivor: Pointer, filters: FullFilters, part: int, allowed: Rectangle) -> _Square:
    side, anchor = filters.costs.shape[2], address(filters.anchors) + 2 * part
    top = 2 * survivor[ROW] + 1 + anchor[0] - side // 2
    left = 2 * survivor[COLUMN] + 1 + anchor[1] - side // 2
    costs = address(filters.costs) + 2 * part * side
    cells = overlap(allowed, top, top + side, left, left + side)
    return _Square(cells, costs + -top, costs + (side - left))


@inline
def _offers(responses: Pointer, square: _Square, y: int, x: int) -> Vector:
    """A vector of a row's responses, less their costs."""
    offered = (
        load(responses + x, LANES) - load(square.column_costs + x, LANES) - square.row_costs[y]
    )
    return where(load(address(_LANE_NUMBERS), LANES) < square.cells.right - x, offered, -np.inf)


@inline
def _best_placement(
    level: Grid,
    weights: Grid,
    canvas: Canvas,
    stride: int,
    square: _Square,
    margin: Single,
    least: Single,
) -> tuple[np.float32, int, int]:
    """The best response less its costs, and its row and column.

    Only estimates that come within the margin of the best one need to be made exact.
    """
    (top, bottom, left, right), highest = square.cells, splat(np.float32(-np.inf), LANES)
    for x in range(left, right, LANES):
        for y in range(top, bottom):
            highest = maximum(_offers(canvas.responses + y * stride, square, y, x), highest)
    best, lowest = (np.float32(-np.inf), top, left), max_of_lanes(highest) - margin
    if lowest + 2 * margin < least:
        return lowest + margin, top, left
    for y in range(top, bottom):
        responses, flags = canvas.responses + y * stride, canvas.flags + y * stride
        for start in range(left, right, LANES):
            close = bitmask(_offers(responses, square, y, start) >= lowest)
            while close:
                x, close = start + trailing_zeros(close), close & (close - 1)
                if flags[x] != _EXACT:
                    responses[x], flags[x] = correlate_at(level, y, x, weights), _EXACT
                offered = responses[x] - square.column_costs[x] - square.row_costs[y]
                if offered > best[0]:
                    best = offered, y, x
    return best


@routine
def place_full_part(
    levels: Levels,
    stored: StoredLevel,
    filters: FullFilters,
    part: int,
    scratch: Canvas,
    survivors: Pointer,
    count: int,
    terms: Pointer,
    placements: Pointer,
) -> None:
    """Note by slot each survivor's term, and the row and column of its best placement.

    A window of a level is taken to have padding all round: where that is not the level's edge, no
    part can get so far. Tiles start at each survivor's own corner, so the usual 9 x 9 placements
    waste none; responses that are known are flagged.
    """
    level, (_, height, width, _) = feature_grid(levels.features, stored), filters.parts.shape
    weights = filter_grid(address(filters.parts) + part * height * width * CHANNELS, height, width)
    rounded = rounded_grid(levels, stored)
    above, before = filters.padding[0] + 1, filters.padding[1] + 1
    allowed = Rectangle(
        level.top - above,
        level.top + level.rows + above + 1 - height,
        level.left - before,
        level.left + level.columns + before + 1 - width,
    )
    stride = canvas_shape(level.rows, level.columns, filters.padding)[1]
    origin = -allowed.top * stride - allowed.left
    canvas = Canvas(scratch.responses + origin, scratch.flags + origin)
    margin = address(filters.rounded_parts.margins)[part] if HAS_BYTE_QUADS else np.float32(0)
    for index in range(count):
        survivor = survivors + index * SURVIVOR
        square = _square(survivor, filters, part, allowed)
        top, bottom, left, right = square.cells
        if HAS_BYTE_QUADS:
            end_row = top + round_up(bottom - top, TILE_ROWS) + height - 1
            end_column = left + round_up(right - left, TILE_COLUMNS) + width - 1
            round_cells(levels, stored, Rectangle(top, end_row, left, end_column))
        for y in range(top, bottom, TILE_ROWS):
            for x in range(left, right, TILE_COLUMNS):
                if _claim_tile(canvas.flags + (y * stride + x), stride):
                    responses = canvas.responses + (y * stride + x)
                    if HAS_BYTE_QUADS:
                        estimate_tile(rounded, y, x, filters.rounded_parts, part, responses, stride)
                    else:
                        correlate_tile(level, y, x, weights, responses, stride)
        slot, bias = survivor[SLOT], address(filters.on_padding)[1 + part]
        least = terms[slot] - bias if HAS_BYTE_QUADS else np.float32(-np.inf)
        best, row, column = _best_placement(level, weights, canvas, stride, square, margin, least)
        terms[slot] = best + bias
        placements[2 * slot], placements[2 * slot + 1] = row, column
    for index in range(count):
        cells = _square(survivors + index * SURVIVOR, filters, part, allowed).cells
        for x in range(cells.left, cells.right + TILE_COLUMNS - 1, LANES):
            for y in range(cells.top, cells.bottom + TILE_ROWS - 1):
                store(canvas.flags + (y * stride + x), splat(np.int8(0), LANES))
