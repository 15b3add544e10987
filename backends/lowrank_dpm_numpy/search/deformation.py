"""The best placements of sixteen parts at a time, at the anchor positions that roots can ask for.

A part's anchor is at 2 * (root position + shift) + parity, so only every other cell matters.
Parts of both parities share a vector: each has one tap more than it needs, at infinite cost.
"""

import numpy as np

from lowrank_dpm.engine.geometry import deformation_costs
from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd import address, load, maximum, splat, store
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.memory import aligned, round_up
from lowrank_dpm_numpy.search.fourier import GROUP, GroupMaps, cell_of


def tap_costs(deformations: np.ndarray, parities: np.ndarray, limit: int) -> np.ndarray:
    """(groups, 2 axes, 2 * limit + 2, GROUP): the cost of tap k, at 2 * position - limit + k."""
    costs = np.full((round_up(len(parities), GROUP), 2, 2 * limit + 2), np.inf, np.float32)
    taps = parities[..., None] + np.arange(2 * limit + 1)
    np.put_along_axis(costs[: len(parities)], taps, deformation_costs(deformations, limit), axis=2)
    return aligned(costs.reshape(-1, GROUP, 2, 2 * limit + 2).transpose(0, 2, 3, 1), np.float32)


@inline
def _taps(
    costs: np.ndarray, group: int, axis: int, position: int, first: int, end: int
) -> tuple[Pointer, int, int]:
    """The costs, the first coordinate and the number of a position's taps that lie in first:end."""
    count = costs.shape[2]
    start = 2 * position - (count - 2) // 2
    skipped = max(first - start, 0)
    table = address(costs) + ((2 * group + axis) * count + skipped) * GROUP
    return table, start + skipped, min(end - start, count) - skipped


@inline
def _best(values: Pointer, step: int, costs: Pointer, count: int) -> Vector:
    best = splat(np.float32(-np.inf), GROUP)
    for tap in range(count):
        best = maximum(load(values + tap * step, GROUP) - load(costs + tap * GROUP, GROUP), best)
    return best


@inline
def best_tap(
    values: Pointer, step: int, costs: Pointer, cost_step: int, count: int
) -> tuple[np.float32, int]:
    """The best value less its cost, and the first tap that has it."""
    best, chosen = np.float32(-np.inf), 0
    for tap in range(count):
        offered = values[tap * step] - costs[tap * cost_step]
        if offered > best:
            best, chosen = offered, tap
    return best, chosen


@routine
def pool(responses: GroupMaps, costs: np.ndarray, across: GroupMaps, pooled: GroupMaps) -> None:
    """Maximise along rows into `across`, and then along columns into `pooled`."""
    top, bottom, left, right = responses.region
    width = (pooled.region.right - pooled.region.left) * GROUP
    for group in range(len(costs)):
        for y in range(top, bottom):
            for x in range(across.region.left, across.region.right):
                table, start, count = _taps(costs, group, 1, x, left, right)
                best = _best(cell_of(responses, group, y, start), GROUP, table, count)
                store(cell_of(across, group, y, x), best)
        for y in range(pooled.region.top, pooled.region.bottom):
            table, start, count = _taps(costs, group, 0, y, top, bottom)
            source = cell_of(across, group, start, across.region.left)
            target = cell_of(pooled, group, y, pooled.region.left)
            for x in range(0, width, GROUP):
                store(target + x, _best(source + x, width, table, count))


@routine
def locate(
    responses: GroupMaps, costs: np.ndarray, across: GroupMaps, part: int, y: int, x: int
) -> tuple[int, int]:
    """The placement behind one pooled value."""
    top, bottom, left, right = responses.region
    group, lane = part // GROUP, part % GROUP
    width = (across.region.right - across.region.left) * GROUP
    table, row, count = _taps(costs, group, 0, y, top, bottom)
    row += best_tap(cell_of(across, group, row, x) + lane, width, table + lane, GROUP, count)[1]
    table, column, count = _taps(costs, group, 1, x, left, right)
    first = cell_of(responses, group, row, column) + lane
    return row, column + best_tap(first, GROUP, table + lane, GROUP, count)[1]
