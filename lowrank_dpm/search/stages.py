"""What each stage of a component's cascade adds to the score of given hypotheses."""

from collections.abc import Callable

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import Array, constant, pick, to_host, window
from lowrank_dpm.features.pyramid import Pyramid
from lowrank_dpm.model import Model
from lowrank_dpm.search.filtering import (
    axis_costs,
    correlate,
    place_part,
    responses_within,
    rest_positions,
)
from lowrank_dpm.search.hits import Hypotheses
from lowrank_dpm.search.quantized import (
    PRODUCT_SHIFT,
    PROJECTED_REACH,
    QuantizedRoot,
    quantize_parts,
    quantize_root,
)
from lowrank_dpm.search.scan import Scan


def correlate_separable(planes: Array, root: QuantizedRoot) -> Array:
    """The low-rank root's response wherever it fits the projected planes (Yan et al., eq. 4)."""
    xp = array_namespace(planes)
    height, width = root.vertical.shape[1], root.horizontal.shape[1]
    rows, columns = planes.shape[0] - height + 1, planes.shape[1] - width + 1
    vertical, horizontal = (constant(t.T.astype(np.int32), planes) for t in root[1:3])
    by_term = xp.take(planes, constant(root.planes, planes), axis=2)
    halfway: Array = sum(by_term[y : y + rows, ...] * vertical[y, :] for y in range(height))
    products = sum(
        (halfway[:, x : x + columns, :] * horizontal[x, :]) >> PRODUCT_SHIFT for x in range(width)
    )
    return xp.astype(xp.sum(products, axis=2), xp.float32) * float(root.scale) + float(root.bias)


def _by_scale(hypotheses: Hypotheses, score: Callable[[int, Array], Array]) -> Array:
    """Join `score(scale, mask)` over the scales present. A scale's responses are computed once."""
    xp = array_namespace(hypotheses.scales)
    present = np.unique(to_host(hypotheses.scales)).tolist()
    return xp.concat([score(scale, hypotheses.scales == scale) for scale in present])


def _cover(rows: Array, columns: Array, margin: int = 0) -> tuple[int, int, int, int]:
    xp = array_namespace(rows)
    top, left = int(xp.min(rows)) - margin, int(xp.min(columns)) - margin
    return top, int(xp.max(rows)) + margin + 1, left, int(xp.max(columns)) + margin + 1


class Stages:
    """The filters of one component. Every method needs at least one hypothesis."""

    def __init__(self, model: Model, index: int) -> None:
        assert model.cascade is not None
        self.model, self.component = model, model.components[index]
        self.reach = model.cascade.reach
        self.order = model.cascade.components[index].order.tolist()
        self.root = quantize_root(model.cascade.components[index])
        self.parts = quantize_parts(self.component.parts, model.cascade.basis)

    def low_rank_root(self, planes: Pyramid, scan: Scan, hypotheses: Hypotheses) -> Array:
        height, width = self.component.window

        def score(scale: int, here: Array) -> Array:
            _, rows, columns = hypotheses.where(here)
            top, bottom, left, right = _cover(rows, columns)
            covered = (top, bottom + height - 1, left, right + width - 1)
            cells = window(planes[scan.root_levels[scale]], covered)
            return pick(correlate_separable(cells, self.root), rows - top, columns - left)

        return _by_scale(hypotheses, score)

    def projected_part(
        self, planes: Pyramid, scan: Scan, hypotheses: Hypotheses, part: int, slack: Array
    ) -> tuple[Array, Array]:
        """The part's term and the cost of its placement, among those costing at most `slack`.

        The term is minus infinity where none is that cheap. Padding has no end in this stage.
        """
        xp = array_namespace(slack)
        weights = self.parts.weights[part].astype(np.float32)
        by_axis = axis_costs(self.component.deformations[part], PROJECTED_REACH)
        costs = constant((by_axis[0][:, None] + by_axis[1]).ravel(), slack)
        shifts = constant(np.mgrid[: by_axis.shape[1], : by_axis.shape[1]].reshape(2, -1), slack)

        def score(scale: int, here: Array) -> Array:
            rows, columns = rest_positions(
                *hypotheses.where(here)[1:], self.component.anchors[part]
            )
            top, bottom, left, right = _cover(rows, columns, PROJECTED_REACH)
            covered = (top, bottom + weights.shape[0] - 1, left, right + weights.shape[1] - 1)
            # The sums are integers far under 2**24, so float32 holds them exactly.
            cells = xp.astype(window(planes[scan.part_levels[scale]], covered), xp.float32)
            responses = correlate(cells, weights[None])[..., 0] * float(self.parts.scales[part])
            offered = pick(
                responses + float(self.parts.biases[part]),
                rows[:, None] - top - PROJECTED_REACH + shifts[0, :],
                columns[:, None] - left - PROJECTED_REACH + shifts[1, :],
            )
            offered = xp.where(costs <= slack[here][:, None], offered - costs, -xp.inf)
            return xp.stack(
                [xp.max(offered, axis=1), xp.take(costs, xp.argmax(offered, axis=1))], axis=1
            )

        both = _by_scale(hypotheses, score)
        return both[:, 0], both[:, 1]

    def full_root(self, pyramid: Pyramid, scan: Scan, hypotheses: Hypotheses) -> Array:
        def score(scale: int, here: Array) -> Array:
            _, rows, columns = hypotheses.where(here)
            bounds = _cover(rows, columns)
            features = pyramid[scan.root_levels[scale]]
            responses = responses_within(features, self.component.root[None], bounds)[..., 0]
            return pick(responses, rows - bounds[0], columns - bounds[2])

        return _by_scale(hypotheses, score)

    def full_part(
        self, pyramid: Pyramid, scan: Scan, hypotheses: Hypotheses, part: int
    ) -> tuple[Array, Array]:
        """The part's exact term, and its row and column (hypotheses, 2)."""
        xp = array_namespace(hypotheses.rows)
        component = self.component

        def score(scale: int, here: Array) -> Array:
            term, *place = place_part(
                pyramid[scan.part_levels[scale]],
                component.parts[part],
                component.deformations[part],
                rest_positions(*hypotheses.where(here)[1:], component.anchors[part]),
                self.model.padding,
                self.reach,
            )
            return xp.stack([term, *(xp.astype(axis, xp.float32) for axis in place)], axis=1)

        joined = _by_scale(hypotheses, score)
        return joined[:, 0], xp.astype(joined[:, 1:], xp.int64)
