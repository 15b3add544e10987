"""A full filter's responses to the features in bytes, which are within a known margin of exact."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.model import CHANNELS
from lowrank_dpm_numpy.cascade.projected_stage import USUAL_SIDE
from lowrank_dpm_numpy.cascade.rounding import RANGES, STEPS, ZEROS
from lowrank_dpm_numpy.compiler.jit import inline
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    address,
    convert,
    evens,
    join,
    load,
    odds,
    shuffler,
    splat,
    store,
    sum_of_lanes,
)
from lowrank_dpm_numpy.compiler.simd_integer import add_byte_quads
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Single, Vector
from lowrank_dpm_numpy.features.layout import PROJECTED_MARGIN, TILE_COLUMNS, TILE_ROWS, Grid
from lowrank_dpm_numpy.memory import aligned

_BYTES = 4 * LANES
_DEVIATIONS = 4
"""Rounding errors add up like a random walk. The margin is this many times the length that it has
if every step is as long as can be, which in images is over seven standard deviations."""

_Row = tuple[Vector, Vector, Vector]
_upper = shuffler(lambda _: (0, 1, 2))
_middle = shuffler(lambda _: (4, 5, 6))
_lower = shuffler(lambda _: (8, 9, 10))


class RoundedFilters(NamedTuple):
    """Each array has an entry per filter. An estimate is `scales` * (the product - `zeros`)."""

    weights: np.ndarray
    """int8 (rows, bytes), filled up with zeros to whole vectors."""
    zeros: np.ndarray
    scales: np.ndarray
    margins: np.ndarray
    """By how much the difference of two estimates may be wrong."""


def round_filters(filters: np.ndarray) -> RoundedFilters:
    count, rows, columns, _ = filters.shape
    per_step = filters * STEPS
    # The sum of the products must fit 32 bits, even for the largest root.
    scales = np.maximum(
        np.abs(per_step).max(axis=(1, 2, 3), initial=1e-20, keepdims=True) / 127,
        np.abs(per_step).sum(axis=(1, 2, 3), keepdims=True) * 255 / 2**30,
    )
    weights = np.rint(per_step / scales)
    errors = np.square((weights * scales - per_step) / STEPS * RANGES) + np.square(per_step)
    filled = np.zeros((count, rows, columns * CHANNELS + -columns * CHANNELS % _BYTES))
    filled[..., : columns * CHANNELS] = weights.reshape(count, rows, columns * CHANNELS)
    return RoundedFilters(
        aligned(filled, np.int8),
        (weights * ZEROS).sum(axis=(1, 2, 3)).astype(np.int32),
        scales.ravel().astype(np.float32),
        (_DEVIATIONS * np.sqrt(errors.sum(axis=(1, 2, 3)))).astype(np.float32),
    )


@inline
def _cells(first: Pointer) -> _Row:
    return load(first, _BYTES), load(first + CHANNELS, _BYTES), load(first + 2 * CHANNELS, _BYTES)


@inline
def _accumulate(sums: _Row, cells: _Row, weights: Vector) -> _Row:
    return (
        add_byte_quads(sums[0], cells[0], weights),
        add_byte_quads(sums[1], cells[1], weights),
        add_byte_quads(sums[2], cells[2], weights),
    )


@inline
def _folded(first: Vector, second: Vector) -> Vector:
    return evens(first, second) + odds(first, second)


_totals = _folded if LANES == 16 else join


@inline
def _quarters(sums: _Row) -> Vector:
    """Each sum in a quarter of the lanes."""
    return _folded(_folded(sums[0], sums[1]), _folded(sums[2], sums[2]))


@inline
def _products(cells: Pointer, stride: int, taps: Pointer, rows: int, width: int) -> Vector:
    """A vector holds a run of a row's cells, and slides down the filter."""
    zero = splat(np.int32(0), LANES)
    upper = middle = lower = (zero, zero, zero)
    for start in range(0, width, _BYTES):
        one, two = _cells(cells + start), _cells(cells + (stride + start))
        for row in range(rows):
            three = _cells(cells + ((row + 2) * stride + start))
            tap = load(taps + (row * width + start), _BYTES)
            upper, middle = _accumulate(upper, one, tap), _accumulate(middle, two, tap)
            lower, one, two = _accumulate(lower, three, tap), two, three
    last = _quarters(lower)
    return _totals(_folded(_quarters(upper), _quarters(middle)), _folded(last, last))


@inline
def estimate_tile(
    level: Grid, y: int, x: int, parts: RoundedFilters, part: int, output: Pointer, stride: int
) -> None:
    """As `correlate_tile`, once `round_cells` has been called for all the cells under it."""
    (_, rows, width), taps = parts.weights.shape, address(parts.weights)
    # Further out than this there is only padding, as there is here.
    y = min(max(y - level.top, 1 - TILE_ROWS - rows), level.rows)
    x = min(max(x - level.left, 1 - TILE_COLUMNS - width // CHANNELS), level.columns)
    cells, taps = level.origin + (y * level.stride + x * CHANNELS), taps + part * rows * width
    if rows == USUAL_SIDE:
        totals = _products(cells, level.stride, taps, USUAL_SIDE, width)
    else:
        totals = _products(cells, level.stride, taps, rows, width)
    estimates = (
        convert(totals - address(parts.zeros)[part], np.float32) * address(parts.scales)[part]
    )
    store(output, _upper(estimates, estimates))
    store(output + stride, _middle(estimates, estimates))
    store(output + 2 * stride, _lower(estimates, estimates))


@inline
def estimate_at(level: Grid, y: int, x: int, root: RoundedFilters) -> Single:
    """As `correlate_at`, on a level that is all rounded. Infinite if the margin is too narrow."""
    (_, rows, width), y, x = root.weights.shape, y - level.top, x - level.left
    outside = max(-y, -x, y + rows - level.rows, x + width // CHANNELS - level.columns)
    if outside > PROJECTED_MARGIN:
        return np.float32(np.inf)
    cells, taps = level.origin + (y * level.stride + x * CHANNELS), address(root.weights)
    total = splat(np.int32(0), LANES)
    for _ in range(rows):
        # Each row starts afresh, so that it does not wait for the one before it.
        own = splat(np.int32(0), LANES)
        for start in range(0, width, _BYTES):
            own = add_byte_quads(own, load(cells + start, _BYTES), load(taps + start, _BYTES))
        total, cells, taps = total + own, cells + level.stride, taps + width
    return np.float32(sum_of_lanes(total) - address(root.zeros)[0]) * address(root.scales)[0]
