"""The pruning rules of `lowrank_dpm.search.rules`, on lists of survivors and maps of their scores.

A row of a neighbourhood is one vector. The dead are NaN, which every comparison passes over. Lists
are thinned without branches, as a rule's verdicts cannot be predicted.
"""

from typing import NamedTuple

import numpy as np

from lowrank_dpm.model.cascade import Rule
from lowrank_dpm.search.rules import NEIGHBORHOOD_RADIUS, RATIO_BITS, RIVAL_RADIUS
from lowrank_dpm_numpy.jit import inline, routine
from lowrank_dpm_numpy.living import (
    COLUMN,
    ROW,
    Living,
    Sheet,
    copy_survivor,
    map_index,
    score_of,
    set_score,
    sheet_of,
    survivor_at,
)
from lowrank_dpm_numpy.simd import address, bitmask, load, maximum, minimum, splat, trailing_zeros
from lowrank_dpm_numpy.simd_types import Pointer

HYPOTHESIS, SEMI_POSITIVE, SEMI_NEGATIVE, PYRAMID_1, _, _, SCALE, DEFORMATION = map(int, Rule)


class Geometry(NamedTuple):
    """What matches positions across scales: see `scale_ratios` and `rival_span`."""

    window: tuple[int, int]
    ratios: np.ndarray
    span: int


@inline
def _any_under(middle: Pointer, stride: int, radius: int, limit: float) -> bool:
    worst = splat(np.float32(np.inf), 8)
    for y in range(-radius, radius + 1):
        worst = minimum(load(middle + (y * stride - radius), 8), worst)
    return bitmask(worst < limit) & ((2 << 2 * radius) - 1) != 0


@inline
def _trails(score: float, middle: Pointer, stride: int, radius: int, margin: float) -> bool:
    best = splat(np.float32(-np.inf), 8)
    for y in range(-radius, radius + 1):
        best = maximum(load(middle + (y * stride - radius), 8), best)
    return bitmask(splat(score, 8) - best < margin) & ((2 << 2 * radius) - 1) != 0


@inline
def _matching(cell: int, side: int, ratio: int, first: int, end: int) -> int:
    middle = ((2 * cell + 2 + side) * ratio - ((1 + side) << RATIO_BITS)) >> (RATIO_BITS + 1)
    return min(max(middle, first), end - 1)


@inline
def _counterpart(
    living: Living, geometry: Geometry, survivor: Pointer, other: Sheet, offset: int
) -> Pointer:
    ratio = address(geometry.ratios)[len(geometry.ratios) // 2 + offset]
    row = _matching(survivor[ROW], geometry.window[0], ratio, other.top, other.bottom)
    column = _matching(survivor[COLUMN], geometry.window[1], ratio, other.left, other.right)
    return living.maps + map_index(other, row, column)


@routine
def _passes_across_scales(
    living: Living, geometry: Geometry, scale: int, survivor: Pointer, rule: int, threshold: float
) -> bool:
    span = geometry.span if rule == SCALE else rule - PYRAMID_1 + 1
    objections = 0
    for index in range(max(scale - span, 0), min(scale + span + 1, living.scales)):
        other, offset = sheet_of(living, index), index - scale
        if other.top < other.bottom:
            middle = _counterpart(living, geometry, survivor, other, offset)
            if rule != SCALE:
                objections += _any_under(middle, other.stride, span - abs(offset), threshold)
            elif offset:
                objections += _trails(score_of(survivor), middle, other.stride, RIVAL_RADIUS, 0.0)
    return -1 - objections >= threshold if rule == SCALE else objections == 0


@routine
def apply_rule(living: Living, geometry: Geometry, rule: int, threshold: float) -> int:
    """Drop the survivors that a rule prunes, and count them. The maps stay as they are."""
    written = index = 0
    for scale in range(living.scales):
        sheet, end = sheet_of(living, scale), living.starts[scale + 1]
        while index < end:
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
                stays = _passes_across_scales(living, geometry, scale, survivor, rule, threshold)
            copy_survivor(survivor, survivor_at(living, written))
            written, index = written + stays, index + 1
        living.starts[scale + 1] = written
    return index - written


@routine
def enlist(living: Living, threshold: float) -> int:
    """List the hypotheses whose scores in the maps reach a threshold; returns how many were read."""
    written = tried = living.starts[0] = 0
    for scale in range(living.scales):
        sheet = sheet_of(living, scale)
        columns = sheet.right - sheet.left
        tried += (sheet.bottom - sheet.top) * columns
        for row in range(sheet.top, sheet.bottom):
            for start in range(0, columns, 56):
                scores = living.maps + map_index(sheet, row, sheet.left + start)
                passed = bitmask(load(scores, 56) >= threshold) & (
                    (1 << min(columns - start, 56)) - 1
                )
                while passed:
                    x, survivor = trailing_zeros(passed), survivor_at(living, written)
                    survivor[ROW], survivor[COLUMN] = row, sheet.left + start + x
                    set_score(survivor, scores[x])
                    passed, written = passed & (passed - 1), written + 1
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
