"""Placing parts: the best response less the cost of deformation, within each part's limits.

The cost is a sum over rows and columns, so the best is found along rows and then down columns.
Ties go to the first placement in row-major order.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.filtering import filter_bank
from lowrank_dpm.engine.geometry import (
    Cells,
    Grids,
    Hypotheses,
    Maps,
    Scan,
    anchor_positions,
    cover,
    deformation_costs,
    placement_bounds,
)
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import MAX_PART_SIDE, Model, on_padding
from lowrank_dpm.support.arrays import Array, device


class Parts(NamedTuple):
    """The parts of one component, or one of them.

    Attributes:
        exists: (parts,), false for those that fill up a component with fewer parts than others.
        channels: (parts,), their places in the bank of all the model's parts.
        anchors: (parts, 2).
        costs: (parts, 2, placements along an axis), from `deformation_costs`.
        on_padding: (parts,).
    """

    exists: Array
    channels: Array
    anchors: Array
    costs: Array
    on_padding: Array

    @staticmethod
    def of(model: Model, component: int, limit: int) -> "Parts":
        own = model.components[component]
        first = sum(len(earlier.parts) for earlier in model.components[:component])
        exists, channels = np.ones(len(own.parts), bool), first + np.arange(len(own.parts))
        costs = deformation_costs(own.deformations, limit)
        return Parts(exists, channels, own.anchors, costs, on_padding(own.parts))

    def within(self, limit: int) -> "Parts":
        return self._replace(costs=within(self.costs, limit))

    def anchored(self, at: Hypotheses) -> Cells:
        """(hypotheses, parts), where the parts lie when they are not displaced."""
        rows = anchor_positions(at.rows[:, None], self.anchors[..., 0])
        return Cells(
            at.scales[:, None], rows, anchor_positions(at.columns[:, None], self.anchors[..., 1])
        )

    def placements(self, at: Hypotheses, dy: Array, dx: Array) -> Array:
        """(hypotheses, parts, 2), where the parts lie when they are displaced so far."""
        xp, (_, rows, columns) = array_namespace(dy), self.anchored(at)
        return xp.where(self.exists[:, None], xp.stack([rows + dy, columns + dx], axis=2), 0)


def allowed_placements(
    model: Model, pyramid: FlatPyramid, scan: Scan, limit: int
) -> tuple[Grids, int]:
    """Where parts may lie at each scale, and the limit, lowered if the image is smaller."""
    allowed = Grids.pack(placement_bounds(model, pyramid.shapes[scan.part_levels]))
    # No part can go farther than across the image, and a power of two leaves few shapes.
    across = int(np.ptp(allowed.bounds)) + MAX_PART_SIDE
    return allowed, min(limit, 1 << across.bit_length())


def part_bank(parts: list[np.ndarray]) -> np.ndarray:
    """The bank of each component's parts in turn. A model with none has one of zeros."""
    filters = [weights for of_component in parts for weights in of_component]
    return filter_bank(filters or [np.zeros((1, 1, parts[0].shape[3]))])


def part_bounds(model: Model, scan: Scan, limit: int) -> np.ndarray:
    """(scales, 4) bounds around every place within `limit` of an anchor of the scan's parts."""
    by_component = np.zeros_like(scan.bounds)
    for index, component in enumerate(model.components):
        if len(component.parts):
            anchors = (
                component.anchors.min(axis=0) - limit,
                component.anchors.max(axis=0) + limit - 1,
            )
            around = anchor_positions(scan.bounds[index], np.transpose(anchors).ravel())
            by_component[index] = around * scan.bounds[index].any(axis=1, keepdims=True)
    return cover(by_component)


def displacements(costs: Array) -> Array:
    """From -limit to limit, for costs that have one entry for each along their last axis."""
    limit = costs.shape[-1] // 2
    return array_namespace(costs).arange(-limit, limit + 1, device=device(costs))


def within(costs: Array, limit: int) -> Array:
    """Those of the costs that are for displacements up to this limit."""
    middle = costs.shape[-1] // 2
    return costs[..., middle - limit : middle + limit + 1]


def _if_allowed(responses: Array, allowed: Grids, at: Cells) -> Array:
    xp = array_namespace(responses)
    return xp.where(allowed.numbers(*at) >= 0, responses, -xp.inf)


def best_in_rows(
    runner: Runner, responses: Maps, allowed: Grids, grids: Grids, costs: Array, numbers: Array
) -> Array:
    """(cells, all parts), for costs (all parts, placements)."""
    xp, at = runner.xp, grids.cells(numbers)
    moved = at._replace(columns=at.columns + displacements(costs)[:, None])
    offers = _if_allowed(
        responses.read(moved), allowed, Cells(*(each[..., None] for each in moved))
    )
    offers, costs = runner.stored((offers, costs.T))
    return reduce(xp.maximum, (offers[x, ...] - costs[x, :] for x in range(costs.shape[0])))


def _down_columns(in_rows: Maps, parts: Parts, at: Hypotheses) -> Array:
    """(rows, hypotheses, parts): the best of each row in a part's range, less the row's cost."""
    xp, anchored = array_namespace(at.rows), parts.anchored(at)
    down = anchored._replace(rows=anchored.rows + displacements(parts.costs)[:, None, None])
    return in_rows.read(down, parts.channels, -xp.inf) - parts.costs[:, 0, :].T[:, None, :]


def total_on_maps(in_rows: Maps, parts: Parts, at: Hypotheses) -> Array:
    """The sum of a component's terms, from the maps of `best_in_rows`."""
    xp = array_namespace(at.rows)
    terms = reduce(xp.maximum, xp.unstack(_down_columns(in_rows, parts, at))) + parts.on_padding
    return sum(xp.unstack(xp.where(parts.exists, terms, 0), axis=1))


def place_on_maps(
    responses: Maps, in_rows: Maps, allowed: Grids, parts: Parts, at: Hypotheses
) -> Array:
    """The placements (hypotheses, parts, 2) of a component's parts."""
    xp, (grids, rows, columns) = array_namespace(at.rows), parts.anchored(at)
    by_row = _down_columns(in_rows, parts, at)
    dy = xp.argmax(by_row, axis=0) - by_row.shape[0] // 2
    along = Cells(
        grids[..., None], (rows + dy)[..., None], columns[..., None] + displacements(parts.costs)
    )
    offers = _if_allowed(responses.read(along, parts.channels[:, None]), allowed, along)
    dx = xp.argmax(offers - parts.costs[:, 1, :], axis=-1) - by_row.shape[0] // 2
    return parts.placements(at, dy, dx)


def place_on_squares(
    responses: Array, allowed: Grids, part: Parts, at: Hypotheses
) -> tuple[Array, Array]:
    """One part's terms, and its best places in the squares of responses around its anchors."""
    xp, shifts = array_namespace(responses), displacements(part.costs)
    grids, rows, columns = (each[..., None] for each in part.anchored(at))
    offers = _if_allowed(responses, allowed, Cells(grids, rows + shifts[:, None], columns + shifts))
    offers = xp.reshape(offers - part.costs[1, :] - part.costs[0, :, None], (rows.shape[0], -1))
    return xp.max(offers, axis=1) + part.on_padding, xp.argmax(offers, axis=1)
