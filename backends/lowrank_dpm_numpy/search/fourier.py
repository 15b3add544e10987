"""Correlation with many small filters, by 16 x 16 Fourier transforms of overlapping tiles.

For 6 x 6 parts this takes about four multiplications per weight plane and position, not 36. The
filters are real, so two tiles travel together as the real and imaginary halves of one transform.
Vectors run across channels or filters, so the butterflies need no shuffles.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.model import CHANNELS
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import address, fma, load, prefetch, splat, store
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.layout import Grid
from lowrank_dpm_numpy.features.rectangles import Rectangle
from lowrank_dpm_numpy.memory import aligned, round_up

SIDE = 16
GROUP = 16
"""Filters that share a vector."""
_FREQUENCIES = SIDE * SIDE
_PAIRS = 6
"""Pairs of tiles in a batch. More would spill the cache; fewer would wait for the filters."""
_ROW = 2 * SIDE * CHANNELS + 16
"""The extra cache line in these strides spreads a column over the cache sets."""
_SPECTRUM = _PAIRS * 2 * CHANNELS + 16
_PRODUCT = _PAIRS * 2 * GROUP + 16
FOURIER_SCRATCH_SIZE = (SIDE + 1) * _ROW + _FREQUENCIES * (_SPECTRUM + _PRODUCT)

_COS, _SIN, _HALF = np.cos(np.pi / 8), np.sin(np.pi / 8), np.sqrt(0.5)

_Complex = tuple[Vector, Vector]
_Four = tuple[_Complex, _Complex, _Complex, _Complex]


class GroupMaps(NamedTuple):
    """Values (groups, rows, columns, GROUP) over a region, for filters in groups."""

    values: Pointer
    region: Rectangle


@inline
def cell_of(maps: GroupMaps, group: int, y: int, x: int) -> Pointer:
    top, bottom, left, right = maps.region
    return maps.values + ((group * (bottom - top) + y - top) * (right - left) + x - left) * GROUP


def filter_spectra(filters: np.ndarray) -> np.ndarray:
    """(groups, frequencies, channels, real and imaginary, GROUP) of some filters."""
    count = round_up(len(filters), GROUP)
    padded = np.zeros((count, *filters.shape[1:]), np.float32)
    padded[: len(filters)] = filters
    spectra = np.fft.ifft2(padded, (SIDE, SIDE), axes=(1, 2)).reshape(
        -1, GROUP, _FREQUENCIES, CHANNELS
    )
    return aligned(np.stack([spectra.real, spectra.imag]).transpose(1, 3, 4, 0, 2), np.float32)


@inline
def _butterfly(a: _Complex, b: _Complex, c: _Complex, d: _Complex) -> _Four:
    """The transform of four points."""
    even_sum, even_difference = (a[0] + c[0], a[1] + c[1]), (a[0] - c[0], a[1] - c[1])
    odd_sum, odd_difference = (b[0] + d[0], b[1] + d[1]), (b[0] - d[0], b[1] - d[1])
    return (
        (even_sum[0] + odd_sum[0], even_sum[1] + odd_sum[1]),
        (even_difference[0] + odd_difference[1], even_difference[1] - odd_difference[0]),
        (even_sum[0] - odd_sum[0], even_sum[1] - odd_sum[1]),
        (even_difference[0] - odd_difference[1], even_difference[1] + odd_difference[0]),
    )


@inline
def _turn(value: _Complex, cos: float, sin: float) -> _Complex:
    """value * (cos - i sin)."""
    return fma(value[0], cos, value[1] * sin), fma(value[1], cos, value[0] * -sin)


@inline
def _first_half(source: Pointer, step: int, imaginary: int) -> _Four:
    other = source + imaginary
    return _butterfly(
        (load(source, 8), load(other, 8)),
        (load(source + 4 * step, 8), load(other + 4 * step, 8)),
        (load(source + 8 * step, 8), load(other + 8 * step, 8)),
        (load(source + 12 * step, 8), load(other + 12 * step, 8)),
    )


@inline
def _second_half(points: _Four, target: Pointer, step: int, imaginary: int) -> None:
    for value in _butterfly(points[0], points[1], points[2], points[3]):
        store(target, value[0])
        store(target + imaginary, value[1])
        target += 4 * step


@routine
def _transform(
    source: Pointer, source_step: int, target: Pointer, target_step: int, lanes: int, imaginary: int
) -> None:
    """Transform 16 points of `lanes` values, whose imaginary halves lie `imaginary` further on.

    Swapping the halves on both sides makes this the inverse transform.
    """
    for lane in range(0, lanes, 8):
        a = _first_half(source + lane, source_step, imaginary)
        b = _first_half(source + lane + source_step, source_step, imaginary)
        c = _first_half(source + lane + 2 * source_step, source_step, imaginary)
        d = _first_half(source + lane + 3 * source_step, source_step, imaginary)
        output = target + lane
        _second_half((a[0], b[0], c[0], d[0]), output, target_step, imaginary)
        turned = a[1], _turn(b[1], _COS, _SIN), _turn(c[1], _HALF, _HALF), _turn(d[1], _SIN, _COS)
        _second_half(turned, output + target_step, target_step, imaginary)
        turned = (
            a[2],
            _turn(b[2], _HALF, _HALF),
            (c[2][1], c[2][0] * -1),
            _turn(d[2], -_HALF, _HALF),
        )
        _second_half(turned, output + 2 * target_step, target_step, imaginary)
        turned = (
            a[3],
            _turn(b[3], _SIN, _COS),
            _turn(c[3], -_HALF, _HALF),
            _turn(d[3], -_COS, -_SIN),
        )
        _second_half(turned, output + 3 * target_step, target_step, imaginary)


@inline
def _multiply_add(sums: _Complex, value: Pointer, real: Vector, imaginary: Vector) -> _Complex:
    a, b = value[0], value[CHANNELS]
    return fma(imaginary, -b, fma(real, a, sums[0])), fma(imaginary, a, fma(real, b, sums[1]))


@inline
def _store_product(target: Pointer, sums: _Complex) -> None:
    store(target, sums[0])
    store(target + GROUP, sums[1])


@routine
def _multiply(spectra: Pointer, filters: Pointer, pairs: int, products: Pointer) -> None:
    """At each frequency, (pairs, channels) times (channels, GROUP), three pairs at a time."""
    zero, size = splat(np.float32(0), GROUP), CHANNELS * 2 * GROUP
    for frequency in range(_FREQUENCIES):
        weights = filters + frequency * size
        for pair in range(0, pairs, 3):
            values = spectra + frequency * _SPECTRUM + pair * 2 * CHANNELS
            a = b = c = (zero, zero)
            for channel in range(CHANNELS):
                weight = weights + channel * 2 * GROUP
                prefetch(weight + size + pair // 3 * GROUP)
                real, imaginary = load(weight, GROUP), load(weight + GROUP, GROUP)
                a = _multiply_add(a, values + channel, real, imaginary)
                b = _multiply_add(b, values + 2 * CHANNELS + channel, real, imaginary)
                c = _multiply_add(c, values + 4 * CHANNELS + channel, real, imaginary)
            target = products + frequency * _PRODUCT + pair * 2 * GROUP
            _store_product(target, a)
            _store_product(target + 2 * GROUP, b)
            _store_product(target + 4 * GROUP, c)


@inline
def _tile(region: Rectangle, shape: tuple[int, int], number: int) -> Rectangle:
    """The positions that a tile answers for; none once `number` is past the last tile."""
    height, width = SIDE + 1 - shape[0], SIDE + 1 - shape[1]
    across = (region.right - region.left + width - 1) // width
    top, left = region.top + number // across * height, region.left + number % across * width
    return Rectangle(top, min(top + height, region.bottom), left, min(left + width, region.right))


@routine
def _gather_row(level: Grid, y: int, left: int, target: Pointer) -> None:
    y, left = y - level.top, left - level.left
    cells = level.origin + y * level.stride
    for x in range(left, left + SIDE):
        cell = splat(np.float32(0), CHANNELS)
        if 0 <= y < level.rows and 0 <= x < level.columns:
            cell = load(cells + x * CHANNELS, CHANNELS)
        store(target + (x - left) * 2 * CHANNELS, cell)


@routine
def _scatter_row(source: Pointer, tile: Rectangle, row: int, target: GroupMaps, group: int) -> None:
    if tile.top + row < tile.bottom:
        output = cell_of(target, group, tile.top + row, tile.left)
        for x in range(tile.right - tile.left):
            store(output + x * GROUP, load(source + x * 2 * GROUP, GROUP))


@routine
def correlate_region(
    level: Grid,
    region: Rectangle,
    filters: np.ndarray,
    shape: tuple[int, int],
    target: GroupMaps,
    line: Pointer,
) -> None:
    """Write all filters' responses, less those to padding, at the positions of a region.

    `filters` are from `filter_spectra`, and `line` is float32 scratch of `FOURIER_SCRATCH_SIZE`.
    """
    rows = line + _ROW
    spectra = rows + SIDE * _ROW
    products = spectra + _FREQUENCIES * _SPECTRUM
    first = 0
    while region.left < region.right and _tile(region, shape, first).top < region.bottom:
        pairs = 0
        while pairs < _PAIRS and _tile(region, shape, first + 2 * pairs).top < region.bottom:
            one, two = (
                _tile(region, shape, first + 2 * pairs),
                _tile(region, shape, first + 2 * pairs + 1),
            )
            for y in range(SIDE):
                _gather_row(level, one.top + y, one.left, line)
                _gather_row(level, two.top + y, two.left, line + CHANNELS)
                _transform(line, 2 * CHANNELS, rows + y * _ROW, 2 * CHANNELS, CHANNELS, CHANNELS)
            for x in range(SIDE):
                column = spectra + x * _SPECTRUM + pairs * 2 * CHANNELS
                _transform(
                    rows + x * 2 * CHANNELS, _ROW, column, SIDE * _SPECTRUM, CHANNELS, CHANNELS
                )
            pairs += 1
        for group in range(len(filters)):
            _multiply(
                spectra,
                address(filters) + group * _FREQUENCIES * CHANNELS * 2 * GROUP,
                pairs,
                products,
            )
            for pair in range(pairs):
                one, two = (
                    _tile(region, shape, first + 2 * pair),
                    _tile(region, shape, first + 2 * pair + 1),
                )
                for x in range(SIDE):
                    column = products + x * _PRODUCT + pair * 2 * GROUP + GROUP
                    _transform(
                        column, SIDE * _PRODUCT, rows + x * 2 * GROUP + GROUP, _ROW, GROUP, -GROUP
                    )
                for y in range(one.bottom - one.top):
                    _transform(
                        rows + y * _ROW + GROUP, 2 * GROUP, line + GROUP, 2 * GROUP, GROUP, -GROUP
                    )
                    _scatter_row(line, one, y, target, group)
                    _scatter_row(line + GROUP, two, y, target, group)
        first += 2 * _PAIRS
