"""A list of cascades to run on one pyramid. All threads enter one kernel and take jobs from it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm_numpy.cascade.component import (
    ENTERED,
    TERM_TABLES,
    Report,
    Scratch,
    StageFilters,
    run_stages,
)
from lowrank_dpm_numpy.cascade.full_stage import canvas_shape
from lowrank_dpm_numpy.cascade.projected_stage import Canvas, canvas_sizes
from lowrank_dpm_numpy.cascade.root_stage import root_scratch_size, score_roots
from lowrank_dpm_numpy.cascade.survivors import SURVIVOR, ScoreMap, SurvivorLists, placed
from lowrank_dpm_numpy.compiler.jit import kernel
from lowrank_dpm_numpy.compiler.simd import address, fetch_and_add
from lowrank_dpm_numpy.compiler.tables import Packed, rows_of
from lowrank_dpm_numpy.features.layout import Levels, StoredLevel, projected_grid
from lowrank_dpm_numpy.features.pyramid import PackedPyramid
from lowrank_dpm_numpy.memory import Lease, fill
from lowrank_dpm_numpy.search.records import record_width

EVERYWHERE = np.empty(0, np.int32)
"""In place of a list of hypotheses."""
_GATHERED = 1 << 16
"""The records have room for so many elements, and then for all that one more job could find."""


class Job(NamedTuple):
    """Consecutive rows of a table of `ScoreMap`, for a component.

    Attributes:
        components: 1; or 2 if the next component has the same bounds, and its root shares the
            vertical pass. Its maps then follow.
        first_listed: Where its hypotheses start in their list, if there is one.
        model: The row of the counts that its own are added to.
    """

    component: int
    components: int
    first_map: int
    scales: int
    first_listed: int
    model: int


class _Buffers(NamedTuple):
    starts: np.ndarray
    survivors: np.ndarray
    maps: np.ndarray
    places: np.ndarray
    violations: np.ndarray
    sums: np.ndarray
    responses: np.ndarray
    flags: np.ndarray
    terms: np.ndarray
    records: np.ndarray


_BUFFER_TYPES = (
    np.int64,
    np.int32,
    np.float32,
    np.int32,
    np.int32,
    np.int16,
    np.float32,
    np.int8,
    np.float32,
    np.int32,
)


@kernel
def _lay_out(
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    packed: np.ndarray,
    like: StageFilters,
    most_parts: int,
) -> tuple[int, ...]:
    """Place the score maps, and give the size of each of the `_Buffers`.

    They hold every hypothesis, but pages that no survivor gets to stay untouched.
    """
    layouts, levels = rows_of(tables[1], ScoreMap), rows_of(tables[2], StoredLevel)
    scales = hypotheses = records = maps = largest = sums = responses = flags = 0
    for number in range(len(tables[0])):
        job, used, own = rows_of(tables[0], Job)[number], 0, 0
        filters = rows_of(packed, like)[job.component]
        height, width = filters.geometry.window
        for index in range(job.first_map, job.first_map + job.components * job.scales):
            layout, used = placed(layouts[index], levels[layouts[index].root_level], width, used)
            layouts[index], level = layout, levels[layout.part_level]
            rows, columns = layout.bottom - layout.top, layout.right - layout.left
            projected = canvas_sizes(rows, columns)
            full = canvas_shape(level.rows, level.columns, filters.full.padding)
            responses = max(responses, projected[0], full[0] * full[1])
            flags = max(flags, projected[1], full[0] * full[1])
            sums = max(sums, root_scratch_size(rows + height, layout.stride))
            own, largest = own + rows * columns, max(largest, rows * columns)
        scales, maps, records = max(scales, job.scales), max(maps, used), max(records, own)
        hypotheses = max(hypotheses, own // job.components)
    terms = hypotheses * TERM_TABLES * (1 + most_parts)
    records = records * record_width(most_parts) + _GATHERED
    survivors = hypotheses * SURVIVOR
    return scales + 1, survivors, maps, hypotheses, largest, sums, responses, flags, terms, records


@kernel
def _run(
    pyramid: tuple[np.ndarray, ...],
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    packed: np.ndarray,
    like: StageFilters,
    thresholds: np.ndarray,
    tracing: bool,
    buffers: _Buffers,
    counts: np.ndarray,
    taken: np.ndarray,
) -> int:
    """Take jobs until many records have gathered, and return how many elements those fill.

    A component whose threshold is NaN is passed over.
    """
    features, planes, rounded, blocks, stored = pyramid
    levels = Levels(
        address(features),
        address(planes),
        address(rounded),
        address(blocks),
        rows_of(stored, StoredLevel),
    )
    canvas = Canvas(address(buffers.responses), address(buffers.flags))
    scratch = Scratch(
        canvas, address(buffers.places), address(buffers.violations), address(buffers.terms)
    )
    filters, maps, is_listed = rows_of(packed, like), address(buffers.maps), len(tables[2]) > 0
    most_parts, written = counts.shape[1] // 2 - 1, 0
    fill(canvas.flags, len(buffers.flags), 0)
    while written <= _GATHERED:
        number = fetch_and_add(address(taken), 1)
        if number >= len(tables[0]):
            break
        job = rows_of(tables[0], Job)[number]
        if np.isnan(address(thresholds)[job.component]):
            continue
        layouts, second = rows_of(tables[1], ScoreMap) + job.first_map, job.components - 1
        roots = filters[job.component].root, filters[job.component + second].root
        for scale in range(job.scales):
            both = layouts[scale], layouts[second * job.scales + scale]
            if both[0].top < both[0].bottom:
                level = projected_grid(levels.planes, levels.table[both[0].root_level])
                score_roots(level, both, roots, job.components, maps, address(buffers.sums))
        for index in range(job.components):
            component, records = job.component + index, address(buffers.records) + written
            starts, survivors = address(buffers.starts), address(buffers.survivors)
            written += record_width(most_parts) * run_stages(
                levels,
                SurvivorLists(layouts + index * job.scales, job.scales, starts, survivors, maps),
                (address(tables[2]) + 2 * job.first_listed, is_listed),
                filters[component],
                scratch,
                tracing,
                address(counts) + job.model * counts.shape[1] * counts.shape[2],
                Report(address(thresholds)[component], component, most_parts, records),
            )
    return written


class Jobs:
    """Tables of `Job` and of `ScoreMap`, laid out for some filters and a table of levels.

    Args:
        sizes: How many models there are, and the most parts of a component.
        listed: The rows and columns of the hypotheses to try, in order; or `EVERYWHERE`.
    """

    def __init__(
        self,
        filters: Packed,
        sizes: tuple[int, int],
        levels: np.ndarray,
        jobs: np.ndarray,
        maps: np.ndarray,
        listed: np.ndarray,
    ) -> None:
        self._filters, self._tables = (filters.rows, filters.items[0]), (jobs, maps, listed)
        self._sizes = _lay_out((jobs, maps, levels), *self._filters, sizes[1])
        self._counts = sizes[0], 2 * sizes[1] + 2, ENTERED + 1

    def run(
        self, pyramid: PackedPyramid, by_basis: list[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Arrays of records, and the counts (models, stages, rules + 1).

        Args:
            by_basis: Each basis, with the threshold of each component that has it, or else NaN.
        """
        counts, records = np.zeros(self._counts, np.int64), list[np.ndarray]()

        def work(arrays: tuple, thresholds: np.ndarray, taken: np.ndarray, _: int) -> None:
            own = Lease(pyramid.scratch)
            buffers = self._buffers(own)
            while taken[0] < len(self._tables[0]):
                arguments = self._tables, *self._filters, thresholds, False, buffers, counts, taken
                records.append(buffers.records[: _run(arrays, *arguments)].copy())

        for basis, thresholds in by_basis:
            share = partial(work, pyramid.projected(basis), thresholds, np.zeros(1, np.int64))
            map_all(share, range(min(pyramid.threads, len(self._tables[0]))), pyramid.threads)
        return records, counts

    def trace(self, pyramid: PackedPyramid, basis: np.ndarray, count: int) -> np.ndarray:
        """The first elements of the tables of terms, after the one job."""
        own, never = Lease(pyramid.scratch), np.full(1, np.inf, np.float32)
        arrays = pyramid.projected(basis)
        buffers, counts = self._buffers(own), np.zeros(self._counts, np.int64)
        taken = np.zeros(1, np.int64)
        _run(arrays, self._tables, *self._filters, never, True, buffers, counts, taken)
        return buffers.terms[:count].copy()

    def _buffers(self, lease: Lease) -> _Buffers:
        return _Buffers(*map(lease.get, _Buffers._fields, self._sizes, _BUFFER_TYPES))
