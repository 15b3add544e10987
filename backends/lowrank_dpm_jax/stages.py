"""What each stage of the cascade adds to the score of given hypotheses, of any components.

The first stages see most hypotheses, so their responses are computed everywhere. The full stages
see few, and filter only around those. Slot j of a component holds the j-th part of its order.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model
from lowrank_dpm.model.cascade import PLANES
from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm.search.filtering import axis_costs
from lowrank_dpm.search.quantized import PROJECTED_REACH, quantize_parts, quantize_root
from lowrank_dpm_jax.correlation import (
    SeparableRoots,
    arrange_filters,
    arrange_separable,
    correlate,
    correlate_separable,
    project_all,
)
from lowrank_dpm_jax.deformation import (
    SHIFTS_AT_ONCE,
    PartMaps,
    Parts,
    arrange_parts,
    in_slots,
    map_parts,
    place_on_maps,
    place_on_patches,
)
from lowrank_dpm_jax.grids import capacity_for, padded, static, take, take_row
from lowrank_dpm_jax.layout import Roots, ScanLayout, largest_window
from lowrank_dpm_jax.pyramid import Atlas

WIDEST_PATCH_REACH = 8
"""Where parts move farther, patches would repeat more work than dense maps take."""
PROJECTED_PLACEMENTS = (2 * PROJECTED_REACH + 1) ** 2
_USUAL_ROOT_CELLS = 128


class DenseFilters(NamedTuple):
    """The filters that are applied everywhere. Only their programs depend on the roots' shapes."""

    basis: Array
    roots: SeparableRoots
    parts: Array
    part_scales: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseFilters:
    """What is applied to single hypotheses.

    Attributes:
        root_biases: (components,), of the low-rank roots.
        part_biases: (components, slots), of the projected parts.
        costs: (components, slots, placements), of the projected parts.
        root_cells: (components, cells, 32), the full roots, followed by zeros.
        root_places: (components, cells, 2), the row and column of each of those cells.
        parts: The full parts.
        patch_reach: How far they move; None if they are read from dense maps.
    """

    root_biases: Array
    part_biases: Array
    costs: Array
    root_cells: Array
    root_places: Array
    parts: Parts
    patch_reach: int | None = static()


def arrange_stages(model: Model) -> tuple[DenseFilters, SparseFilters]:
    assert model.cascade is not None
    cascade, components = model.cascade, model.components
    orders, shape = [c.order for c in cascade.components], (*model.part_shape, PLANES)
    roots = [quantize_root(c) for c in cascade.components]
    weights, scales, biases = zip(
        *(quantize_parts(c.parts, cascade.basis) for c in components), strict=True
    )
    dense = DenseFilters(
        cascade.basis,
        arrange_separable(roots, largest_window(model)),
        arrange_filters(in_slots(weights, orders, *shape).reshape(-1, *shape)),
        in_slots(scales, orders).ravel(),
    )
    parts = arrange_parts(model, orders, cascade.reach)
    by_axis = axis_costs(parts.deformations, PROJECTED_REACH)
    cells = capacity_for(max(c.root[..., 0].size for c in components), _USUAL_ROOT_CELLS)
    return dense, SparseFilters(
        np.array([root.bias for root in roots]),
        in_slots(biases, orders),
        (by_axis[:, :, 0, :, None] + by_axis[:, :, 1, None, :]).reshape(*parts.present.shape, -1),
        np.stack([padded(c.root.reshape(-1, CHANNELS), cells) for c in components]),
        np.stack([padded(np.argwhere(np.ones(c.window)), cells) for c in components]),
        parts,
        cascade.reach if cascade.reach <= WIDEST_PATCH_REACH else None,
    )


class Stages(NamedTuple):
    """One model on one pyramid. Its methods take hypotheses (n,), and are traced."""

    atlas: Atlas
    layout: ScanLayout
    filters: SparseFilters
    low_rank_responses: Array
    projected_responses: Array
    full_maps: PartMaps | None

    @staticmethod
    def prepare(
        atlas: Atlas, layout: ScanLayout, dense: DenseFilters, sparse: SparseFilters
    ) -> "Stages":
        # Scaling here and adding the bias in another program keeps XLA from fusing the two into one
        # instruction, which would round differently from the portable code.
        planes = Atlas(project_all(atlas, dense.basis), atlas.grids)
        return Stages(
            atlas,
            layout,
            sparse,
            correlate_separable(planes, layout.roots, dense.roots),
            correlate(planes, layout.parts, dense.parts, dense.part_scales),
            map_parts(atlas, sparse.parts, layout) if sparse.patch_reach is None else None,
        )

    @property
    def slots(self) -> int:
        return self.filters.parts.present.shape[1]

    def low_rank_root(self, at: Roots) -> Array:
        bias = take(self.filters.root_biases, at.components)
        return self.layout.root_response(self.low_rank_responses, at) + bias

    def projected_part(self, at: Roots, slot: Array, slack: Array) -> tuple[Array, Array]:
        """The part's term and the cost of its placement, among those costing at most `slack`."""
        filters, shifts = self.filters, jnp.arange(-PROJECTED_REACH, PROJECTED_REACH + 1)
        scales, rows, columns = (values[:, None, None] for values in filters.parts.rests(at, slot))
        numbers = self.layout.parts.corners.numbers(
            scales, rows + shifts[:, None], columns + shifts
        )
        channel = filters.parts.channel(at, slot)[:, None, None]
        responses = take(self.projected_responses, numbers, channel).reshape(len(slack), -1)
        responses += take(filters.part_biases, at.components, slot)[:, None]
        costs = take(filters.costs, at.components, slot)
        offers = jnp.where(costs <= slack[:, None], responses - costs, -jnp.inf)
        return offers.max(axis=1), take(filters.costs, at.components, slot, offers.argmax(axis=1))

    @property
    def full_root_cost(self) -> int:
        return 2 * self.filters.root_cells[0].size

    def full_root(self, at: Roots) -> Array:
        rows, columns = take_row(self.filters.root_places, at.components)
        levels = take(self.layout.roots.levels, at.scales)[:, None]
        cells = self.atlas.read(levels, at.rows[:, None] + rows, at.columns[:, None] + columns)
        return (cells * take(self.filters.root_cells, at.components)).sum(axis=(1, 2))

    @property
    def full_part_cost(self) -> int:
        if (reach := self.filters.patch_reach) is None:
            return 8 * SHIFTS_AT_ONCE
        height, channels, width, _ = self.filters.parts.filters.shape
        return (2 * reach + height) * (2 * reach + width) * (channels + height * width)

    def full_part(self, at: Roots, slot: Array) -> tuple[Array, Array]:
        """The part's exact term, and its shift (n, 2) from its rest."""
        parts, reach = self.filters.parts, self.filters.patch_reach
        if reach is not None:
            return place_on_patches(self.atlas, parts, self.layout, at, slot, reach)
        assert self.full_maps is not None
        return place_on_maps(self.full_maps, parts, self.layout, at, slot)
