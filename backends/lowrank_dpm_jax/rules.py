"""The statistics of the pruning rules, read from a list with the score of every hypothesis."""

from dataclasses import dataclass
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model, Rule
from lowrank_dpm.search.rules import RATIO_BITS, scale_ratios, squares
from lowrank_dpm_jax.grids import OUTSIDE, static, take, take_row
from lowrank_dpm_jax.layout import Roots, ScanLayout

DEAD = -np.inf
"""The score of a number that has no living hypothesis."""
_LOW_BITS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Neighborhoods:
    """Which hypotheses each rule looks at.

    Attributes:
        windows: (components, 2).
        ratios: As `scale_ratios` gives them.
        squares: By rule, each radius that it has, with the scale offsets of those squares.
    """

    windows: Array
    ratios: Array
    squares: tuple[tuple[tuple[int, tuple[int, ...]], ...], ...] = static()

    @staticmethod
    def of(model: Model) -> "Neighborhoods":
        def by_radius(rule: Rule) -> tuple[tuple[int, tuple[int, ...]], ...]:
            pairs = sorted((radius, offset) for offset, radius in squares(rule, model))
            groups = groupby(pairs, lambda pair: pair[0])
            return tuple((radius, tuple(pair[1] for pair in group)) for radius, group in groups)

        windows = np.array([component.window for component in model.components])
        return Neighborhoods(windows, scale_ratios(model), tuple(map(by_radius, Rule)))

    def _numbers(
        self, layout: ScanLayout, around: Roots, radius: int, offsets: tuple[int, ...]
    ) -> Array:
        """(n, offsets, side, side). Cells beyond a grid's edge repeat the edge, which is harmless
        to a minimum or a maximum."""
        components, scales, rows, columns = (values[:, None, None] for values in around)
        steps, slots = np.array(offsets)[:, None], layout.offsets.shape[1]
        scales, ratio = scales + steps, self.ratios[len(self.ratios) // 2 + steps]
        start, top, bottom, left, right = take_row(
            layout.hypotheses.table, components * slots + scales
        )
        height, width = take_row(self.windows, components)

        def along(cells: Array, side: Array, first: Array, end: Array) -> Array:
            # The portable formula, with the ratio in two halves so that products fit 32 bits.
            doubled, (high, low) = 2 * cells + 2 + side, divmod(ratio, 1 << _LOW_BITS)
            scaled = doubled * high + (doubled * low >> _LOW_BITS)
            bits = RATIO_BITS - _LOW_BITS
            middle = jnp.clip((scaled - ((1 + side) << bits)) >> (bits + 1), first, end - 1)
            return jnp.clip(middle + jnp.arange(-radius, radius + 1), first, end - 1) - first

        row_starts = start + along(rows, height, top, bottom) * (right - left)
        numbers = row_starts[..., None] + along(columns, width, left, right)[..., None, :]
        exists = (scales >= 0) & (scales < slots) & (bottom > top)
        return jnp.where(exists[..., None], numbers, OUTSIDE)

    def statistic(
        self, rule: Rule, layout: ScanLayout, of: Roots, own: Array, scores: Array
    ) -> Array:
        """A rule's statistic for living hypotheses (n,), whose own scores are given."""
        around = [take(scores, self._numbers(layout, of, *group)) for group in self.squares[rule]]
        if rule is Rule.HYPOTHESIS:
            return own
        if rule is Rule.SEMI_POSITIVE:
            return own - around[0].max(axis=(1, 2, 3))
        if rule is Rule.SCALE:
            return -1.0 - (around[0].max(axis=(2, 3)) > own[:, None]).sum(axis=1)
        worst = [jnp.where(each > DEAD, each, jnp.inf).min(axis=(1, 2, 3)) for each in around]
        return jnp.stack(worst).min(axis=0)
