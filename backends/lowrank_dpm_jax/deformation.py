"""The best placement of parts, first along rows and then along columns.

Ties go to the first placement in row-major order, as in the portable code.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model
from lowrank_dpm.model.structure import CHANNELS, MAX_PART_SIDE
from lowrank_dpm.search.hits import most_parts
from lowrank_dpm_jax.correlation import arrange_filters, correlate
from lowrank_dpm_jax.grids import Cells, padded, take, take_row
from lowrank_dpm_jax.layout import Roots, ScanLayout
from lowrank_dpm_jax.pyramid import Atlas

SHIFTS_AT_ONCE = 9
"""The usual limit of 4 cells to each side then takes one round."""
_UNLIMITED = 2**24


class Parts(NamedTuple):
    """A model's parts, with the same number of slots for each component.

    Attributes:
        filters: For `correlate`; a slot's channel is component * slots + slot.
        anchors: (components, slots, 2).
        deformations: (components, slots, 2 axes, 2).
        present: (components, slots), false where a slot is empty.
        reach: The limit on displacement.
    """

    filters: Array
    anchors: Array
    deformations: Array
    present: Array
    reach: Array

    def channel(self, at: Roots, slot: Array) -> Array:
        return at.components * self.present.shape[1] + slot

    def rests(self, at: Roots, slot: Array) -> Cells:
        rows, columns = take_row(self.anchors, at.components, slot)
        return Cells(at.scales, 2 * at.rows + 1 + rows, 2 * at.columns + 1 + columns)


class PartMaps(NamedTuple):
    """What every part scores everywhere.

    Attributes:
        responses: (corners, channels), over `layout.parts`.
        along_rows: (cells, channels), over `layout.rests`: the best of a row, less its cost.
        reach: No best placement lies farther from its rest.
    """

    responses: Array
    along_rows: Array
    reach: Array


def in_slots(tables: Sequence[np.ndarray], orders: Sequence[np.ndarray], *shape: int) -> np.ndarray:
    """Each component's table by part as (components, slots, *shape), in the given orders."""
    slots = max(1, *map(len, orders))
    return np.stack(
        [
            padded(table[order].reshape(len(order), *shape), slots)
            for table, order in zip(tables, orders, strict=True)
        ]
    )


def arrange_parts(model: Model, orders: Sequence[np.ndarray], reach: int | None) -> Parts:
    components, shape = model.components, (*model.part_shape, CHANNELS)
    weights = in_slots([c.parts for c in components], orders, *shape)
    return Parts(
        arrange_filters(weights.reshape(-1, *shape)),
        in_slots([c.anchors for c in components], orders, 2),
        in_slots([c.deformations for c in components], orders, 2, 2),
        in_slots([np.ones(most_parts(model), bool)] * len(components), orders),
        np.int32(_UNLIMITED if reach is None else reach),
    )


def shift_cost(weights: Array, shift: Array) -> Array:
    """The cost of a placement this far past its rest, given (..., 2) quadratic and linear terms."""
    shift = shift.astype(jnp.float32)
    return weights[..., 0] * shift * shift - weights[..., 1] * shift


def _best_shift(
    read: Callable[[Array], Array], weights: Array, reach: Array, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """The best of `read(shifts)` less the cost, and its shift. Shifts come along a leading axis."""

    def try_round(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        shifts = index * SHIFTS_AT_ONCE - reach + jnp.arange(SHIFTS_AT_ONCE)
        shifts = jnp.minimum(shifts, reach).reshape(-1, *(1,) * len(shape))
        offers = read(shifts) - shift_cost(weights, shifts)
        return reduce(_better, zip(offers, shifts, strict=True), state)

    start = jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32)
    return lax.fori_loop(0, 2 * reach // SHIFTS_AT_ONCE + 1, try_round, start)


def _better(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return jnp.maximum(first[0], second[0]), jnp.where(second[0] > first[0], second[1], first[1])


def _needed_reach(responses: Array, parts: Parts, layout: ScanLayout) -> Array:
    """A distance beyond which a placement costs more than any response can make up for."""
    quadratic, linear = parts.deformations[..., 0], jnp.abs(parts.deformations[..., 1])
    # A rest may be off limits itself, but is within a part's side of a place that is not.
    nearest = jnp.abs(quadratic) * MAX_PART_SIDE**2 + linear * MAX_PART_SIDE
    gain = responses.max() - responses.min() + nearest
    distance = (linear + jnp.sqrt(linear * linear + 4 * quadratic * gain)) / (2 * quadratic)
    distance = jnp.where(quadratic > 0, distance, jnp.inf)
    farthest = jnp.where(parts.present[..., None], distance, 0).max()
    across = (layout.placements[:, 1::2] - layout.placements[:, 0::2]).max() + MAX_PART_SIDE
    return jnp.minimum(farthest + 1, jnp.minimum(across, parts.reach)).astype(jnp.int32)


def _allowed(layout: ScanLayout, at: Cells) -> Array:
    top, bottom, left, right = take_row(layout.placements, at.grids)
    return (at.rows >= top) & (at.rows < bottom) & (at.columns >= left) & (at.columns < right)


@jax.jit
def _along_rows(responses: Array, parts: Parts, layout: ScanLayout) -> tuple[Array, Array]:
    reach = lax.cond(
        parts.reach > SHIFTS_AT_ONCE // 2,
        lambda: _needed_reach(responses, parts, layout),
        lambda: parts.reach,
    )
    weights = parts.deformations[:, :, 1].reshape(-1, 2)

    def compute(numbers: Array) -> Array:
        rests = layout.rests.cells(numbers[:, None])

        def read(shifts: Array) -> Array:
            at = rests._replace(columns=rests.columns + shifts)
            values = take(responses, layout.parts.corners.numbers(*at)[..., 0])
            return jnp.where(_allowed(layout, at), values, -jnp.inf)

        return _best_shift(read, weights, reach, (len(numbers), len(weights)))[0]

    return layout.rests.fill(compute, SHIFTS_AT_ONCE * len(weights)), reach


def map_parts(atlas: Atlas, parts: Parts, layout: ScanLayout) -> PartMaps:
    responses = correlate(atlas, layout.parts, parts.filters)
    return PartMaps(responses, *_along_rows(responses, parts, layout))


def place_on_maps(
    maps: PartMaps, parts: Parts, layout: ScanLayout, at: Roots, slot: Array
) -> tuple[Array, Array]:
    """The terms of parts, and their (..., 2) shifts."""
    rests, channel = parts.rests(at, slot), parts.channel(at, slot)
    weights = take(parts.deformations, at.components, slot)

    def down(shifts: Array) -> Array:
        numbers = layout.rests.numbers(rests.grids, rests.rows + shifts, rests.columns)
        return take(maps.along_rows, numbers, channel)

    term, dy = _best_shift(down, weights[..., 0, :], maps.reach, channel.shape)

    def across(shifts: Array) -> Array:
        place = Cells(rests.grids, rests.rows + dy, rests.columns + shifts)
        values = take(maps.responses, layout.parts.corners.numbers(*place), channel)
        return jnp.where(_allowed(layout, place), values, -jnp.inf)

    _, dx = _best_shift(across, weights[..., 1, :], maps.reach, channel.shape)
    return term, jnp.stack([dy, dx], axis=-1)


def place_on_patches(
    atlas: Atlas, parts: Parts, layout: ScanLayout, at: Roots, slot: Array, reach: int
) -> tuple[Array, Array]:
    """The same for a few hypotheses (n,), by filtering only the cells around each rest."""
    height, _, width, _ = parts.filters.shape
    side, shifts = 2 * reach + 1, jnp.arange(-reach, reach + 1)
    scales, rows, columns = (values[:, None, None] for values in parts.rests(at, slot))
    cells = atlas.read(
        take(layout.parts.levels, scales),
        rows + jnp.arange(-reach, reach + height)[:, None],
        columns + jnp.arange(-reach, reach + width),
    )
    filters = take(parts.filters.transpose(3, 0, 2, 1), parts.channel(at, slot))
    products = jnp.einsum("nijc,nyxc->nyxij", cells, filters)
    by_column: Array = sum(products[:, y, :, y : y + side] for y in range(height))
    responses = sum(by_column[:, x, :, x : x + side] for x in range(width))

    allowed = _allowed(layout, Cells(scales, rows + shifts[:, None], columns + shifts))
    costs = shift_cost(take(parts.deformations, at.components, slot)[:, :, None], shifts)
    offers = jnp.where(allowed, responses, -jnp.inf) - costs[:, 1, None, :] - costs[:, 0, :, None]
    offers = offers.reshape(len(offers), -1)
    return offers.max(axis=1), jnp.stack(divmod(offers.argmax(axis=1), side), axis=1) - reach
