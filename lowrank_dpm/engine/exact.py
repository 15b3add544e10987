"""The exhaustive search: every component at every position and scale."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.engine.compiled import CompiledSearch, Kept, Tried, one_of, stacked
from lowrank_dpm.engine.filtering import (
    filter_bank,
    largest_window,
    overlapping_corners,
    responses_at,
)
from lowrank_dpm.engine.geometry import (
    Cells,
    Grids,
    Hypotheses,
    Maps,
    Scan,
    cover,
    largest_displacement,
    overlap,
)
from lowrank_dpm.engine.parts import (
    Parts,
    allowed_placements,
    best_in_rows,
    part_bank,
    part_bounds,
    place_on_maps,
    total_on_maps,
    within,
)
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Listed, Runner
from lowrank_dpm.model import on_padding
from lowrank_dpm.support.arrays import Array


class _Filters(NamedTuple):
    """The banks of all the roots and parts, and (all parts, placements) the costs along a row."""

    roots: Array
    roots_on_padding: Array
    parts: Array
    row_costs: Array
    by_component: Parts


class _Layout(NamedTuple):
    """Grids by scale: the levels, where filters are applied, and where parts may lie or anchor."""

    root_levels: Grids
    root_corners: Grids
    part_levels: Grids
    part_corners: Grids
    allowed: Grids
    anchor_columns: Grids
    tried: Tried


class _Scored(NamedTuple):
    at: Hypotheses
    scores: Array


def _search(
    runner: Runner,
    cells: Array,
    filters: _Filters,
    layout: _Layout,
    threshold: Array,
    room: int,
    limit: int,
    root_capacity: int,
    part_capacity: int,
) -> tuple[Listed[Kept], None]:
    coarse, fine = Maps(cells, layout.root_levels), Maps(cells, layout.part_levels)
    roots = responses_at(runner, coarse, layout.root_corners, filters.roots, root_capacity)
    most_parts = filters.by_component.channels.shape[1]
    if most_parts:
        responses = responses_at(runner, fine, layout.part_corners, filters.parts, part_capacity)
        costs, grids = within(filters.row_costs, limit), layout.anchor_columns
        best = partial(best_in_rows, runner, responses, layout.allowed, grids, costs)
        cost = costs.shape[0] * costs.shape[1]
        in_rows = Maps(runner.fill(best, grids.table[-1, 0], part_capacity, cost), grids)

    def search_component(index: Any, kept: Listed[Kept]) -> tuple[Listed[Kept], int]:
        tried, parts = one_of((layout.tried, filters.by_component), index)
        parts, cost = parts.within(limit), 32 + 2 * most_parts * (2 * limit + 1)

        def score(numbers: Array) -> _Scored:
            at, offsets = tried.hypotheses(numbers)
            scores = roots.read(Cells(*at), index) + filters.roots_on_padding[index] + offsets
            return _Scored(at, scores + total_on_maps(in_rows, parts, at) if most_parts else scores)

        def with_placements(found: _Scored) -> Kept:
            if most_parts:
                placements = place_on_maps(responses, in_rows, layout.allowed, parts, found.at)
            else:
                placements = runner.xp.zeros((*found.scores.shape, 0, 2), dtype=found.at.rows.dtype)
            return Kept.of(index, *found, placements)

        scored = runner.listed(score, tried.size, root_capacity, cost)
        found: Listed[_Scored] = runner.filter(lambda each: each.scores > threshold, scored, 1)
        return runner.extend(kept, with_placements, found, 4 * cost), 0

    none = Kept.none(cells, room, most_parts)
    return runner.repeat(search_component, filters.roots.shape[3], none)[0], None


class ExactSearch(CompiledSearch):
    def _make_filters(self) -> _Filters:
        model, limit = self._model, largest_displacement(self._model)
        roots = [component.root for component in model.components]
        parts = [Parts.of(model, index, limit) for index in range(len(roots))]
        return _Filters(
            filter_bank(roots),
            np.array(list(map(on_padding, roots))),
            part_bank([component.parts for component in model.components]),
            np.concat([own.costs[:, 1] for own in parts]),
            stacked(parts),
        )

    def _lay_out(self, pyramid: FlatPyramid, scan: Scan) -> tuple[_Layout, dict[str, Any]]:
        model, tried = self._model, Tried.of(scan)
        coarse, fine = (
            pyramid.cells.select(at).grids for at in (scan.root_levels, scan.part_levels)
        )
        allowed, limit = allowed_placements(model, pyramid, scan, largest_displacement(model))
        anchors, wanted = (part_bounds(model, scan, each) for each in (0, limit))
        wanted = overlap(wanted, allowed.bounds[: len(wanted)])
        root_corners = overlapping_corners(coarse, cover(scan.bounds), largest_window(model))
        part_corners = overlapping_corners(fine, wanted, model.part_shape)
        anchor_columns = Grids.pack(np.hstack([wanted[:, :2], anchors[:, 2:]]))
        layout = _Layout(coarse, root_corners, fine, part_corners, allowed, anchor_columns, tried)
        return layout, {
            "limit": limit,
            "root_capacity": self._capacity(pyramid, root_corners.end, *tried.size.tolist()),
            "part_capacity": self._capacity(pyramid, part_corners.end, anchor_columns.end),
        }

    def _start(self, pyramid: FlatPyramid, scan: Scan, threshold: Array) -> Callable[..., Any]:
        layout, sizes = self._layout(pyramid, scan)
        arguments = pyramid.cells.values, self._filters, layout, threshold
        return partial(self._runner.run, _search, *arguments, **sizes)
