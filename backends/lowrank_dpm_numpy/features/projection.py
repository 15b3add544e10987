"""Projects the features to the eight planes of bytes that the cascades' early stages read."""

import numpy as np

from lowrank_dpm.engine.features import PLANE_LIMIT, PLANE_SCALES
from lowrank_dpm.model import CHANNELS, PLANES
from lowrank_dpm_numpy.compiler.jit import inline, kernel, routine
from lowrank_dpm_numpy.compiler.simd import (
    address,
    convert,
    evens,
    fma,
    join,
    load,
    maximum,
    minimum,
    nearest,
    odds,
    reinterpret,
    splat,
    store,
)
from lowrank_dpm_numpy.compiler.simd_types import Pointer, Vector
from lowrank_dpm_numpy.compiler.tables import rows_of
from lowrank_dpm_numpy.features.layout import (
    PROJECTED_MARGIN,
    PROJECTED_ZERO,
    Grid,
    StoredLevel,
    feature_grid,
    projected_grid,
)
from lowrank_dpm_numpy.memory import aligned, fill

_MARGIN_BYTES = PROJECTED_MARGIN * PLANES
_PAIRS = 2 * PLANES


def arrange_basis(basis: np.ndarray) -> np.ndarray:
    """The scaled basis with two channels side by side, so that one load serves two of a cell's."""
    return aligned((basis * PLANE_SCALES).reshape(-1, 2, PLANES).swapaxes(1, 2).ravel(), np.float32)


@inline
def _add_pair(sums: Vector, pair: Pointer, weights: Vector) -> Vector:
    return fma(weights, reinterpret(splat(pair[0], PLANES), np.float32), sums)


@inline
def _project_four(cells: Pointer, basis: Pointer, output: Pointer) -> None:
    a = b = c = d = splat(np.float32(0), _PAIRS)
    for k in range(CHANNELS // 2):
        weights, pair = load(basis + k * _PAIRS, _PAIRS), reinterpret(cells, np.float64) + k
        a, b = _add_pair(a, pair, weights), _add_pair(b, pair + CHANNELS // 2, weights)
        c, d = (
            _add_pair(c, pair + CHANNELS, weights),
            _add_pair(d, pair + 3 * CHANNELS // 2, weights),
        )
    sums = join(evens(a, b) + odds(a, b), evens(c, d) + odds(c, d))
    clipped = maximum(minimum(convert(nearest(sums), np.int32), PLANE_LIMIT), -PLANE_LIMIT)
    store(output, convert(clipped + PROJECTED_ZERO, np.int8))


@routine
def project_row(source: Grid, y: int, basis: Pointer, target: Grid) -> None:
    """Also fills the margin after the row; and that above or below, if it is the first or last."""
    cells, row = source.origin + y * source.stride, target.origin + y * target.stride
    for x in range(0, source.columns, 4):
        _project_four(cells + x * CHANNELS, basis, row + x * PLANES)
    store(row + source.columns * PLANES, splat(np.int8(PROJECTED_ZERO), _MARGIN_BYTES))
    outside = PROJECTED_MARGIN * target.stride
    if y == 0:
        fill(row + -(outside + _MARGIN_BYTES), outside + _MARGIN_BYTES, PROJECTED_ZERO)
    if y == source.rows - 1:
        fill(row + target.stride, outside, PROJECTED_ZERO)


@kernel
def project_band(
    features: np.ndarray,
    levels: np.ndarray,
    basis: np.ndarray,
    planes: np.ndarray,
    bands: int,
    band: int,
) -> None:
    """Fill one of several equal bands of rows in every level, so that threads get equal work."""
    for number in range(len(levels)):
        level = rows_of(levels, StoredLevel)[number]
        source = feature_grid(address(features), level)
        for y in range(source.rows * band // bands, source.rows * (band + 1) // bands):
            project_row(source, y, address(basis), projected_grid(address(planes), level))
