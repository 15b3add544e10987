"""The pruning rules. Each has a statistic, and prunes where that is under its threshold.

Search and calibration both call this, so each threshold is set on just what it is compared with.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.geometry import Grids, Hypotheses, Scan
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.support.arrays import Array, device

PRUNED = -np.inf
"""The score of a hypothesis that was pruned, or that does not exist."""
NEIGHBORHOOD_RADIUS = 2
PYRAMID_RADII = {Rule.PYRAMID_1: 1, Rule.PYRAMID_2: 2, Rule.PYRAMID_3: 3}
COMPETING_RADIUS = 1
"""A scale's score at a place is its best within this many cells."""
RATIO_BITS = 16
_LOW_BITS = 8

Square = tuple[int, int]
"""How many scales away a square of hypotheses lies, and its radius."""


def squares(rule: Rule, model: Model) -> tuple[Square, ...]:
    """The neighbours that a rule looks at."""
    if rule in PYRAMID_RADII:
        size = PYRAMID_RADII[rule]
        return tuple((offset, size - abs(offset)) for offset in range(-size, size + 1))
    if rule is Rule.SCALE:
        span = competing_span(model)
        return tuple((offset, COMPETING_RADIUS) for offset in range(-span, span + 1) if offset)
    return ((0, NEIGHBORHOOD_RADIUS),) if rule in (Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE) else ()


def statistic(rule: Rule, own: Array, around: Sequence[Array]) -> Array:
    """From the scores (..., n) of some hypotheses, and those (..., n, cells) in each square."""
    xp = array_namespace(own)
    match rule:
        case Rule.HYPOTHESIS:  # Yan, Algorithm 2, line 6: rho.
            return own
        case Rule.SEMI_POSITIVE:  # Line 6: mu.
            return own - xp.max(around[0], axis=-1)
        case Rule.SCALE:  # Vu, "Step 2: Scale Pruning".
            beaten = xp.stack([xp.max(square, axis=-1) > own for square in around])
            return -1 - xp.sum(xp.astype(beaten, xp.float32), axis=0)
        case _:  # Lines 4 and 5: nu. Across scales, Vu's "Step 1: 3D Neighbourhood Pruning".
            neighbors = xp.concat(list(around), axis=-1)
            return xp.min(xp.where(neighbors > PRUNED, neighbors, xp.inf), axis=-1)


def competing_span(model: Model) -> int:
    """Scales compete within half an octave; farther apart, they hold different objects."""
    return max(model.levels_per_octave // 2, 1)


def scale_ratios(model: Model) -> np.ndarray:
    """Fixed-point factors from cells of one scale to those of others, nearest in the middle."""
    span = max(competing_span(model), *PYRAMID_RADII.values())
    octaves = np.arange(-span, span + 1) / model.levels_per_octave
    return np.rint(2 ** (RATIO_BITS - octaves)).astype(np.int64)


def matching_cells(cells: Array, side: Array, ratio: Array, other_side: Array) -> Array:
    """Along one axis, where another window at another scale has the nearest centre to these."""
    # The ratio comes in two halves, so that the products fit 32 bits.
    doubled, bits = 2 * cells + 2 + side, RATIO_BITS - _LOW_BITS
    scaled = doubled * (ratio >> _LOW_BITS) + (doubled * (ratio % 2**_LOW_BITS) >> _LOW_BITS)
    return (scaled - ((1 + other_side) << bits)) >> (bits + 1)


class Neighbors(NamedTuple):
    """Finds the hypotheses of one component that lie around others."""

    grids: Grids
    window: Array
    ratios: Array

    @staticmethod
    def of(model: Model, scan: Scan, component: int) -> "Neighbors":
        window = np.array(model.components[component].window)
        return Neighbors(scan.grids(component), window, scale_ratios(model))

    def square(self, around: Hypotheses, offset: int, radius: int) -> Array:
        """The numbers (hypotheses, cells) in a square; -1 where there is no hypothesis.

        The square's middle is the hypothesis whose window has the nearest centre.
        """
        xp = array_namespace(around.scales)
        scales, empty = around.scales[:, None, None] + offset, self.grids.table.shape[0] - 1
        scales = xp.where((scales >= 0) & (scales < empty), scales, empty)
        _, top, bottom, left, right = self.grids.entries(scales)
        ratio = self.ratios[self.ratios.shape[0] // 2 + offset]
        shifts = xp.arange(-radius, radius + 1, device=device(scales))

        def middle(cells: Array, side: Array, first: Array, end: Array) -> Array:
            matching = matching_cells(cells[:, None, None], side, ratio, side)
            return xp.minimum(xp.maximum(matching, first), end - 1)

        rows = middle(around.rows, self.window[0], top, bottom) + shifts[:, None]
        columns = middle(around.columns, self.window[1], left, right) + shifts
        return xp.reshape(self.grids.numbers(scales, rows, columns), (-1, shifts.shape[0] ** 2))
