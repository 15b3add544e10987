"""The exhaustive search, in blocks of root positions that bound memory and go to threads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.engine.geometry import Scan, largest_displacement, placement_bounds
from lowrank_dpm.model import CHANNELS, MAX_PART_SIDE, Model, on_padding
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm_numpy.compiler.jit import kernel, routine
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.tables import rows_of
from lowrank_dpm_numpy.features.layout import (
    TILE_COLUMNS,
    TILE_ROWS,
    WHOLE_ROWS,
    Grid,
    StoredLevel,
    feature_grid,
)
from lowrank_dpm_numpy.features.pyramid import PackedPyramid
from lowrank_dpm_numpy.features.rectangles import Rectangle, overlap
from lowrank_dpm_numpy.memory import Lease, aligned, fill
from lowrank_dpm_numpy.search.correlation import correlate_tile, filter_grid
from lowrank_dpm_numpy.search.deformation import locate, pool, tap_costs
from lowrank_dpm_numpy.search.fourier import (
    FOURIER_SCRATCH_SIZE,
    GROUP,
    GroupMaps,
    cell_of,
    correlate_region,
    filter_spectra,
)
from lowrank_dpm_numpy.search.records import begin_record, record_width, to_candidates

_BLOCK_SIDE = 176


class _Filters(NamedTuple):
    roots: np.ndarray
    components: np.ndarray
    """For each: where its root starts, its rows and columns, its first part and its parts."""
    on_padding: np.ndarray
    """Each component's filters' total response to padding, which the correlations leave out."""
    spectra: np.ndarray
    costs: np.ndarray
    shifts: np.ndarray
    part_shape: tuple[int, int]
    most_parts: int


class _Block(NamedTuple):
    scale: int
    step: int
    root_level: int
    part_level: int
    roots: Rectangle
    anchors: Rectangle
    """In the half-resolution coordinates of `deformation`."""
    placements: Rectangle


def _arrange(model: Model, limit: int) -> _Filters:
    components = model.components
    sizes = np.array([(c.root.size, len(c.parts)) for c in components])
    root_starts, first_parts = (np.cumsum(sizes, axis=0) - sizes).T
    table = np.column_stack([root_starts, [c.window for c in components], first_parts, sizes[:, 1]])
    parts = np.concatenate(
        [c.parts.reshape(len(c.parts), *model.part_shape, CHANNELS) for c in components]
    )
    shifts, parities = np.divmod(np.concatenate([c.anchors for c in components]) + 1, 2)
    blank = [on_padding(c.root) + on_padding(c.parts).sum() for c in components]
    return _Filters(
        aligned(np.concatenate([c.root.ravel() for c in components]), np.float32),
        aligned(table, np.int64),
        np.array(blank, np.float32),
        filter_spectra(parts),
        tap_costs(np.concatenate([c.deformations for c in components]), parities, limit),
        aligned(shifts, np.int64),
        model.part_shape,
        model.most_parts,
    )


@routine
def _respond(level: Grid, filters: _Filters, responses: GroupMaps, fourier: np.ndarray) -> None:
    """Responses over the maps' region. Those that meet only padding are 0 without any work."""
    whole, (height, width) = responses.region, filters.part_shape
    top, left = level.top, level.left
    inner = overlap(
        whole, top + 1 - height, top + level.rows, left + 1 - width, left + level.columns
    )
    for group in range(len(filters.spectra)):
        for y in range(whole.top, whole.bottom):
            row, end = cell_of(responses, group, y, whole.left), whole.right - whole.left
            if inner.top <= y < inner.bottom and inner.left < inner.right:
                fill(
                    cell_of(responses, group, y, inner.right),
                    (whole.right - inner.right) * GROUP,
                    0.0,
                )
                end = inner.left - whole.left
            fill(row, end * GROUP, 0.0)
    correlate_region(level, inner, filters.spectra, filters.part_shape, responses, address(fourier))


@kernel
def _search_block(
    features: np.ndarray,
    levels: np.ndarray,
    filters: _Filters,
    bounds: np.ndarray,
    offsets: np.ndarray,
    block: _Block,
    threshold: float,
    buffers: tuple[np.ndarray, ...],
    records: np.ndarray,
) -> int:
    """Returns how many elements of `records` were written."""
    coarse = feature_grid(address(features), rows_of(levels, StoredLevel)[block.root_level])
    fine = feature_grid(address(features), rows_of(levels, StoredLevel)[block.part_level])
    responses, pooled = (
        GroupMaps(address(buffers[0]), block.placements),
        GroupMaps(address(buffers[1]), block.anchors),
    )
    between = Rectangle(
        block.placements.top, block.placements.bottom, block.anchors.left, block.anchors.right
    )
    across, strip = GroupMaps(address(buffers[2]), between), address(buffers[3])
    if len(filters.spectra):
        _respond(fine, filters, responses, buffers[4])
        pool(responses, filters.costs, across, pooled)

    written, shifts, stride = 0, address(filters.shifts), _BLOCK_SIDE + TILE_COLUMNS
    for index in range(len(bounds)):
        entry, at = address(filters.components) + 5 * index, index * bounds.shape[1] + block.scale
        root = filter_grid(address(filters.roots) + entry[0], entry[1], entry[2])
        parts, limits = range(entry[3], entry[3] + entry[4]), address(bounds) + 4 * at
        top, bottom, left, right = overlap(block.roots, limits[0], limits[1], limits[2], limits[3])
        constant = address(offsets)[at] + address(filters.on_padding)[index]
        for y in range(top, bottom):
            if (y - top) % TILE_ROWS == 0:
                for x in range(left, right, TILE_COLUMNS):
                    correlate_tile(coarse, y, x, root, strip + (x - left), stride)
            scores = strip + (y - top) % TILE_ROWS * stride
            for part in parts:
                terms = cell_of(
                    pooled, part // GROUP, y + shifts[2 * part], left + shifts[2 * part + 1]
                )
                for x in range(right - left):
                    scores[x] += terms[x * GROUP + part % GROUP]
            for x in range(left, right):
                score = scores[x - left] + constant
                if score > threshold:
                    place = block.step, y, x, index
                    placement = begin_record(
                        address(records) + written, filters.most_parts, place, score
                    )
                    written += record_width(filters.most_parts)
                    for part in parts:
                        row, column = y + shifts[2 * part], x + shifts[2 * part + 1]
                        placement[0], placement[1] = locate(
                            responses, filters.costs, across, part, row, column
                        )
                        placement += 2
    return written


def _spans(first: int, end: int) -> list[tuple[int, int]]:
    count = -((first - end) // _BLOCK_SIDE)
    return [
        (first + (end - first) * k // count, first + (end - first) * (k + 1) // count)
        for k in range(count)
    ]


class TunedExactSearch:
    def __init__(self, model: Model) -> None:
        self._model, self._limit = model, largest_displacement(model)
        self._filters = _arrange(model, self._limit)
        shifts = self._filters.shifts if len(self._filters.shifts) else np.zeros((1, 2), int)
        self._shift_range = (
            np.stack([shifts.min(axis=0), shifts.max(axis=0)], axis=1).ravel().tolist()
        )

    def __call__(
        self, pyramid: PackedPyramid, scan: Scan, threshold: float
    ) -> tuple[Candidates, None]:
        filters, lanes = self._filters, len(self._filters.spectra) * GROUP

        def search(block: _Block) -> np.ndarray:
            roots, anchors, placements = ((r.bottom - r.top, r.right - r.left) for r in block[-3:])
            own = Lease(pyramid.scratch)
            buffers = (
                own.get("responses", placements[0] * placements[1] * lanes, np.float32),
                own.get("pooled", anchors[0] * anchors[1] * lanes, np.float32),
                own.get("across", placements[0] * anchors[1] * lanes, np.float32),
                own.get("strip", TILE_ROWS * (_BLOCK_SIDE + TILE_COLUMNS), np.float32),
                own.get("fourier", FOURIER_SCRATCH_SIZE, np.float32),
            )
            most = roots[0] * roots[1] * len(scan.bounds) * record_width(filters.most_parts)
            records = own.get("records", most, np.int32)
            written = _search_block(
                pyramid.features,
                pyramid.table,
                filters,
                scan.bounds,
                scan.offsets,
                block,
                np.float32(threshold),
                buffers,
                records,
            )
            return records[:written].copy()

        batches = map_all(search, list(self._blocks(pyramid, scan)), pyramid.threads)
        return to_candidates(batches, filters.most_parts), None

    def _blocks(self, pyramid: PackedPyramid, scan: Scan) -> Iterator[_Block]:
        model, limit = self._model, self._limit
        by_scale = (
            scan.bounds.swapaxes(0, 1).tolist(),
            scan.steps.tolist(),
            scan.root_levels.tolist(),
            scan.part_levels.tolist(),
            placement_bounds(model, pyramid.table[scan.part_levels, WHOLE_ROWS:]).tolist(),
        )
        for scale, (bounds, step, root_level, part_level, edges) in enumerate(
            zip(*by_scale, strict=True)
        ):
            if not (tried := [each for each in bounds if any(each)]):
                continue
            tops, bottoms, lefts, rights = zip(*tried, strict=True)
            allowed = Rectangle(*edges)
            # `Scan.bounds` keeps every anchor within a part's side of the allowed placements.
            possible = Rectangle(
                allowed.top // 2,
                (allowed.bottom + MAX_PART_SIDE) // 2 + 1,
                allowed.left // 2,
                (allowed.right + MAX_PART_SIDE) // 2 + 1,
            )
            for rows in _spans(min(tops), max(bottoms)):
                for columns in _spans(min(lefts), max(rights)):
                    roots = Rectangle(*rows, *columns)
                    anchors = overlap(
                        possible, *(a + b for a, b in zip(roots, self._shift_range, strict=True))
                    )
                    placements = overlap(
                        allowed,
                        *(2 * a + b for a, b in zip(anchors, (-limit, limit) * 2, strict=True)),
                    )
                    yield _Block(scale, step, root_level, part_level, roots, anchors, placements)
