"""The term that each stage of a cascade adds to the scores of some hypotheses.

The first stages see most hypotheses, so their responses are computed once, everywhere, and shared.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.cascade.quantized import (
    PRODUCT_SHIFT,
    PROJECTED_DISPLACEMENT,
    QuantizedRoot,
    quantize_parts,
    quantize_root,
)
from lowrank_dpm.engine.features.projection import project
from lowrank_dpm.engine.filtering import (
    correlate,
    filter_bank,
    overlapping_corners,
    responses_at,
    responses_within,
    strip_under,
    without_overhang,
)
from lowrank_dpm.engine.geometry import Cells, Grids, Hypotheses, Maps, Scan, take
from lowrank_dpm.engine.parts import PartPlacer, Parts, displacements, part_bank, part_bounds
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import CHANNELS, PLANES, CascadeStage, Model, on_padding
from lowrank_dpm.support.arrays import Array

_TERMS_AT_ONCE = 32
"""Roots are filled up to a multiple of this many terms, so that they have few shapes."""


class Term(NamedTuple):
    """What a stage found for each hypothesis."""

    values: np.ndarray
    costs: np.ndarray | None = None
    """Of a projected part's placement."""
    placements: np.ndarray | None = None
    """(n, 2), of a full part."""


class _Offered(NamedTuple):
    """Hypotheses, and the most that a placement may cost each."""

    scales: Array
    rows: Array
    columns: Array
    slack: Array


class CascadeFilters:
    """A model's filters in the forms that the stages read."""

    def __init__(self, model: Model) -> None:
        assert model.cascade is not None
        self.model, self.cascade = model, model.cascade
        self.roots = [quantize_root(each) for each in model.cascade.components]
        self.parts = [quantize_parts(c.parts, model.cascade.basis) for c in model.components]
        self.projected_bank = part_bank([parts.weights for parts in self.parts])
        self.full_bank = part_bank([component.parts for component in model.components])


def separable_taps(root: QuantizedRoot) -> tuple[np.ndarray, np.ndarray]:
    """The vertical filters as a bank in which each reads its own plane, and (columns, terms)."""
    spare = (0, -len(root.planes) % _TERMS_AT_ONCE if len(root.planes) else 1), (0, 0)
    in_planes = root.vertical[:, :, None] * np.eye(PLANES)[root.planes, None]
    vertical = np.pad(in_planes, (*spare, (0, 0)))[:, :, None]
    return filter_bank(list(vertical)), np.pad(root.horizontal, spare).T.astype(np.int32, order="C")


def correlate_separable(strip: Array, vertical: Array, horizontal: Array) -> Array:
    """The low-rank root's integer responses (n, 1) along a strip (Yan et al., equation 4)."""
    xp, width = array_namespace(strip), horizontal.shape[0]
    halfway, count = xp.astype(correlate(strip, vertical), xp.int32), strip.shape[0] - width + 1
    products = (
        (halfway[x : x + count, :] * horizontal[x, :]) >> PRODUCT_SHIFT for x in range(width)
    )
    return xp.sum(xp.astype(sum(products), xp.float32), axis=1, keepdims=True)


def _planes(cells: Array, basis: Array, numbers: Array) -> Array:
    return project(take(cells, numbers % cells.shape[0]), basis)


def _low_rank_root(
    planes: Maps, corners: Grids, vertical: Array, horizontal: Array, numbers: Array
) -> Array:
    strip = strip_under(planes, corners, numbers, (vertical.shape[0], horizontal.shape[0]))
    responses = correlate_separable(strip, vertical, horizontal)
    return without_overhang(responses, corners, numbers, horizontal.shape[0])


def _projected_part(responses: Maps, part: Parts, at: _Offered, tracing: bool) -> tuple[Array, ...]:
    """Algorithm 2, lines 9 to 14. Padding has no end in this stage."""
    xp, shifts = array_namespace(at.slack), displacements(part.costs)
    grids, rows, columns = part.anchored(Hypotheses(*at[:3]))
    square = Cells(grids[..., None], rows[..., None] + shifts[:, None], columns[..., None] + shifts)
    offered = xp.reshape(responses.read(square, part.channels), (rows.shape[0], -1))
    costs = xp.reshape(part.costs[0, 0, :, None] + part.costs[0, 1, :], (-1,))
    offers = xp.where(costs <= at.slack[:, None], offered + part.on_padding - costs, -xp.inf)
    best = xp.max(offers, axis=1)
    return (best, take(costs, xp.argmax(offers, axis=1))) if tracing else (best,)


def _full_root(levels: Maps, weights: Array, at: Hypotheses) -> tuple[Array]:
    cells = levels.patches(Cells(*at), weights.shape[:2])
    return (array_namespace(cells).sum(cells * weights, axis=(1, 2, 3)),)


class StageTerms:
    """One model's stages on one image."""

    def __init__(
        self, runner: Runner, filters: CascadeFilters, pyramid: FlatPyramid, scan: Scan
    ) -> None:
        self._runner, self._filters, self._scan, self._cells = runner, filters, scan, pyramid.cells
        limit = filters.cascade.max_displacement
        self._placer = PartPlacer(runner, filters.model, pyramid, scan, filters.full_bank, limit)

    def __call__(
        self, component: int, stage: CascadeStage, at: Hypotheses, slack: np.ndarray | None
    ) -> Term:
        """The stage's term for at least one hypothesis; minus infinity if no placement is cheap.

        With no `slack`, any placement will do, and its cost is told.
        """
        runner, model = self._runner, self._filters.model
        match stage.name, stage.part:
            case "low_rank_root", _:
                return Term(self._low_rank_root(component, at))
            case "projected_part", int(part):
                own = Parts.of(model, component, PROJECTED_DISPLACEMENT, slice(part, part + 1))
                tables, cost = (self._projected_responses, own), own.costs.size**2
                most = np.full(len(at.rows), np.inf, np.float32) if slack is None else slack
                offered = _Offered(*at, most)
                return Term(
                    *runner.map(_projected_part, tables, offered, cost, tracing=slack is None)
                )
            case "full_part", int(part):
                terms, placements = self._placer.place_one(component, at, part)
                return Term(terms[:, 0], placements=placements[:, 0])
            case _:
                root = model.components[component].root
                levels = self._cells.select(self._scan.root_levels)
                return Term(
                    runner.map(_full_root, (levels, root), at, root.size)[0] + on_padding(root)
                )

    @cached_property
    def _planes(self) -> Maps:
        (values, grids), basis = self._cells, self._filters.cascade.basis
        return Maps(self._runner.fill(_planes, (values, basis), grids.end, CHANNELS), grids)

    def _low_rank_root(self, component: int, at: Hypotheses) -> np.ndarray:
        root, planes = self._filters.roots[component], self._planes.select(self._scan.root_levels)
        window = self._filters.model.components[component].window
        corners = overlapping_corners(planes, self._scan.bounds[component], window)
        tables = planes, corners, *separable_taps(root)
        sums = self._runner.fill(_low_rank_root, tables, corners.end, PLANES * max(window))
        return responses_at(self._runner, Maps(sums, corners), 0, at) * root.scale + root.bias

    @cached_property
    def _projected_responses(self) -> Maps:
        filters, planes = self._filters, self._planes.select(self._scan.part_levels)
        bounds = part_bounds(filters.model, self._scan, PROJECTED_DISPLACEMENT)
        scales = np.concat([parts.scales for parts in filters.parts])
        return responses_within(self._runner, planes, bounds, filters.projected_bank, scales)
