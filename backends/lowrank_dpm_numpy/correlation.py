"""Direct correlation with a full filter, for roots and for the few parts that a cascade needs."""

import numpy as np

from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm_numpy.jit import inline, routine
from lowrank_dpm_numpy.layout import TILE_COLUMNS, TILE_ROWS, Grid
from lowrank_dpm_numpy.simd import evens, fma, load, odds, shuffler, splat, store, sum_of_lanes
from lowrank_dpm_numpy.simd_types import Pointer, Vector

_Row = tuple[Vector, Vector, Vector, Vector]
_even_lanes, _odd_lanes = shuffler(lambda _: (0, 2, 4, 6)), shuffler(lambda _: (1, 3, 5, 7))


@inline
def _accumulate(sums: _Row, cells: Pointer, weights: Vector) -> _Row:
    return (
        fma(load(cells, 8), weights, sums[0]),
        fma(load(cells + CHANNELS, 8), weights, sums[1]),
        fma(load(cells + 2 * CHANNELS, 8), weights, sums[2]),
        fma(load(cells + 3 * CHANNELS, 8), weights, sums[3]),
    )


@inline
def _pair_sums(first: Vector, second: Vector) -> Vector:
    return evens(first, second) + odds(first, second)


@inline
def _store_totals(output: Pointer, sums: _Row) -> None:
    halves = _pair_sums(_pair_sums(sums[0], sums[1]), _pair_sums(sums[2], sums[3]))
    store(output, _even_lanes(halves, halves) + _odd_lanes(halves, halves))


@routine
def correlate_tile(
    level: Grid, y: int, x: int, weights: Grid, output: Pointer, stride: int
) -> None:
    """Responses, less the filter's response to padding, at the 2 x 4 positions from (y, x).

    Filter cells that meet only padding are skipped, so the tile may lie anywhere.
    """
    zero = splat(np.float32(0), 8)
    upper = lower = (zero, zero, zero, zero)
    first, end = max(1 - TILE_COLUMNS - x, 0), min(level.columns - x, weights.columns)
    for row in range(max(1 - TILE_ROWS - y, 0), min(level.rows - y, weights.rows)):
        cells = level.origin + (y + row) * level.stride + x * CHANNELS
        taps = weights.origin + row * weights.stride
        for index in range(first * CHANNELS, end * CHANNELS, 8):
            tap = load(taps + index, 8)
            upper = _accumulate(upper, cells + index, tap)
            lower = _accumulate(lower, cells + level.stride + index, tap)
    _store_totals(output, upper)
    _store_totals(output + stride, lower)


@routine
def correlate_at(level: Grid, y: int, x: int, weights: Grid) -> float:
    """The response at one position, less the filter's response to padding."""
    total = splat(np.float32(0), CHANNELS)
    first, end = max(-x, 0), min(level.columns - x, weights.columns)
    for row in range(max(-y, 0), min(level.rows - y, weights.rows)):
        cells = level.origin + (y + row) * level.stride + x * CHANNELS
        taps = weights.origin + row * weights.stride
        for index in range(first * CHANNELS, end * CHANNELS, CHANNELS):
            total = fma(load(cells + index, CHANNELS), load(taps + index, CHANNELS), total)
    return sum_of_lanes(total)


@inline
def filter_grid(weights: Pointer, rows: int, columns: int) -> Grid:
    return Grid(weights, rows, columns, columns * CHANNELS)
