"""The statistics that the pruning rules compare with their thresholds.

Search and calibration both call this, so each threshold is set on just what it is compared with.
"""

from collections.abc import Iterator

import numpy as np
from array_api_compat import array_namespace, device

from lowrank_dpm.arrays import Array, constant
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.search.hits import Hypotheses
from lowrank_dpm.search.scan import Scan

NEIGHBORHOOD_RADIUS = 2
PYRAMID_RADII = {Rule.PYRAMID_1: 1, Rule.PYRAMID_2: 2, Rule.PYRAMID_3: 3}
RIVAL_RADIUS = 1
"""A scale's score at a place is its best within this many cells."""
RATIO_BITS = 16


def rival_span(model: Model) -> int:
    """Scales compete within half an octave; farther apart, they hold different objects."""
    return max(model.levels_per_octave // 2, 1)


def scale_ratios(model: Model) -> np.ndarray:
    """Fixed-point factors from cells of one scale to those of others, nearest in the middle."""
    span = max(rival_span(model), *PYRAMID_RADII.values())
    octaves = np.arange(-span, span + 1) / model.levels_per_octave
    return np.rint(2 ** (RATIO_BITS - octaves)).astype(np.int64)


def squares(rule: Rule, model: Model) -> list[tuple[int, int]]:
    """The scale offset and radius of each square of hypotheses that a rule looks at."""
    if rule in PYRAMID_RADII:
        size = PYRAMID_RADII[rule]
        return [(offset, size - abs(offset)) for offset in range(-size, size + 1)]
    if rule is Rule.SCALE:
        span = rival_span(model)
        return [(offset, RIVAL_RADIUS) for offset in range(-span, span + 1) if offset]
    return [(0, NEIGHBORHOOD_RADIUS)] if rule in (Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE) else []


class Neighbors:
    """Numbers one component's hypotheses in sorted order, and finds those around a given one."""

    def __init__(self, model: Model, scan: Scan, component: int) -> None:
        self._model = model
        self._window = model.components[component].window
        self._ratios = scale_ratios(model)
        self._bounds = scan.bounds[component]
        top, bottom, left, right = self._bounds.T
        self._starts = np.concatenate([[0], np.cumsum((bottom - top) * (right - left))])
        # Empty entries stand for the scales beyond either end.
        beyond = len(self._ratios) // 2
        self._table = np.pad(np.c_[self._starts[:-1], self._bounds], ((beyond, beyond), (0, 0)))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def hypotheses(self, numbers: np.ndarray) -> Hypotheses:
        scales = np.searchsorted(self._starts, numbers, side="right") - 1
        top, _, left, right = self._bounds[scales].T
        rows, columns = np.divmod(numbers - self._starts[scales], right - left)
        return Hypotheses(scales, top + rows, left + columns)

    def square(self, around: Hypotheses, offset: int, radius: int) -> Array:
        """Numbers (hypotheses, cells) of a square `offset` scales away; -1 where there is none.

        The square's middle is the hypothesis whose window has the nearest centre.
        """
        xp = array_namespace(around.scales)
        entries = around.scales + (offset + len(self._ratios) // 2)
        table = xp.take(constant(self._table, entries), entries, axis=0)
        start, top, bottom, left, right = (table[:, k, None, None] for k in range(5))
        ratio = int(self._ratios[len(self._ratios) // 2 + offset])
        shifts = xp.arange(-radius, radius + 1, dtype=table.dtype, device=device(table))

        def middle(cells: Array, side: int, first: Array, end: Array) -> Array:
            scaled = (2 * cells[:, None, None] + 2 + side) * ratio - ((1 + side) << RATIO_BITS)
            return xp.minimum(xp.maximum(scaled >> (RATIO_BITS + 1), first), end - 1)

        rows = middle(around.rows, self._window[0], top, bottom) + shifts[:, None]
        columns = middle(around.columns, self._window[1], left, right) + shifts
        exists = ((rows >= top) & (rows < bottom)) & ((columns >= left) & (columns < right))
        numbers = xp.where(exists, start + (rows - top) * (right - left) + (columns - left), -1)
        return xp.reshape(numbers, (entries.shape[0], shifts.shape[0] ** 2))

    def statistic(self, rule: Rule, of: Hypotheses, numbers: Array, scores: Array) -> Array:
        """A rule's statistic, given the sorted numbers and the scores of all living hypotheses.

        Scores may have leading axes, such as one for several stages.
        """
        xp = array_namespace(scores)

        def scores_in(wanted: Array, absent: float) -> Array:
            flat = xp.reshape(wanted, (-1,))
            index = xp.searchsorted(numbers, flat) % numbers.shape[0]
            found = xp.take(scores, index, axis=scores.ndim - 1)
            found = xp.where(xp.take(numbers, index) == flat, found, absent)
            return xp.reshape(found, (*scores.shape[:-1], *wanted.shape))

        def around(absent: float) -> Iterator[Array]:
            return (scores_in(self.square(of, *s), absent) for s in squares(rule, self._model))

        own = scores_in(self.square(of, 0, 0), -xp.inf)[..., 0]
        if rule is Rule.HYPOTHESIS:
            return own
        if rule is Rule.SEMI_POSITIVE:
            return own - xp.max(next(around(-xp.inf)), axis=-1)
        if rule is Rule.SCALE:
            beaten = xp.stack([xp.max(rivals, axis=-1) > own for rivals in around(-xp.inf)])
            return -1 - xp.sum(xp.astype(beaten, xp.float32), axis=0)
        return xp.min(xp.concat(list(around(xp.inf)), axis=-1), axis=-1)
