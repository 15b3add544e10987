"""Refinement tries few hypotheses, so their features are computed in patches around them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine.geometry import PyramidPlan, Scan
from lowrank_dpm_numpy.cascade.jobs import Job
from lowrank_dpm_numpy.cascade.search import score_maps
from lowrank_dpm_numpy.cascade.survivors import ScoreMap
from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.compiler.tables import rows_of, table
from lowrank_dpm_numpy.features.rectangles import Rectangle, area, merge, union, within
from lowrank_dpm_numpy.features.windows import Wanted, WholeLevel, WholePyramid
from lowrank_dpm_numpy.refinement.seeds import Hypothesis
from lowrank_dpm_numpy.search import tiles

_FARTHEST_OUTSIDE = 256
"""Cells. No root lies so far from its level."""


class Piece(NamedTuple):
    """Patches that are built together, and the arguments of the `Jobs` that search them."""

    wanted: np.ndarray
    jobs: np.ndarray
    maps: np.ndarray
    listed: np.ndarray


class _Extent(NamedTuple):
    root: Rectangle
    parts: Rectangle


@inline
def _moved(cells: Rectangle, rows: int, columns: int) -> Rectangle:
    return Rectangle(
        cells.top + rows, cells.bottom + rows, cells.left + columns, cells.right + columns
    )


@inline
def _levels(layout: ScoreMap) -> tuple[int, int]:
    return layout.root_level, layout.part_level


@kernel
def _number(listed: np.ndarray, maps: np.ndarray, sizes: tuple[int, ...], keys: np.ndarray) -> None:
    """Keys that sort by levels, row and column, and are equal only for repeats."""
    levels, rows, columns, components = sizes
    for index in range(len(listed)):
        at = rows_of(listed, Hypothesis)[index]
        layout = rows_of(maps, ScoreMap)[at.scale]
        key = (layout.root_level * levels + layout.part_level) * rows + at.row + _FARTHEST_OUTSIDE
        key = key * columns + at.column + _FARTHEST_OUTSIDE
        address(keys)[index] = key * components + at.component


@inline
def _footprint(at: Hypothesis, extents: Pointer) -> Rectangle:
    """Around all that a hypothesis reads, in the cells of its parts' level."""
    root, parts = extents[at.component]
    both = union(Rectangle(0, 2 * root.bottom, 0, 2 * root.right), parts)
    return _moved(both, 2 * at.row, 2 * at.column)


@inline
def _fill_patches(
    wanted: Pointer,
    hypotheses: Pointer,
    count: int,
    owners: Pointer,
    extents: Pointer,
    levels: Pointer,
    pair: tuple[int, int],
) -> None:
    """Write the cells that each patch needs of the root's level, and then of the parts'."""
    seen = 0
    for index in range(count):
        at, owner = hypotheses[index], owners[index]
        for kind in range(2):
            level, row = levels[pair[kind]], 2 * owner + kind
            own = _moved(extents[at.component][kind], at.row << kind, at.column << kind)
            own = within(own, level.rows, level.columns)
            wanted[row] = Wanted(pair[kind], union(wanted[row].cells, own) if owner < seen else own)
        seen = max(seen, owner + 1)


@inline
def _cost(patch: Pointer, levels: Pointer, counts_pixels: bool) -> int:
    """A small patch of a coarse level is resized from a large window of the image."""
    depth = levels[patch[1].level].depth * counts_pixels
    return (area(patch[0].cells) + area(patch[1].cells)) << 2 * depth


@kernel
def _find_patches(
    listed: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    limits: tuple[int, bool],
    scratch: tuple[np.ndarray, np.ndarray],
    results: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Cover sorted hypotheses with patches, and count the pieces that those are divided into.

    The results are two rows of `Wanted` for each patch, the first patch of each piece, the patch of
    each hypothesis, and keys that sort those into jobs.
    """
    hypotheses, maps = rows_of(listed, Hypothesis), rows_of(tables[0], ScoreMap)
    extents, levels = rows_of(tables[1], _Extent), rows_of(tables[2], WholeLevel)
    covered, owners = rows_of(scratch[0], Rectangle), address(scratch[1])
    wanted, firsts = rows_of(results[0], Wanted), address(results[1])
    patch_of, keys = address(results[2]), address(results[3])
    (largest, counts_pixels), count = limits, len(listed)
    start = patches = pieces = cells = 0
    while start < count:
        pair, end = _levels(maps[hypotheses[start].scale]), start
        while end < count and _levels(maps[hypotheses[end].scale]) == pair:
            covered[end - start], end = _footprint(hypotheses[end], extents), end + 1
        merged, piece_of = merge(covered, end - start, largest, owners), owners + (end - start)
        own = wanted + 2 * patches
        _fill_patches(own, hypotheses + start, end - start, owners, extents, levels, pair)
        for owner in range(merged):
            cost = _cost(own + 2 * owner, levels, counts_pixels)
            if not pieces or cells + cost > largest:
                firsts[pieces], pieces, cells = patches + owner, pieces + 1, 0
            cells, piece_of[owner] = cells + cost, pieces
        for index in range(start, end):
            owner = owners[index - start]
            job = piece_of[owner] * len(tables[1]) + hypotheses[index].component
            patch_of[index], keys[index] = patches + owner, job * count + patches + owner
        start, patches = end, patches + merged
    firsts[pieces] = patches
    return pieces


@kernel
def _list_jobs(
    hypotheses: np.ndarray,
    patches: np.ndarray,
    order: np.ndarray,
    scales: np.ndarray,
    piece: tuple[int, int],
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[int, int, int]:
    """Fill the tables of a `Piece` from the leading hypotheses, and count the rows of each."""
    jobs, maps, listed = (
        rows_of(results[0], Job),
        rows_of(results[1], ScoreMap),
        address(results[2]),
    )
    job_count = map_count = count = 0
    for index in order:
        if address(patches)[index] >= piece[1]:
            break
        at, level = rows_of(hypotheses, Hypothesis)[index], 2 * (address(patches)[index] - piece[0])
        is_new_job = not job_count or jobs[job_count - 1].component != at.component
        bounds, held = Rectangle(at.row, at.row + 1, at.column, at.column + 1), 0
        if is_new_job or maps[map_count - 1].root_level != level:
            job_count, map_count = job_count + is_new_job, map_count + 1
            job = (
                Job(at.component, 1, map_count - 1, 0, count, 0)
                if is_new_job
                else jobs[job_count - 1]
            )
            jobs[job_count - 1] = Job(
                at.component, 1, job.first_map, job.scales + 1, job.first_listed, 0
            )
        else:
            last = maps[map_count - 1]
            bounds, held = union(bounds, Rectangle(*last[:4])), last.listed
        scale = rows_of(scales, ScoreMap)[at.scale]
        maps[map_count - 1] = ScoreMap(
            *bounds[:], scale.step, level, level + 1, scale.offset, held + 1, 0, 0
        )
        listed[2 * count], listed[2 * count + 1] = at.row, at.column
        count += 1
    return job_count, map_count, count


class Patching:
    """A pass over the scales that some models leave to refinement.

    Args:
        extents: Those of all their components.

    Attributes:
        maps: A table of `ScoreMap`, by component and then by scale.
        starts: Where each component's rows start, and then the end.
    """

    def __init__(self, extents: np.ndarray, plan: PyramidPlan, scans: Sequence[Scan]) -> None:
        self.pyramid, self._extents = WholePyramid.of(plan), extents
        by_model = list(map(score_maps, scans))
        self.maps = np.concatenate([own.reshape(-1, own.shape[2]) for own in by_model])
        self.starts = np.cumsum([0, *(own.shape[1] for own in by_model for _ in own)])
        sides = plan.shapes.max(axis=0, initial=0) + 2 * _FARTHEST_OUTSIDE
        self._sizes = len(plan.levels), *sides.tolist(), len(extents)
        self._limits = tiles.CELLS_PER_PIECE, plan.cells > tiles.CELLS_PER_PIECE

    def pieces(self, listed: np.ndarray) -> Iterator[Piece]:
        """Those that try each of a table of `Hypothesis` once."""
        keys = np.empty(len(listed), np.int64)
        _number(listed, self.maps, self._sizes, keys)
        order = keys.argsort()
        keys, is_first = keys[order], np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        listed = listed.take(order[is_first], axis=0)

        count = len(listed)
        wanted, (patches, keys) = table(2 * count, Wanted), np.empty((2, count), np.int64)
        firsts = np.empty(count + 1, np.int64)
        tables = self.maps, self._extents, self.pyramid.levels
        scratch = table(count, Rectangle), np.empty(2 * count, np.int64)
        pieces = _find_patches(
            listed, tables, self._limits, scratch, (wanted, firsts, patches, keys)
        )
        order = keys.argsort(kind="stable")
        results = (
            table(len(self._extents), Job),
            table(count, ScoreMap),
            np.empty(2 * count, np.int32),
        )
        for first, end in pairwise(firsts[: pieces + 1].tolist()):
            jobs, maps, used = _list_jobs(listed, patches, order, self.maps, (first, end), results)
            yield Piece(
                wanted[2 * first : 2 * end], results[0][:jobs], results[1][:maps], results[2]
            )
            order = order[used:]
