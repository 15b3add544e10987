"""Correlation and deformation: the two operations that every search is made of."""

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import Array, constant, pad, pick, window
from lowrank_dpm.features.hog import PADDING_CELL

Bounds = tuple[int, int, int, int]
"""Top, bottom, left and right, half-open."""


def correlate(cells: Array, filters: np.ndarray) -> Array:
    """Responses (rows, columns, n) wherever filters (n, height, width, channels) fit the cells."""
    xp = array_namespace(cells)
    _, height, width, _ = filters.shape
    rows, columns = cells.shape[0] - height + 1, cells.shape[1] - width + 1
    runs = xp.concat([cells[:, x : x + columns, :] for x in range(width)], axis=2)
    weights = constant(filters.reshape(len(filters), height, -1).transpose(1, 2, 0).copy(), cells)
    return sum(
        xp.tensordot(runs[y : y + rows, ...], weights[y, ...], axes=1) for y in range(height)
    )


def responses_within(features: Array, filters: np.ndarray, bounds: Bounds) -> Array:
    """Responses with the filters' corner in `bounds`, on features surrounded by padding."""
    top, bottom, left, right = bounds
    covered = (top, bottom + filters.shape[1] - 1, left, right + filters.shape[2] - 1)
    return correlate(window(features, covered, constant(PADDING_CELL, features)), filters)


def placement_bounds(
    level_shape: tuple[int, ...], part_shape: tuple[int, ...], padding: tuple[int, int]
) -> Bounds:
    """Where a part may be placed: wholly within the model's padding around the level."""
    bottom, right = (level_shape[axis] + padding[axis] + 2 - part_shape[axis] for axis in (0, 1))
    return -padding[0] - 1, bottom, -padding[1] - 1, right


def axis_costs(deformations: np.ndarray, reach: int) -> np.ndarray:
    """Costs (..., 2 axes, 2 * reach + 1) of placing a part -reach to reach cells from its rest."""
    shift = np.arange(-reach, reach + 1, dtype=np.float32)
    return deformations[..., :1] * shift * shift - deformations[..., 1:] * shift


def distance_transform(responses: Array, costs: np.ndarray) -> tuple[Array, Array, Array]:
    """For every rest position, the best response less its cost, and the shift to that placement.

    The map grows by the reach on every side. Ties go to the first placement in row-major order.
    """
    xp = array_namespace(responses)
    reach = costs.shape[1] // 2

    def along_rows(values: Array, cost: np.ndarray) -> tuple[Array, Array]:
        padded = pad(values, ((2 * reach, 2 * reach),), -xp.inf)
        length = values.shape[0] + 2 * reach
        best = xp.full_like(padded[:length, :], -xp.inf)
        shift = xp.zeros_like(best, dtype=xp.int64)
        for index, price in enumerate(cost.tolist()):
            offered = padded[index : index + length, :] - price
            shift = xp.where(offered > best, index - reach, shift)
            best = xp.maximum(best, offered)
        return best, shift

    across, dx = (values.T for values in along_rows(responses.T, costs[1]))
    best, dy = along_rows(across, costs[0])
    rows = constant(np.arange(best.shape[0])[:, None] - reach, best) + dy
    columns = constant(np.arange(best.shape[1]), best)
    return best, dy, pick(dx, xp.clip(rows, 0, dx.shape[0] - 1), columns)


def place_part(
    features: Array,
    weights: np.ndarray,
    deformation: np.ndarray,
    rests: tuple[Array, Array],
    padding: tuple[int, int],
    reach: int | None,
) -> tuple[Array, Array, Array]:
    """A part's term of the score, and its row and column, for each of the given rest positions."""
    bounds = placement_bounds(features.shape, weights.shape, padding)
    responses = responses_within(features, weights[None], bounds)[..., 0]
    unlimited = max(*responses.shape) + max(weights.shape[:2])
    reach = unlimited if reach is None else min(reach, unlimited)
    at = rests[0] - bounds[0] + reach, rests[1] - bounds[2] + reach
    term, dy, dx = (
        pick(m, *at) for m in distance_transform(responses, axis_costs(deformation, reach))
    )
    return term, rests[0] + dy, rests[1] + dx


def rest_positions(rows: Array, columns: Array, anchor: np.ndarray) -> tuple[Array, Array]:
    """Where a part rests for roots at these cells. The 1 is the ring that features lack."""
    return 2 * rows + 1 + int(anchor[0]), 2 * columns + 1 + int(anchor[1])
