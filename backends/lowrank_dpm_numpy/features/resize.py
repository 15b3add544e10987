"""Integer resizing of planar images: each row is three padded runs of bytes, one per colour."""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.features import HORIZONTAL_BITS, VERTICAL_BITS
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    FEATURES,
    LANES,
    convert,
    join,
    load,
    reinterpret,
    shuffler,
    store,
)
from lowrank_dpm_numpy.compiler.simd_integer import dot_word_pairs, select_bytes, select_words
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.features.rectangles import Rectangle
from lowrank_dpm_numpy.memory import round_up

_BITS = VERTICAL_BITS + HORIZONTAL_BITS
_SIGN = -(2**15)
"""The first pass is shifted by this, because the second multiplies signed words."""
_ROUNDING = (1 << (_BITS - 1)) - (_SIGN << HORIZONTAL_BITS)
MOST_TAPS = 3
"""No step of a chain more than halves a side."""
_GROUP = 4 * LANES
"""Table entries for a vector of outputs: byte choices, two pairs of weights, and source offsets."""

_RUN, _FIRST_CHOICE, _NEXT_CHOICE = (
    (16, 0x10000, 0x10001) if LANES == 16 else (4, 0x3020100, 0x2020202)
)
"""So many outputs lie within twice as many source words, so one shuffle gathers a pair for each. It
names words with AVX-512, and otherwise bytes."""

_SPLIT = 64 if "+avx512vbmi" in FEATURES else 16
"""The pixels whose colours are split at once."""
_SPLIT_BYTES = 3 * _SPLIT

_red = shuffler(lambda lanes: range(0, lanes, 3))
_green = shuffler(lambda lanes: range(1, lanes, 3))
_blue = shuffler(lambda lanes: range(2, lanes, 3))


class PlanarImage(NamedTuple):
    """The pixels within a rectangle of an image that has these rows and columns.

    `stride` is the distance from a pixel's red to its green.
    """

    pixels: Pointer
    stride: int
    rows: int
    columns: int
    top: int
    bottom: int
    left: int
    right: int


@inline
def row_stride(columns: int) -> int:
    return round_up(columns, 32)


@inline
def image_bytes(rows: int, columns: int) -> int:
    return 3 * rows * row_stride(columns) + 64


@inline
def row_of(image: PlanarImage, y: int) -> Pointer:
    """The red pixels of a row. Its green and blue ones follow."""
    return image.pixels + 3 * (y - image.top) * image.stride


@inline
def cropped(image: PlanarImage, to: Rectangle) -> PlanarImage:
    corner = row_of(image, to.top) + (to.left - image.left)
    return PlanarImage(corner, image.stride, image.rows, image.columns, *to[:])


@inline
def inputs_of(outputs: Rectangle, target: tuple[int, int], source: tuple[int, int]) -> Rectangle:
    """The pixels that some of a smaller image are made from, given the shapes of both."""
    return Rectangle(
        outputs.top * source[0] // target[0],
        min((outputs.bottom - 1) * source[0] // target[0] + MOST_TAPS, source[0]),
        outputs.left * source[1] // target[1],
        min((outputs.right - 1) * source[1] // target[1] + MOST_TAPS, source[1]),
    )


def resize_scratch_size(columns: int) -> int:
    """The table, a blended row of words, and `MOST_TAPS` rows of the original."""
    return (4 + 2 + MOST_TAPS) * row_stride(columns) + 96


@routine
def _split_colours(interleaved: Pointer, columns: int, row: Pointer) -> None:
    stride = row_stride(columns)
    if columns < _SPLIT:
        for x in range(columns):
            for colour in range(3):
                row[colour * stride + x] = interleaved[3 * x + colour]
        return
    for start in range(0, columns, _SPLIT):
        x = min(start, columns - _SPLIT)
        pixels = load(interleaved + 3 * x, _SPLIT_BYTES)
        store(row + x, _red(pixels, pixels))
        store(row + stride + x, _green(pixels, pixels))
        store(row + 2 * stride + x, _blue(pixels, pixels))


@routine
def _taps(output: int, source: int, target: int, bits: int) -> tuple[int, int, int, int]:
    """A row of `resampling_taps`."""
    if target > source:
        position = min(max((2 * output + 1) * source - target, 0), 2 * target * (source - 1))
        second = ((position % (2 * target) << bits) + target) // (2 * target)
        return position // (2 * target), (1 << bits) - second, second, 0
    first = output * source // target
    covered = (first + 1) * target - output * source
    one = ((min(covered, source) << bits) + source // 2) // source
    two = ((min(covered + target, source) << bits) + source // 2) // source
    return first, one, two - one, (1 << bits) - two


@routine
def _tabulate(source: int, left: int, target: PlanarImage, table: Pointer) -> None:
    start = 0
    for x in range(round_up(target.right - target.left, LANES)):
        output = min(target.left + x, target.right - 1)
        first, weight_0, weight_1, weight_2 = _taps(output, source, target.columns, HORIZONTAL_BITS)
        entry, lane = table + x // LANES * _GROUP, x % LANES
        if x % _RUN == 0:
            start = first
            entry[3 * LANES + lane // _RUN] = first - left
        entry[lane] = _FIRST_CHOICE + _NEXT_CHOICE * (first - start)
        entry[LANES + lane] = weight_0 | weight_1 << 16
        entry[2 * LANES + lane] = weight_2


@inline
def _pairs_by_words(words: Pointer, starts: Pointer, choices: Vector) -> Vector:
    return select_words(load(words + starts[0], 32), reinterpret(choices, np.int16))


@inline
def _pairs_by_bytes(words: Pointer, starts: Pointer, choices: Vector) -> Vector:
    runs = reinterpret(join(load(words + starts[0], 8), load(words + starts[1], 8)), np.int8)
    return reinterpret(select_bytes(runs, choices), np.int16)


_pairs = _pairs_by_words if LANES == 16 else _pairs_by_bytes


@inline
def _resized(words: Pointer, starts: Pointer, choices: Vector, near: Vector, far: Vector) -> Vector:
    sums = dot_word_pairs(_pairs(words, starts, choices), near)
    sums += dot_word_pairs(_pairs(words + 2, starts, choices), far)
    return convert((sums + _ROUNDING) >> _BITS, np.uint8)


@inline
def _resize_across(
    blended: Pointer, stride: int, table: Pointer, columns: int, row: Pointer
) -> None:
    for x in range(0, columns, LANES):
        entry = table + x // LANES * _GROUP
        choices = reinterpret(load(entry, LANES), np.int8)
        near = reinterpret(load(entry + LANES, LANES), np.int16)
        far = reinterpret(load(entry + 2 * LANES, LANES), np.int16)
        # Storing comes last, as the compiler must assume that bytes may overwrite the table.
        starts, plane = entry + 3 * LANES, row_stride(columns)
        red = _resized(blended, starts, choices, near, far)
        green = _resized(blended + stride, starts, choices, near, far)
        blue = _resized(blended + 2 * stride, starts, choices, near, far)
        store(row + x, red)
        store(row + (plane + x), green)
        store(row + (2 * plane + x), blue)


@inline
def _resize_down(
    rows: tuple[Pointer, Pointer, Pointer], weights: tuple[int, ...], count: int, blended: Pointer
) -> None:
    for x in range(0, count, 32):
        total = convert(load(rows[0] + x, 32), np.int16) * weights[0]
        total += convert(load(rows[1] + x, 32), np.int16) * weights[1]
        total += convert(load(rows[2] + x, 32), np.int16) * weights[2]
        store(blended + x, total ^ _SIGN)


@routine
def resize(
    source: PlanarImage,
    is_original: bool,
    target: PlanarImage,
    rows: tuple[int, int],
    table: Pointer,
) -> None:
    """Fill some of the target's rows. `table` is of `resize_scratch_size`.

    The original is not planar. Its colours are split a row at a time, so that it is never copied.
    """
    columns = target.right - target.left
    if is_original and source.rows == target.rows and source.columns == target.columns:
        for y in range(*rows):
            _split_colours(
                source.pixels + 3 * (y * source.columns + target.left), columns, row_of(target, y)
            )
        return
    left = _taps(target.left, source.columns, target.columns, HORIZONTAL_BITS)[0]
    last = _taps(target.right - 1, source.columns, target.columns, HORIZONTAL_BITS)[0]
    width = min(last + MOST_TAPS, source.right) - left
    _tabulate(source.columns, left, target, table)
    stride, split = row_stride(width), 0
    blended = reinterpret(table + 4 * row_stride(columns), np.int16)
    ring = reinterpret(blended + (3 * stride + 64), np.uint8)
    for y in range(*rows):
        taps = _taps(y, source.rows, target.rows, VERTICAL_BITS)
        first = taps[0]
        second, third = min(first + 1, source.bottom - 1), min(first + 2, source.bottom - 1)
        if is_original:
            for row in range(max(split, first), third + 1):
                interleaved = source.pixels + 3 * (row * source.columns + left)
                _split_colours(interleaved, width, ring + row % MOST_TAPS * 3 * stride)
            split, size = third + 1, 3 * stride
            inputs = (
                ring + first % MOST_TAPS * size,
                ring + second % MOST_TAPS * size,
                ring + third % MOST_TAPS * size,
            )
            _resize_down(inputs, taps[1:], size, blended)
        else:
            for colour in range(3):
                start = colour * source.stride + left - source.left
                inputs = (
                    row_of(source, first) + start,
                    row_of(source, second) + start,
                    row_of(source, third) + start,
                )
                _resize_down(inputs, taps[1:], width, blended + colour * stride)
        _resize_across(blended, stride, table, columns, row_of(target, y))
