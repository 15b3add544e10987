"""The grids that one model's search fills on one pyramid."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model
from lowrank_dpm.search.filtering import placement_bounds
from lowrank_dpm.search.scan import Scan
from lowrank_dpm_jax.grids import Grids, capacity_for, padded, take
from lowrank_dpm_jax.pyramid import PyramidLayout
from lowrank_dpm_jax.runtime import Runtime

_USUAL_SCALES = 64


class Roots(NamedTuple):
    """Hypotheses of any components, as arrays that broadcast together."""

    components: Array
    scales: Array
    rows: Array
    columns: Array


class Coverage(NamedTuple):
    """For each scale, the grid of a level, and the corners at which filters overlap that level."""

    levels: Array
    corners: Grids


class ScanLayout(NamedTuple):
    """A `Scan` on the device. Scales past its last are empty.

    Attributes:
        hypotheses: A grid for each component and, within it, each scale.
        offsets: (components, scales), as in the scan.
        roots: Where the largest root has a response of its own.
        parts: Where a part has.
        placements: (scales, 4), the bounds within which a part may be placed.
        rests: For each scale, the rows where a part may be placed by the columns where it may rest.
    """

    hypotheses: Grids
    offsets: Array
    roots: Coverage
    parts: Coverage
    placements: Array
    rests: Grids

    def decode(self, numbers: Array) -> tuple[Roots, Array]:
        """The hypotheses with these numbers, and a mask of the numbers that have one."""
        cells = self.hypotheses.cells(numbers)
        components, scales = divmod(cells.grids, self.offsets.shape[1])
        return Roots(components, scales, cells.rows, cells.columns), cells.exist

    def offset(self, at: Roots) -> Array:
        return take(self.offsets, at.components, at.scales)

    def root_response(self, responses: Array, at: Roots) -> Array:
        """Read (corners, components) responses over `roots`."""
        return take(responses, self.roots.corners.numbers(*at[1:]), at.components)


def largest_window(model: Model) -> tuple[int, int]:
    rows, columns = np.max([component.window for component in model.components], axis=0).tolist()
    return rows, columns


def _with_margin(cells: int, margin: int) -> int:
    """Room for a usual pyramid of this many cells, once each level's sides grow by the margin."""
    return cells + 10 * margin * math.isqrt(cells)


def _lay_out(model: Model, pyramid: PyramidLayout, scan: Scan, workspace: int) -> ScanLayout:
    count, slots = len(model.components), capacity_for(len(scan.steps), _USUAL_SCALES)
    tried = np.any(scan.bounds, axis=(0, 2)).reshape(-1, 1)
    cells = pyramid.hog.blocks.capacity

    def pack(bounds: np.ndarray, usual: int) -> Grids:
        return Grids.pack(padded(bounds * tried, slots), usual, workspace)

    def cover(levels: np.ndarray, filter_shape: tuple[int, int], usual: int) -> Coverage:
        bounds = np.empty((len(levels), 4), np.int64)
        bounds[:, 0::2], bounds[:, 1::2] = np.subtract(1, filter_shape), pyramid.shapes[levels]
        return Coverage(padded(pyramid.grids[levels], slots), pack(bounds, usual))

    shapes = pyramid.shapes[scan.part_levels].T
    edges = placement_bounds(tuple(shapes), model.part_shape, model.padding)
    placements = np.stack(np.broadcast_arrays(*edges), axis=1)
    rests = placements + np.array([0, 0, 0, model.part_shape[1] - 1])
    rests[:, 1::2] = np.maximum(rests[:, 1::2], rests[:, 0::2])
    # Roots lie on the coarser levels, which hold a quarter of the cells.
    hypotheses = padded(scan.bounds, count, slots).reshape(-1, 4)
    return ScanLayout(
        Grids.pack(hypotheses, count * _with_margin(cells // 4, 16), workspace),
        padded(scan.offsets, count, slots),
        cover(scan.root_levels, largest_window(model), _with_margin(cells // 4, 16)),
        cover(scan.part_levels, model.part_shape, _with_margin(cells, 4)),
        padded(placements, slots),
        pack(rests, _with_margin(cells, 28)),
    )


class ScanLayouts:
    """One model's layouts, each kept on the device for as long as its scan lives."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self._model, self._runtime = model, runtime
        self._known: WeakKeyDictionary[Scan, ScanLayout] = WeakKeyDictionary()

    def __call__(self, pyramid: PyramidLayout, scan: Scan) -> ScanLayout:
        if (layout := self._known.get(scan)) is None:
            on_host = _lay_out(self._model, pyramid, scan, self._runtime.workspace)
            layout = self._known[scan] = self._runtime.put(on_host)
        return layout
