"""The rules of `lowrank_dpm.engine.cascade.rules`, on lists of survivors and maps of scores.

A row of a neighbourhood is one vector. Pruned hypotheses are NaN, which every comparison passes
over. Lists are thinned without branches, as a rule's verdicts cannot be predicted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.engine.cascade import COMPETING_RADIUS, NEIGHBORHOOD_RADIUS, RATIO_BITS
from lowrank_dpm.model import Rule
from lowrank_dpm_numpy.cascade.survivors import (
    COLUMN,
    ROW,
    SURVIVOR,
    SurvivorLists,
    copy_survivor,
    map_index,
    score_of,
    set_score,
    survivor_at,
)
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import (
    address,
    bitmask,
    count_ones,
    fetch_and_add,
    load,
    maximum,
    minimum,
    splat,
    trailing_zeros,
)
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.memory import fill

HYPOTHESIS, SEMI_POSITIVE, SEMI_NEGATIVE, PYRAMID_1, _, _, SCALE, DEFORMATION = map(int, Rule)
_RUN = 16


class Geometry(NamedTuple):
    """What matches positions across scales: see `scale_ratios` and `competing_span`."""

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
def matching_cell(cell: int, side: int, ratio: int, other_side: int) -> int:
    return ((2 * cell + 2 + side) * ratio - ((1 + other_side) << RATIO_BITS)) >> (RATIO_BITS + 1)


@inline
def _matching(cell: int, side: int, ratio: int, first: int, end: int) -> int:
    return min(max(matching_cell(cell, side, ratio, side), first), end - 1)


@routine
def _count_across_scales(
    alive: SurvivorLists,
    geometry: Geometry,
    scale: int,
    first: int,
    rule: int,
    threshold: float,
    violations: Pointer,
) -> None:
    """For each survivor of a scale from `first` on, count the squares that break the rule."""
    span = geometry.span if rule == SCALE else rule - PYRAMID_1 + 1
    count = alive.starts[scale + 1] - first
    fill(violations, count, 0)
    for offset in range(max(-span, -scale), min(span + 1, alive.scales - scale)):
        other = alive.layouts[scale + offset]
        if other.top == other.bottom or (rule == SCALE and offset == 0):
            continue
        ratio = address(geometry.ratios)[len(geometry.ratios) // 2 + offset]
        for index in range(count):
            survivor = survivor_at(alive, first + index)
            row = _matching(survivor[ROW], geometry.window[0], ratio, other.top, other.bottom)
            column = _matching(survivor[COLUMN], geometry.window[1], ratio, other.left, other.right)
            middle = alive.maps + map_index(other, row, column)
            if rule == SCALE:
                violates = _trails(
                    score_of(survivor), middle, other.stride, COMPETING_RADIUS, np.float32(0)
                )
            else:
                violates = _any_under(middle, other.stride, span - abs(offset), threshold)
            violations[index] += violates


@routine
def apply_rule(
    alive: SurvivorLists, geometry: Geometry, rule: int, threshold: float, violations: Pointer
) -> int:
    """Drop the survivors that a rule prunes, and count them. The maps stay as they are."""
    written = first = 0
    allowed = -1 - threshold if rule == SCALE else 0
    for scale in range(alive.scales):
        layout, end = alive.layouts[scale], alive.starts[scale + 1]
        if rule >= PYRAMID_1 and first < end:
            _count_across_scales(alive, geometry, scale, first, rule, threshold, violations)
        for index in range(first, end):
            survivor = survivor_at(alive, index)
            middle = alive.maps + map_index(layout, survivor[ROW], survivor[COLUMN])
            if rule == HYPOTHESIS:
                stays = score_of(survivor) >= threshold
            elif rule == SEMI_POSITIVE:
                stays = not _trails(
                    score_of(survivor), middle, layout.stride, NEIGHBORHOOD_RADIUS, threshold
                )
            elif rule == SEMI_NEGATIVE:
                stays = not _any_under(middle, layout.stride, NEIGHBORHOOD_RADIUS, threshold)
            else:
                stays = violations[index - first] <= allowed
            copy_survivor(survivor, survivor_at(alive, written))
            written += stays
        alive.starts[scale + 1], first = written, end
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
def _append(survivor: Pointer, row: int, start: int, scores: Pointer, passed: int) -> int:
    count = count_ones(passed)
    for _ in range(count):
        x = trailing_zeros(passed)
        survivor[ROW], survivor[COLUMN] = row, start + x
        set_score(survivor, scores[x])
        survivor, passed = survivor + SURVIVOR, passed & (passed - 1)
    return count


@routine
def enlist(alive: SurvivorLists, thresholds: Pointer, pruned: Pointer) -> int:
    """List the hypotheses that pass the rules within a scale, and return how many there were.

    After the root stage all are alive, so these rules judge a run of positions at once.
    """
    written = tried = high = trailing = alive.starts[0] = 0
    looks_around = max(thresholds[SEMI_POSITIVE], thresholds[SEMI_NEGATIVE]) > -np.inf
    for scale in range(alive.scales):
        layout = alive.layouts[scale]
        tried += (layout.bottom - layout.top) * (layout.right - layout.left)
        for row in range(layout.top, layout.bottom):
            for start in range(layout.left, layout.right, _RUN):
                scores = alive.maps + map_index(layout, row, start)
                own, present = load(scores, _RUN), (1 << min(layout.right - start, _RUN)) - 1
                passed = present & bitmask(own >= thresholds[HYPOTHESIS])
                high += count_ones(passed)
                if looks_around and passed:
                    best, worst = _extremes_around(scores, layout.stride)
                    leading = bitmask(own - best >= thresholds[SEMI_POSITIVE])
                    trailing += count_ones(passed & ~leading)
                    passed &= leading & bitmask(worst >= thresholds[SEMI_NEGATIVE])
                written += _append(survivor_at(alive, written), row, start, scores, passed)
        alive.starts[scale + 1] = written
    fetch_and_add(pruned + HYPOTHESIS, tried - high)
    fetch_and_add(pruned + SEMI_POSITIVE, trailing)
    fetch_and_add(pruned + SEMI_NEGATIVE, high - trailing - written)
    return tried


@routine
def publish(alive: SurvivorLists, places: Pointer) -> None:
    """Put the survivors' scores in the maps, and note in `places` where they went."""
    for scale in range(alive.scales):
        layout = alive.layouts[scale]
        for index in range(alive.starts[scale], alive.starts[scale + 1]):
            survivor = survivor_at(alive, index)
            place = places[index] = map_index(layout, survivor[ROW], survivor[COLUMN])
            alive.maps[place] = score_of(survivor)
