"""The first stage: the low-rank root at every position, as separable passes in 16-bit integers.

A scale's cells are laid out plane by plane with the stride of its score map, so both passes run
along one long row, whatever the level's width.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import QuantizedRoot
from lowrank_dpm.model import PLANES
from lowrank_dpm_numpy.cascade.survivors import BORDER, MAP_SLACK, SEPARATED_AT_ONCE, ScoreMap
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    address,
    convert,
    evens,
    load,
    odds,
    reinterpret,
    shuffler,
    splat,
    store,
)
from lowrank_dpm_numpy.compiler.simd_integer import high_product
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.layout import PROJECTED_ZERO, Grid
from lowrank_dpm_numpy.memory import aligned, fill, round_up

_RUN = 8 * LANES
"""Outputs that share the load of a tap."""
_CHUNK = 2048
"""Outputs that pass through all the terms together, within the first-level cache."""
_TAP_PAIRS = _RUN // 2
_HALFWAY = _CHUNK + 2 * _RUN

_low_words = shuffler(lambda _: range(0, 16, 2))
_high_words = shuffler(lambda _: range(1, 16, 2))


class RootFilter(NamedTuple):
    """`QuantizedRoot` with each tap doubled into an int32, which is repeated by a plain load."""

    planes: np.ndarray
    vertical: np.ndarray
    horizontal: np.ndarray
    scale: np.float32
    bias: np.float32


def arrange_root(root: QuantizedRoot) -> RootFilter:
    vertical, horizontal = (
        aligned(taps.repeat(2, axis=1), np.int16).view(np.int32) for taps in root[1:3]
    )
    return RootFilter(aligned(root.planes, np.int64), vertical, horizontal, root.scale, root.bias)


def share_vertical_pass(one: RootFilter, other: RootFilter) -> bool:
    """Whether only their horizontal filters differ, as those of a mirror pair do."""
    is_alike = one.horizontal.shape == other.horizontal.shape
    return is_alike and all(map(np.array_equal, one[:2], other[:2]))


@inline
def _plane_size(rows: int, stride: int) -> int:
    # An odd number of cache lines keeps the planes out of each other's cache sets.
    return round_up(rows * stride + 3 * _RUN, 64) + 32


@inline
def root_scratch_size(rows: int, stride: int) -> int:
    """int16 elements, for a score map whose windows cover this many rows."""
    return 2 * _CHUNK + _HALFWAY + PLANES * _plane_size(rows, stride)


@inline
def _store_two_planes(words: Vector, target: Pointer, plane_size: int) -> None:
    store(target, (words & 0xFF) - PROJECTED_ZERO)
    store(target + plane_size, (words >> 8) - PROJECTED_ZERO)


@inline
def _store_four_planes(quads: Vector, target: Pointer, plane_size: int) -> None:
    words = reinterpret(quads, np.int16)
    _store_two_planes(_low_words(words, words), target, plane_size)
    _store_two_planes(_high_words(words, words), target + 2 * plane_size, plane_size)


@routine
def _separate_planes(
    level: Grid, layout: ScoreMap, shape: tuple[int, int], planes: Pointer
) -> None:
    rows, columns = shape
    plane_size = _plane_size(rows, layout.stride)
    fill(planes, PLANES * plane_size, 0)
    top, left = layout.top - level.top, layout.left - level.left
    for y in range(max(top, 0), min(top + rows, level.rows)):
        for x in range(max(left, 0), min(left + columns, level.columns), SEPARATED_AT_ONCE):
            cells = reinterpret(level.origin + y * level.stride + x * PLANES, np.int32)
            front, back = load(cells, 8), load(cells + 8, 8)
            target = planes + ((y - top) * layout.stride + x - left)
            _store_four_planes(evens(front, back), target, plane_size)
            _store_four_planes(odds(front, back), target + 4 * plane_size, plane_size)


@inline
def _repeated(tap: int) -> Vector:
    return reinterpret(splat(tap, _TAP_PAIRS), np.int16)


@inline
def _filter_down(cells: Pointer, stride: int, taps: Pointer, count: int) -> Vector:
    total = splat(np.int16(0), _RUN)
    for index in range(count):
        # A plane that is filtered densely has one vertical tap per term.
        if taps[index]:
            total += load(cells + index * stride, _RUN) * _repeated(taps[index])
    return total


@inline
def _filter_across(
    values: Pointer, taps: tuple[Pointer, Pointer], count: int, is_pair: bool, sums: Pointer
) -> None:
    """Loading the values takes longest, so a second root's filter comes almost free."""
    one, other = load(sums, _RUN), load(sums + _CHUNK, _RUN)
    for index in range(count):
        shifted = load(values + index, _RUN)
        one += high_product(shifted, _repeated(taps[0][index]))
        if is_pair:
            other += high_product(shifted, _repeated(taps[1][index]))
    store(sums, one)
    store(sums + _CHUNK, other)


@inline
def _blank_border(scores: Pointer, layout: ScoreMap) -> None:
    rows, columns, stride = layout.bottom - layout.top, layout.right - layout.left, layout.stride
    before = BORDER * (stride + 1)
    fill(scores + -before, before, np.nan)
    for y in range(rows):
        store(scores + (y * stride + columns), splat(np.float32(np.nan), BORDER))
        store(scores + ((y + 1) * stride - BORDER), splat(np.float32(np.nan), BORDER))
    fill(scores + rows * stride, BORDER * stride + MAP_SLACK, np.nan)


@routine
def score_roots(
    level: Grid,
    layouts: tuple[ScoreMap, ScoreMap],
    roots: tuple[RootFilter, RootFilter],
    count: int,
    maps: Pointer,
    sums: Pointer,
) -> None:
    """Fill the score maps, borders included, of one root or of two that `share_vertical_pass`.

    `sums` is scratch of `root_scratch_size`.
    """
    layout, root = layouts[0], roots[0]
    height, width = root.vertical.shape[1], root.horizontal.shape[1]
    rows, columns, stride = layout.bottom - layout.top, layout.right - layout.left, layout.stride
    halfway, planes = sums + 2 * _CHUNK, sums + (2 * _CHUNK + _HALFWAY)
    _separate_planes(level, layout, (rows + height - 1, columns + width - 1), planes)
    plane_size = _plane_size(rows + height - 1, stride)
    for start in range(0, rows * stride, _CHUNK):
        length = min(rows * stride - start, _CHUNK)
        for index in range(count):
            fill(sums + index * _CHUNK, round_up(length, _RUN), 0)
        for term in range(len(root.planes)):
            cells = planes + address(root.planes)[term] * plane_size + start
            vertical = address(root.vertical) + term * height
            for x in range(0, length + width - 1, _RUN):
                store(halfway + x, _filter_down(cells + x, stride, vertical, height))
            taps = (
                address(root.horizontal) + term * width,
                address(roots[1].horizontal) + term * width,
            )
            for x in range(0, length, _RUN):
                if count == 2:
                    _filter_across(halfway + x, taps, width, True, sums + x)
                else:
                    _filter_across(halfway + x, taps, width, False, sums + x)
        for index in range(count):
            own, scores = roots[index], maps + (layouts[index].corner + start)
            offset = np.float32(layouts[index].offset)
            for x in range(0, length, 16):
                totals = convert(
                    convert(load(sums + (index * _CHUNK + x), 16), np.int32), np.float32
                )
                store(scores + x, totals * own.scale + own.bias + offset)
    for index in range(count):
        _blank_border(maps + layouts[index].corner, layout)
