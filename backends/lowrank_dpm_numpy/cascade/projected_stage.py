"""The stages that add a part in the projected planes, in 8-bit integers.

Survivors first flag the 4 x 4 tiles of responses that they can afford to reach. Each flagged tile
is computed once, and then each survivor takes its best placement.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import PROJECTED_DISPLACEMENT, QuantizedParts
from lowrank_dpm.engine.geometry import deformation_costs
from lowrank_dpm.model import PLANES
from lowrank_dpm_numpy.cascade.survivors import (
    COLUMN,
    ROW,
    SLOT,
    SURVIVOR,
    ScoreMap,
    copy_survivor,
    score_of,
    set_score,
)
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    LANES,
    address,
    bitmask,
    convert,
    evens,
    join,
    leading_zeros,
    load,
    max_of_lanes,
    maximum,
    odds,
    reinterpret,
    shuffler,
    splat,
    store,
    trailing_zeros,
    where,
)
from lowrank_dpm_numpy.compiler.simd_integer import (
    HAS_BYTE_QUADS,
    add_byte_quads,
    dot_byte_pairs,
    dot_word_pairs,
)
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Single, Vector
from lowrank_dpm_numpy.features.layout import PROJECTED_TILE as TILE
from lowrank_dpm_numpy.features.layout import PROJECTED_ZERO, Grid
from lowrank_dpm_numpy.memory import aligned, round_up

_SIDE = 2 * PROJECTED_DISPLACEMENT + 1
_COSTS = (_SIDE + 2) * 8
_TILES_PER_WORD = 32
USUAL_SIDE = 6
"""Loops over a part of this side are unrolled."""

_front = shuffler(lambda lanes: range(lanes // 2))
_back = shuffler(lambda lanes: range(lanes // 2, lanes))


class ProjectedParts(NamedTuple):
    """Each array has an entry per part."""

    weights: np.ndarray
    """A cell's eight int8 weights as one int64."""
    zeros: np.ndarray
    """What cancels `PROJECTED_ZERO` in each of a cell's partial sums, as one int64."""
    scales: np.ndarray
    biases: np.ndarray
    costs: np.ndarray
    """(9, 8): the 7 x 7 placements, then the least cost in each row and in each column."""
    anchors: np.ndarray


class _Part(NamedTuple):
    """One entry of `ProjectedParts`, and the distance between rows of its responses."""

    weights: Pointer
    rows: int
    columns: int
    zeros: int
    scale: float
    bias: float
    stride: int


class Canvas(NamedTuple):
    """Scratch for one scale's responses, and for flags, which are 0 between stages.

    Here those are int64 words. Each has a bit for `_TILES_PER_WORD` tiles of a row, and for the few
    after them that the same survivors can reach.
    """

    responses: Pointer
    flags: Pointer


def arrange_projected(
    parts: QuantizedParts, deformations: np.ndarray, anchors: np.ndarray
) -> ProjectedParts:
    by_axis = deformation_costs(deformations, PROJECTED_DISPLACEMENT)
    square = by_axis[:, 0, :, None] + by_axis[:, 1, None, :]
    # The eighth lane is NaN, which no slack affords.
    costs = np.full((len(square), _SIDE + 2, 8), np.nan)
    costs[..., :_SIDE] = np.hstack(
        [square, square.min(axis=2)[:, None], square.min(axis=1)[:, None]]
    )
    lanes, kind = (2, np.int32) if HAS_BYTE_QUADS else (4, np.int16)
    sums = parts.weights.sum(axis=(1, 2)).reshape(-1, lanes, PLANES // lanes).sum(axis=2)
    return ProjectedParts(
        aligned(parts.weights, np.int8).view(np.int64).reshape(parts.weights.shape[:3]),
        aligned(-PROJECTED_ZERO * sums, kind).view(np.int64).ravel(),
        aligned(parts.scales, np.float32),
        aligned(parts.biases, np.float32),
        aligned(costs, np.float32),
        aligned(anchors, np.int64),
    )


@inline
def _strides(columns: int) -> tuple[int, int]:
    """Of the responses and of the flags, for a score map of this many columns."""
    stride = round_up(2 * columns + _SIDE, 8)
    return stride, stride // (TILE * _TILES_PER_WORD) + 1


@inline
def canvas_sizes(rows: int, columns: int) -> tuple[int, int]:
    tile_rows = (2 * rows + _SIDE) // TILE + 1
    return tile_rows * TILE * _strides(columns)[0], tile_rows * _strides(columns)[1] * 8


@inline
def _affordable_tiles(least_costs: Pointer, slack: Single, start: int) -> tuple[int, int]:
    """The first and the last along an axis."""
    # The anchor is always included, so that the mask is never empty.
    mask = bitmask(load(least_costs, 8) <= slack) | 1 << PROJECTED_DISPLACEMENT
    return (start + trailing_zeros(mask)) >> 2, (start + 63 - leading_zeros(mask)) >> 2


@inline
def _flag_tiles(
    layout: ScoreMap, costs: Pointer, lowest: Single, survivors: Pointer, count: int, words: Pointer
) -> None:
    """Survivors that share a row and a word flag their tiles together, as far as any can reach."""
    stride, index = _strides(layout.right - layout.left)[1], 0
    while index < count:
        row, most, tiles = survivors[index * SURVIVOR + ROW], np.float32(-np.inf), 0
        word = 2 * (survivors[index * SURVIVOR + COLUMN] - layout.left) // (TILE * _TILES_PER_WORD)
        left = layout.left + word * (TILE * _TILES_PER_WORD // 2)
        while index < count:
            survivor = survivors + index * SURVIVOR
            slack, start = score_of(survivor) - lowest, 2 * (survivor[COLUMN] - left)
            if (survivor[ROW] != row) | (start >= TILE * _TILES_PER_WORD):
                break
            first, last = _affordable_tiles(costs + 8 * (_SIDE + 1), slack, start)
            tiles, most, index = tiles | (2 << last) - (1 << first), max(most, slack), index + 1
        first, last = _affordable_tiles(costs + 8 * _SIDE, most, 2 * (row - layout.top))
        for tile_row in first, (first + last) >> 1, last:
            words[tile_row * stride + word] |= tiles


@inline
def _add_in_words(sums: Vector, cells: Vector, weights: Vector) -> Vector:
    return reinterpret(reinterpret(sums, np.int16) + dot_byte_pairs(cells, weights), np.int32)


@inline
def _sum_of_words(sums: Vector) -> Vector:
    words = reinterpret(sums, np.int16)
    return dot_word_pairs(words, (words & 0) + 1)


_add_products = add_byte_quads if HAS_BYTE_QUADS else _add_in_words


@inline
def _store_two_rows(
    upper: Vector, lower: Vector, scale: float, bias: float, output: Pointer, stride: int
) -> None:
    if not HAS_BYTE_QUADS:
        upper, lower = _sum_of_words(upper), _sum_of_words(lower)
    responses = convert(evens(upper, lower) + odds(upper, lower), np.float32) * scale + bias
    store(output, _front(responses, responses))
    store(output + stride, _back(responses, responses))


def _responder(side: int, width: int) -> Callable[..., None]:
    """For `width` columns of square filters of this side, whose loops are then unrolled.

    A side of 0 stands for any filter.
    """
    row_bytes = width * PLANES

    @inline
    def respond(cells: Pointer, stride: int, part: _Part, output: Pointer) -> None:
        """A vector holds a row of the tile's cells, and slides down a column of the filter."""
        rows, columns = (side, side) if side else (part.rows, part.columns)
        a = b = c = d = reinterpret(splat(part.zeros, width), np.int32)
        e = f = g = h = a & 0
        for x in range(columns):
            column = cells + x * PLANES
            one, two = load(column, row_bytes), load(column + stride, row_bytes)
            three = load(column + 2 * stride, row_bytes)
            for y in range(rows):
                four = load(column + (y + 3) * stride, row_bytes)
                weight = reinterpret(splat(part.weights[y * columns + x], width), np.int8)
                a, b = _add_products(a, one, weight), _add_products(b, two, weight)
                c, d = _add_products(c, three, weight), _add_products(d, four, weight)
                one, two, three = two, three, four
                if HAS_BYTE_QUADS:  # Two sets of sums take turns, as each addition is slow.
                    a, b, c, d, e, f, g, h = e, f, g, h, a, b, c, d
        a, b, c, d = a + e, b + f, c + g, d + h
        _store_two_rows(a, b, part.scale, part.bias, output, part.stride)
        _store_two_rows(c, d, part.scale, part.bias, output + 2 * part.stride, part.stride)

    return respond


_usual_tile, _any_tile = _responder(USUAL_SIDE, TILE), _responder(0, TILE)
_HAS_PAIRS = LANES == 16
_usual_pair = _responder(USUAL_SIDE, 2 * TILE) if _HAS_PAIRS else _usual_tile
"""Two tiles side by side, which fill a vector of AVX-512."""


@routine
def _respond(
    level: Grid,
    layout: ScoreMap,
    parts: ProjectedParts,
    part: int,
    tile_rows: tuple[int, int],
    canvas: Canvas,
) -> None:
    """Compute the flagged tiles, and clear their flags."""
    stride, flag_stride = _strides(layout.right - layout.left)
    rows, columns = parts.weights.shape[1], parts.weights.shape[2]
    weights, anchor = address(parts.weights), address(parts.anchors) + 2 * part
    scale, bias = address(parts.scales)[part], address(parts.biases)[part]
    zeros, is_usual = address(parts.zeros)[part], rows == USUAL_SIDE and columns == USUAL_SIDE
    own = _Part(weights + part * rows * columns, rows, columns, zeros, scale, bias, stride)
    top = 2 * layout.top + 1 + anchor[0] - PROJECTED_DISPLACEMENT - level.top
    left = 2 * layout.left + 1 + anchor[1] - PROJECTED_DISPLACEMENT - level.left
    for tile_row in range(tile_rows[0], tile_rows[1]):
        y, carried = top + TILE * tile_row, 0
        for word in range(flag_stride):
            flags = reinterpret(canvas.flags, np.int64) + (tile_row * flag_stride + word)
            wanted, carried = (
                carried | flags[0] & (1 << _TILES_PER_WORD) - 1,
                flags[0] >> _TILES_PER_WORD,
            )
            group, flags[0] = word * _TILES_PER_WORD, 0
            while wanted:
                tile = trailing_zeros(wanted)
                wanted &= wanted - 1
                x = left + TILE * (group + tile)
                cells = level.origin + (y * level.stride + x * PLANES)
                output = canvas.responses + TILE * (tile_row * stride + group + tile)
                if not (
                    1 - TILE - rows < y < level.rows and 1 - TILE - columns < x < level.columns
                ):
                    for row in range(TILE):
                        store(output + row * stride, splat(bias, TILE))
                elif not is_usual:
                    _any_tile(cells, level.stride, own, output)
                elif _HAS_PAIRS and wanted >> tile & 2 and x + TILE < level.columns:
                    wanted &= wanted - 1
                    _usual_pair(cells, level.stride, own, output)
                else:
                    _usual_tile(cells, level.stride, own, output)


@inline
def _placements(canvas: Canvas, layout: ScoreMap, stride: int, survivor: Pointer) -> Pointer:
    return canvas.responses + 2 * (
        (survivor[ROW] - layout.top) * stride + survivor[COLUMN] - layout.left
    )


@inline
def _two_rows(responses: Pointer, stride: int, costs: Vector, slack: Single) -> Vector:
    offered = join(load(responses, 8), load(responses + stride, 8)) - costs
    return where(costs <= slack, offered, -np.inf)


@routine
def add_projected_part(
    level: Grid,
    layout: ScoreMap,
    parts: ProjectedParts,
    part: int,
    limits: tuple[Single, Single],
    canvas: Canvas,
    survivors: Pointer,
    count: int,
    kept: Pointer,
    terms: Pointer,
) -> tuple[int, int]:
    """Add the part's term to a score map's survivors, and note it in `terms` by slot.

    A placement may cost only so much as leaves the score at the first limit. Those who then have
    the second are moved to `kept`. Counts those who can afford a placement, and those kept.
    """
    (lowest, least), stride = limits, _strides(layout.right - layout.left)[0]
    costs = address(parts.costs) + part * _COSTS
    _flag_tiles(layout, costs, lowest, survivors, count, reinterpret(canvas.flags, np.int64))
    first, last = survivors[ROW] - layout.top, survivors[(count - 1) * SURVIVOR + ROW] - layout.top
    _respond(
        level, layout, parts, part, (2 * first // TILE, (2 * last + _SIDE - 1) // TILE + 1), canvas
    )

    placed = written = 0
    upper, middle, lower = load(costs, 16), load(costs + 16, 16), load(costs + 32, 16)
    bottom = load(costs + 48, 8)
    for index in range(count):
        survivor = survivors + index * SURVIVOR
        score, responses = score_of(survivor), _placements(canvas, layout, stride, survivor)
        slack = score - lowest
        best = maximum(
            maximum(
                _two_rows(responses, stride, upper, slack),
                _two_rows(responses + 2 * stride, stride, middle, slack),
            ),
            _two_rows(responses + 4 * stride, stride, lower, slack),
        )
        last_row = where(bottom <= slack, load(responses + 6 * stride, 8) - bottom, -np.inf)
        term = max_of_lanes(maximum(maximum(_front(best, best), _back(best, best)), last_row))
        terms[survivor[SLOT]] = term
        copy_survivor(survivor, kept + written * SURVIVOR)
        set_score(kept + written * SURVIVOR, score + term)
        placed += term > -np.inf
        written += (term > -np.inf) & (score + term >= least)
    return placed, written


@routine
def note_costs(
    layout: ScoreMap,
    parts: ProjectedParts,
    part: int,
    canvas: Canvas,
    survivors: Pointer,
    count: int,
    noted: Pointer,
) -> None:
    """After `add_projected_part` with no limit, note by slot what each best placement cost."""
    stride, costs = _strides(layout.right - layout.left)[0], address(parts.costs) + part * _COSTS
    for number in range(count):
        survivor, best = survivors + number * SURVIVOR, np.float32(-np.inf)
        responses = _placements(canvas, layout, stride, survivor)
        chosen = 0
        for index in range(8 * _SIDE):
            offered = responses[index // 8 * stride + index % 8] - costs[index]
            if offered > best:
                best, chosen = offered, index
        noted[survivor[SLOT]] = costs[chosen]
