"""Direct correlation with a full filter, for roots and for the few parts that a cascade needs."""

import numpy as np

from lowrank_dpm.model import CHANNELS
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import LANES, fma, join, load, splat, sum_of_lanes
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.layout import TILE_COLUMNS, TILE_ROWS, Grid

_TWO_CELLS = 2 * CHANNELS
_Row = tuple[Vector, Vector, Vector]


@inline
def _accumulate(sums: _Row, cells: Pointer, weights: Vector) -> _Row:
    return (
        fma(load(cells, LANES), weights, sums[0]),
        fma(load(cells + CHANNELS, LANES), weights, sums[1]),
        fma(load(cells + _TWO_CELLS, LANES), weights, sums[2]),
    )


@inline
def _store_totals(output: Pointer, sums: _Row) -> None:
    output[0], output[1], output[2] = (
        sum_of_lanes(sums[0]),
        sum_of_lanes(sums[1]),
        sum_of_lanes(sums[2]),
    )


@routine
def correlate_tile(
    level: Grid, y: int, x: int, weights: Grid, output: Pointer, stride: int
) -> None:
    """Responses, less the filter's response to padding, at the 3 x 3 positions from (y, x).

    Filter cells that meet only padding are skipped, so the tile may lie anywhere.
    """
    y, x, zero = y - level.top, x - level.left, splat(np.float32(0), LANES)
    upper = middle = lower = (zero, zero, zero)
    first, end = max(1 - TILE_COLUMNS - x, 0), min(level.columns - x, weights.columns)
    for row in range(max(1 - TILE_ROWS - y, 0), min(level.rows - y, weights.rows)):
        cells = level.origin + (y + row) * level.stride + x * CHANNELS
        taps = weights.origin + row * weights.stride
        for index in range(first * CHANNELS, end * CHANNELS, LANES):
            tap = load(taps + index, LANES)
            upper = _accumulate(upper, cells + index, tap)
            middle = _accumulate(middle, cells + level.stride + index, tap)
            lower = _accumulate(lower, cells + 2 * level.stride + index, tap)
    _store_totals(output, upper)
    _store_totals(output + stride, middle)
    _store_totals(output + 2 * stride, lower)


@routine
def correlate_at(level: Grid, y: int, x: int, weights: Grid) -> float:
    """The response at one position, less the filter's response to padding."""
    y, x, total = y - level.top, x - level.left, splat(np.float32(0), _TWO_CELLS)
    first, end = max(-x, 0), min(level.columns - x, weights.columns)
    # Two cells at a time, so that each addition does not wait for the one before it.
    pairs_end, last = end - (end - first) % 2, splat(np.float32(0), CHANNELS)
    for row in range(max(-y, 0), min(level.rows - y, weights.rows) if first < end else 0):
        cells = level.origin + (y + row) * level.stride + x * CHANNELS
        taps = weights.origin + row * weights.stride
        for index in range(first * CHANNELS, pairs_end * CHANNELS, _TWO_CELLS):
            total = fma(load(cells + index, _TWO_CELLS), load(taps + index, _TWO_CELLS), total)
        if pairs_end < end:
            index = pairs_end * CHANNELS
            last = fma(load(cells + index, CHANNELS), load(taps + index, CHANNELS), last)
    return sum_of_lanes(total + join(last, splat(np.float32(0), CHANNELS)))


@inline
def filter_grid(weights: Pointer, rows: int, columns: int) -> Grid:
    return Grid(weights, rows, columns, columns * CHANNELS, 0, 0)
