"""The pruning rules of `lowrank_dpm.search.rules`, on lists of survivors and maps of their scores.

A row of a neighbourhood is one vector. The dead are NaN, which every comparison passes over. Lists
are thinned without branches, as a rule's verdicts cannot be predicted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.model.cascade import Rule
from lowrank_dpm.search.rules import NEIGHBORHOOD_RADIUS, RATIO_BITS, RIVAL_RADIUS
from lowrank_dpm_numpy.jit import inline, routine
from lowrank_dpm_numpy.living import (
    COLUMN,
    ROW,
    SURVIVOR,
    Living,
    copy_survivor,
    map_index,
    score_of,
    set_score,
    sheet_of,
    survivor_at,
)
from lowrank_dpm_numpy.memory import fill
from lowrank_dpm_numpy.simd import (
    address,
    bitmask,
    count_ones,
    load,
    maximum,
    minimum,
    splat,
    trailing_zeros,
)
from lowrank_dpm_numpy.simd_types import Pointer, Vector

HYPOTHESIS, SEMI_POSITIVE, SEMI_NEGATIVE, PYRAMID_1, _, _, SCALE, DEFORMATION = map(int, Rule)
_RUN = 16


class Geometry(NamedTuple):
    """What matches positions across scales: see `scale_ratios` and `rival_span`."""

    window: tuple[int, int]
    ratios: np.ndarray
    span: int


def _down_the_columns(extreme: Any, absent: float) -> Callable[[Pointer, int, int], Vector]:
    @inline
    def widen(so_far: Vector, row: Pointer, step: int) -> Vector:
        return extreme(load(row + step, 8), extreme(load(row + -step, 8), so_far))

    @inline
    def reduce(middle: Pointer, stride: int, radius: int) -> Vector:
        """The extreme in each column of a square. A loop's set-up would cost more than its work."""
        row = middle + -radius
        result = extreme(load(row, 8), absent)
        if radius >= 1:
            result = widen(result, row, stride)
        if radius >= 2:
            result = widen(result, row, 2 * stride)
        if radius >= 3:
            result = widen(result, row, 3 * stride)
        return result

    return reduce


_worst, _best = _down_the_columns(minimum, np.inf), _down_the_columns(maximum, -np.inf)


@inline
def _any_column(mask: Vector, radius: int) -> bool:
    return bitmask(mask) & ((2 << 2 * radius) - 1) != 0


@inline
def _any_under(middle: Pointer, stride: int, radius: int, limit: float) -> bool:
    return _any_column(_worst(middle, stride, radius) < limit, radius)


@inline
def _trails(
    score: float, middle: Pointer, stride: int, radius: int, margin: float | np.float32
) -> bool:
    return _any_column(splat(score, 8) - _best(middle, stride, radius) < margin, radius)


@inline
def _matching(cell: int, side: int, ratio: int, first: int, end: int) -> int:
    middle = ((2 * cell + 2 + side) * ratio - ((1 + side) << RATIO_BITS)) >> (RATIO_BITS + 1)
    return min(max(middle, first), end - 1)


@routine
def _object_across_scales(
    living: Living,
    geometry: Geometry,
    scale: int,
    first: int,
    rule: int,
    threshold: float,
    objections: Pointer,
) -> None:
    """For each survivor of a scale from `first` on, count the squares that speak against it."""
    span = geometry.span if rule == SCALE else rule - PYRAMID_1 + 1
    count = living.starts[scale + 1] - first
    fill(objections, count, 0)
    for offset in range(max(-span, -scale), min(span + 1, living.scales - scale)):
        other = sheet_of(living, scale + offset)
        if other.top == other.bottom or (rule == SCALE and offset == 0):
            continue
        ratio = address(geometry.ratios)[len(geometry.ratios) // 2 + offset]
        for index in range(count):
            survivor = survivor_at(living, first + index)
            row = _matching(survivor[ROW], geometry.window[0], ratio, other.top, other.bottom)
            column = _matching(survivor[COLUMN], geometry.window[1], ratio, other.left, other.right)
            middle = living.maps + map_index(other, row, column)
            if rule == SCALE:
                objects = _trails(
                    score_of(survivor), middle, other.stride, RIVAL_RADIUS, np.float32(0)
                )
            else:
                objects = _any_under(middle, other.stride, span - abs(offset), threshold)
            objections[index] += objects


@routine
def apply_rule(
    living: Living, geometry: Geometry, rule: int, threshold: float, objections: Pointer
) -> int:
    """Drop the survivors that a rule prunes, and count them. The maps stay as they are."""
    written = first = 0
    allowed = -1 - threshold if rule == SCALE else 0
    for scale in range(living.scales):
        sheet, end = sheet_of(living, scale), living.starts[scale + 1]
        if rule >= PYRAMID_1 and first < end:
            _object_across_scales(living, geometry, scale, first, rule, threshold, objections)
        for index in range(first, end):
            survivor = survivor_at(living, index)
            middle = living.maps + map_index(sheet, survivor[ROW], survivor[COLUMN])
            if rule == HYPOTHESIS:
                stays = score_of(survivor) >= threshold
            elif rule == SEMI_POSITIVE:
                stays = not _trails(
                    score_of(survivor), middle, sheet.stride, NEIGHBORHOOD_RADIUS, threshold
                )
            elif rule == SEMI_NEGATIVE:
                stays = not _any_under(middle, sheet.stride, NEIGHBORHOOD_RADIUS, threshold)
            else:
                stays = objections[index - first] <= allowed
            copy_survivor(survivor, survivor_at(living, written))
            written += stays
        living.starts[scale + 1], first = written, end
    return first - written


@inline
def _extremes_around(scores: Pointer, stride: int) -> tuple[Vector, Vector]:
    best, worst = splat(np.float32(-np.inf), _RUN), splat(np.float32(np.inf), _RUN)
    for y in range(-NEIGHBORHOOD_RADIUS, NEIGHBORHOOD_RADIUS + 1):
        for x in range(-NEIGHBORHOOD_RADIUS, NEIGHBORHOOD_RADIUS + 1):
            neighbors = load(scores + (y * stride + x), _RUN)
            best, worst = maximum(neighbors, best), minimum(neighbors, worst)
    return best, worst


@inline
def _thinned(passed: int, keep: Vector, pruned: Pointer) -> int:
    pruned[0] += count_ones(passed & ~bitmask(keep))
    return passed & bitmask(keep)


@inline
def _append(survivor: Pointer, row: int, start: int, scores: Pointer, passed: int) -> int:
    count = count_ones(passed)
    for _ in range(count):
        x = trailing_zeros(passed)
        survivor[ROW], survivor[COLUMN] = row, start + x
        set_score(survivor, scores[x])
        survivor, passed = survivor + SURVIVOR, passed & (passed - 1)
    return count


@routine
def enlist(living: Living, thresholds: Pointer, pruned: Pointer) -> int:
    """List the hypotheses that pass the rules within a scale, and return how many there were.

    After the root stage all are alive, so these rules judge a run of positions at once.
    """
    written = tried = living.starts[0] = 0
    looks_around = max(thresholds[SEMI_POSITIVE], thresholds[SEMI_NEGATIVE]) > -np.inf
    for scale in range(living.scales):
        sheet = sheet_of(living, scale)
        tried += (sheet.bottom - sheet.top) * (sheet.right - sheet.left)
        for row in range(sheet.top, sheet.bottom):
            for start in range(sheet.left, sheet.right, _RUN):
                scores = living.maps + map_index(sheet, row, start)
                own, present = load(scores, _RUN), (1 << min(sheet.right - start, _RUN)) - 1
                passed = _thinned(present, own >= thresholds[HYPOTHESIS], pruned + HYPOTHESIS)
                if looks_around and passed:
                    best, worst = _extremes_around(scores, sheet.stride)
                    passed = _thinned(
                        passed, own - best >= thresholds[SEMI_POSITIVE], pruned + SEMI_POSITIVE
                    )
                    passed = _thinned(
                        passed, worst >= thresholds[SEMI_NEGATIVE], pruned + SEMI_NEGATIVE
                    )
                written += _append(survivor_at(living, written), row, start, scores, passed)
        living.starts[scale + 1] = written
    return tried


@routine
def publish(living: Living, places: Pointer) -> None:
    """Put the survivors' scores in the maps, and note in `places` where they went."""
    for scale in range(living.scales):
        sheet = sheet_of(living, scale)
        for index in range(living.starts[scale], living.starts[scale + 1]):
            survivor = survivor_at(living, index)
            place = places[index] = map_index(sheet, survivor[ROW], survivor[COLUMN])
            living.maps[place] = score_of(survivor)
