"""The term that each stage of a cascade adds to the scores of some hypotheses.

The low-rank roots see every hypothesis, so their responses are computed everywhere. Every later
filter is applied only to a patch around each survivor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.cascade.quantized import (
    PRODUCT_SHIFT,
    PROJECTED_DISPLACEMENT,
    QuantizedRoot,
    quantize_parts,
    quantize_root,
)
from lowrank_dpm.engine.compiled import Tried, one_of, stacked
from lowrank_dpm.engine.features.projection import project
from lowrank_dpm.engine.filtering import correlate, strip_under, without_overhang
from lowrank_dpm.engine.geometry import Cells, Grids, Hypotheses, Maps, padded, take
from lowrank_dpm.engine.parts import Parts, place_on_squares
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import CHANNELS, PLANES, Model, on_padding
from lowrank_dpm.support.arrays import Array

KINDS = "low_rank_root", "projected_part", "full_root", "full_part"
"""The names of stages. Each is also a method of `StageTerms`."""
_TERMS_AT_ONCE = 8
"""Roots are filled up to a multiple of this many terms, so that they have few shapes."""
_PROJECTED_SIDE = 2 * PROJECTED_DISPLACEMENT + 1


class Term(NamedTuple):
    """What a stage adds, and for a part where in the square around its anchor it is placed."""

    values: Array
    places: Array | None = None


class RootShape(NamedTuple):
    """What roots are filled up to with zeros. Models that have the same can share a program."""

    rows: int
    columns: int
    terms: int

    @staticmethod
    def holding(models: Sequence[Model], least: "RootShape | None" = None) -> "RootShape":
        cascades = (each for model in models if model.cascade for each in model.cascade.components)
        shapes = [
            (root.vertical.shape[1], root.horizontal.shape[1], len(root.planes))
            for root in map(quantize_root, cascades)
        ]
        rows, columns, terms = np.max([least or (1, 1, 1), *shapes], axis=0).tolist()
        return RootShape(rows, columns, -(-terms // _TERMS_AT_ONCE) * _TERMS_AT_ONCE)


class ComponentFilters(NamedTuple):
    """A component's filters in the forms that the stages read.

    Attributes:
        bias: That of the low-rank root.
        projected: Each part's `shifted_rows`.
        scales: What each part's integer responses are multiplied by.
        full: Each part as a bank in which each of its rows is a filter.
    """

    window: Array
    bias: Array
    root: Array
    root_on_padding: Array
    parts: Parts
    projected_parts: Parts
    projected: Array
    scales: Array
    full: Array


class CascadeFilters(NamedTuple):
    """The basis; the `separable_taps` and scales of the low-rank roots; and all else, stacked."""

    basis: Array
    vertical: Array
    horizontal: Array
    root_scales: Array
    components: ComponentFilters

    @staticmethod
    def of(model: Model, shape: RootShape) -> "CascadeFilters":
        cascade = model.cascade
        assert cascade is not None
        roots, components = list(map(quantize_root, cascade.components)), []
        for index, (own, root) in enumerate(zip(model.components, roots, strict=True)):
            weights, scales, _ = quantize_parts(own.parts, cascade.basis)
            components.append(
                ComponentFilters(
                    window=np.array(own.window),
                    bias=root.bias,
                    root=padded(own.root, shape.rows, shape.columns),
                    root_on_padding=on_padding(own.root),
                    parts=Parts.of(model, index, cascade.max_displacement),
                    projected_parts=Parts.of(model, index, PROJECTED_DISPLACEMENT),
                    projected=shifted_rows(weights),
                    scales=scales,
                    full=own.parts.transpose(0, 3, 2, 1)[:, None],
                )
            )
        scales = np.array([root.scale for root in roots])
        taps = separable_taps(roots, shape)
        return CascadeFilters(cascade.basis, *taps, scales, stacked(components))


class Layout(NamedTuple):
    """Grids by scale: the levels, where low-rank roots are applied, and where parts may lie."""

    root_levels: Grids
    part_levels: Grids
    corners: Grids
    allowed: Grids
    tried: Tried


def separable_taps(
    roots: Sequence[QuantizedRoot], shape: RootShape
) -> tuple[np.ndarray, np.ndarray]:
    """A bank in which each vertical filter reads its own plane, and (columns, roots, terms)."""
    rows, columns, terms = shape
    in_planes = (root.vertical[:, :, None] * np.eye(PLANES)[root.planes, None] for root in roots)
    vertical = np.concat([padded(each, terms, rows) for each in in_planes], dtype=np.float32)
    horizontal = [padded(root.horizontal, terms, columns).T for root in roots]
    return vertical.transpose(1, 2, 0)[:, :, None].copy(), np.stack(horizontal, 1, dtype=np.int32)


def correlate_separable(strip: Array, vertical: Array, horizontal: Array) -> Array:
    """The low-rank roots' integer responses (n, roots) along a strip (Yan et al., equation 4)."""
    xp, (width, roots, terms) = array_namespace(strip), horizontal.shape
    halfway = xp.astype(correlate(xp.astype(strip, xp.float32), vertical), xp.int32)
    count, taps = strip.shape[0] - width + 1, xp.reshape(horizontal, (width, -1))
    products = ((halfway[x : x + count, :] * taps[x, :]) >> PRODUCT_SHIFT for x in range(width))
    return xp.sum(xp.reshape(xp.astype(sum(products), xp.float32), (-1, roots, terms)), axis=2)


def shifted_rows(parts: np.ndarray) -> np.ndarray:
    """For each part, the matrix from a row of a patch to each of its rows at each displacement."""
    count, rows, columns, planes = parts.shape
    side = _PROJECTED_SIDE
    matrices = np.zeros((count, side + columns - 1, planes, rows, side), parts.dtype)
    for shift in range(side):
        matrices[:, shift : shift + columns, ..., shift] = parts.transpose(0, 2, 3, 1)
    return matrices.reshape(count, (side + columns - 1) * planes, rows * side)


def all_planes(runner: Runner, cells: Array, basis: Array, count: Any) -> Array:
    """The projection of so many cells."""

    def compute(numbers: Array) -> Array:
        return runner.small_integers(project(take(cells, numbers), basis))

    return runner.fill(compute, count, cells.shape[0], 2 * CHANNELS)


def low_rank_roots(
    runner: Runner, planes: Array, filters: CascadeFilters, layout: Layout, capacity: int
) -> Maps:
    """Every component's responses, without its bias."""
    levels, corners = Maps(planes, layout.root_levels), layout.corners
    rows, (columns, roots, terms) = filters.vertical.shape[0], filters.horizontal.shape

    def compute(numbers: Array) -> Array:
        strip = strip_under(levels, corners, numbers, (rows, columns))
        sums = correlate_separable(strip, filters.vertical, filters.horizontal)
        return without_overhang(sums * filters.root_scales, corners, numbers, columns)

    cost = 2 * (rows * PLANES + roots * terms)
    return Maps(runner.fill(compute, corners.table[-1, 0], capacity, cost), corners)


class StageTerms(NamedTuple):
    """One component's stages on one image.

    Each takes some hypotheses, the index of a part, and the most that its placement may cost each.
    """

    runner: Runner
    cells: Array
    planes: Array
    roots: Maps
    layout: Layout
    component: Any
    filters: ComponentFilters
    limit: int

    @property
    def costs(self) -> dict[str, int]:
        """The temporary values that each kind of stage makes for a hypothesis, if there is any."""
        count, _, _, columns, rows = self.filters.full.shape
        side, window = max(rows, columns), self.filters.root.shape
        of_parts = {
            "projected_part": 2 * (side + 2 * PROJECTED_DISPLACEMENT) ** 2 * PLANES,
            "full_part": 4 * (side + 2 * self.limit) ** 2 * CHANNELS,
        }
        of_roots = {"low_rank_root": 1, "full_root": 4 * window[0] * window[1] * CHANNELS}
        return of_roots | of_parts if count else of_roots

    def low_rank_root(self, at: Hypotheses, *_: Any) -> Term:
        """Algorithm 2, line 1."""
        return Term(self.roots.read(Cells(*at), self.component) + self.filters.bias)

    def projected_part(self, at: Hypotheses, index: Any, slack: Array) -> Term:
        """Lines 9 to 14. Padding has no end here, and no cheap placement gives minus infinity."""
        xp, own, side = self.runner.xp, self.filters, _PROJECTED_SIDE
        part, matrix, scale = one_of((own.projected_parts, own.projected, own.scales), index)
        patches = self._around(self.planes, part, at)
        by_row = self.runner.product(xp.reshape(patches, (-1, matrix.shape[0])), matrix)
        responses = _sum_of_rows(xp.reshape(by_row, (*patches.shape[:2], -1, side)))
        costs = xp.reshape(part.costs[0, :, None] + part.costs[1, :], (-1,))
        offers = xp.reshape(responses, (-1, side**2)) * scale + part.on_padding - costs
        offers = xp.where(costs <= slack[:, None], offers, -xp.inf)
        return Term(xp.max(offers, axis=1), xp.argmax(offers, axis=1))

    def full_root(self, at: Hypotheses, *_: Any) -> Term:
        xp, root, levels = self.runner.xp, self.filters.root, self.layout.root_levels
        patches = self.runner.patches(Maps(self.cells, levels), Cells(*at), root.shape[:2])
        responses = xp.reshape(patches, (patches.shape[0], -1)) @ xp.reshape(root, (-1,))
        return Term(responses + self.filters.root_on_padding)

    def full_part(self, at: Hypotheses, index: Any, *_: Any) -> Term:
        """Equation 12."""
        part, bank = one_of((self.filters.parts.within(self.limit), self.filters.full), index)
        by_row = correlate(self._around(self.cells, part, at)[..., None, :], bank)
        responses = _sum_of_rows(self.runner.xp.permute_dims(by_row, (0, 1, 3, 2)))
        return Term(*place_on_squares(responses, self.layout.allowed, part, at))

    def _around(self, values: Array, part: Parts, at: Hypotheses) -> Array:
        """The patches that a part covers at all its placements."""
        (grids, rows, columns), limit = part.anchored(at), part.costs.shape[-1] // 2
        corners = Cells(grids[:, 0], rows[:, 0] - limit, columns[:, 0] - limit)
        width, height = self.filters.full.shape[-2:]
        levels = Maps(values, self.layout.part_levels)
        return self.runner.patches(levels, corners, (height + 2 * limit, width + 2 * limit))


def _sum_of_rows(by_row: Array) -> Array:
    """A filter's responses (n, side, side), from its rows' (n, patch rows, its rows, side)."""
    height, side = by_row.shape[2:]
    return sum(by_row[:, y : y + side, y, :] for y in range(height))
