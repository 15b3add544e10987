"""Dividing a pass into pieces that each need only some rectangles of its levels.

Refinement tries few hypotheses, so its features are computed in patches around them. A very large
image is searched tile by tile, so that its features never exist all at once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.engine.cascade import PROJECTED_DISPLACEMENT
from lowrank_dpm.engine.geometry import Pass, PyramidPlan, Scan, largest_displacement, overlap
from lowrank_dpm.model import Model
from lowrank_dpm_numpy.features.windows import Rectangle

CELLS_PER_PIECE = 450_000
_EVERYWHERE = 2**30
_CLUSTER_CELLS, _LARGEST_CLUSTER = 4, 64
"""Regions in touching squares of so many cells are one cluster, of up to so many squares a side."""

Entry = tuple[int, int]
"""A model's index, and that of a scale in its scan."""
Wanted = dict[int, Rectangle]
"""By the index of a level, its cells that are needed."""


class Piece(NamedTuple):
    """What to build, and how each model scans that.

    Attributes:
        groups: As `plan_windows` takes them.
        scans: Their levels are rows of the table that it makes.
    """

    groups: list[Wanted]
    scans: list[Scan]


class Extents:
    """Which cells the filters of each of a model's components can cover, around their root."""

    def __init__(self, model: Model, is_exact: bool) -> None:
        limit = largest_displacement(model)
        if model.cascade is not None and not is_exact:
            limit = max(model.cascade.max_displacement, PROJECTED_DISPLACEMENT)
        self._windows = [component.window for component in model.components]
        self._parts: list[list[int] | None] = []
        for anchors in (component.anchors for component in model.components):
            first = anchors.min(axis=0, initial=_EVERYWHERE) + 1 - limit
            end = anchors.max(axis=0, initial=-_EVERYWHERE) - 1 + limit + model.part_shape
            self._parts.append([*first.tolist(), *end.tolist()] if len(anchors) else None)

    def wanted(self, scan: Scan, plan: PyramidPlan, scale: int) -> Wanted:
        root, part = int(scan.root_levels[scale]), int(scan.part_levels[scale])
        wanted: Wanted = {}
        for (top, bottom, left, right), (rows, columns), parts in zip(
            scan.bounds[:, scale].tolist(), self._windows, self._parts, strict=True
        ):
            if top < bottom:
                _include(wanted, root, (top, bottom + rows - 1, left, right + columns - 1))
                if parts:
                    around = 2 * top + parts[0], 2 * bottom + parts[2]
                    _include(wanted, part, (*around, 2 * left + parts[1], 2 * right + parts[3]))
        if wanted:
            wanted.setdefault(part, (0, 1, 0, 1))
        return {
            index: _within(each, *plan.shapes[index].tolist()) for index, each in wanted.items()
        }


def _include(wanted: Wanted, level: int, new: Rectangle) -> None:
    old = wanted.get(level, new)
    wanted[level] = (
        min(old[0], new[0]),
        max(old[1], new[1]),
        min(old[2], new[2]),
        max(old[3], new[3]),
    )


def _within(cells: Rectangle, rows: int, columns: int) -> Rectangle:
    """Cut to the level, keeping a cell of it, so that its edge is where it was."""
    top, left = min(max(cells[0], 0), rows - 1), min(max(cells[2], 0), columns - 1)
    return top, min(max(cells[1], top + 1), rows), left, min(max(cells[3], left + 1), columns)


def _area(wanted: Wanted) -> int:
    return sum((bottom - top) * (right - left) for top, bottom, left, right in wanted.values())


def _united(needs: Sequence[Wanted]) -> Wanted:
    united: Wanted = {}
    for wanted in needs:
        for level, cells in wanted.items():
            _include(united, level, cells)
    return united


def _needs(whole: Pass, extents: Sequence[Extents]) -> dict[Entry, Wanted]:
    return {
        (model, scale): wanted
        for model, (scan, own) in enumerate(zip(whole.scans, extents, strict=True))
        for scale in range(len(scan.steps))
        if (wanted := own.wanted(scan, whole.plan, scale))
    }


def _piece(scans: Sequence[Scan], groups: Sequence[tuple[Wanted, list[Entry]]]) -> Piece:
    by_model: list[list[tuple[int, ...]]] = [[] for _ in scans]
    first = 0
    for wanted, entries in groups:
        rows = {level: first + offset for offset, level in enumerate(sorted(wanted))}
        first += len(rows)
        for model, scale in entries:
            levels = scans[model].root_levels[scale], scans[model].part_levels[scale]
            by_model[model].append((scale, rows[levels[0]], rows[levels[1]]))
    narrowed = []
    for scan, entries_of_model in zip(scans, by_model, strict=True):
        scales, roots, parts = np.array(sorted(entries_of_model), np.int64).reshape(-1, 3).T
        narrowed.append(replace(scan.select(scales), root_levels=roots, part_levels=parts))
    return Piece([wanted for wanted, _ in groups], narrowed)


def clustered(regions: Scan) -> Scan:
    """One scale for each cluster of regions, with each component's bounds around its own."""
    components, scales = np.nonzero(regions.bounds[..., 0] < regions.bounds[..., 1])
    columns = components, scales, regions.steps[scales], regions.bounds[components, scales]
    squares = defaultdict(list)
    for component, scale, step, bounds in zip(*(each.tolist() for each in columns), strict=True):
        squares[step, bounds[0] // _CLUSTER_CELLS, bounds[2] // _CLUSTER_CELLS].append(
            (component, scale, bounds)
        )
    firsts, merged = list[int](), list[Wanted]()
    while squares:
        (step, *corner), members = squares.popitem()
        waiting, block = [tuple(corner)], [side // _LARGEST_CLUSTER for side in corner]
        for row, column in waiting:
            for y, x in product((row - 1, row, row + 1), (column - 1, column, column + 1)):
                if (step, y, x) in squares and [
                    y // _LARGEST_CLUSTER,
                    x // _LARGEST_CLUSTER,
                ] == block:
                    members += squares.pop((step, y, x))
                    waiting.append((y, x))
        firsts.append(members[0][1])
        merged.append(_united([{component: bounds} for component, _, bounds in members]))
    table = [
        [each.get(index, (0, 0, 0, 0)) for each in merged] for index in range(len(regions.bounds))
    ]
    bounds = np.array(table, np.int64).reshape(len(table), len(merged), 4)
    return replace(regions.select(np.array(firsts, np.int64)), bounds=bounds)


def patches(whole: Pass, extents: Sequence[Extents]) -> Iterator[Piece]:
    """A patch for each scale of each scan; or one for all on the same levels, if that is less."""
    needs, alike = _needs(whole, extents), defaultdict(list)
    for entry, wanted in needs.items():
        alike[tuple(wanted)].append(entry)
    groups, cells = list[tuple[Wanted, list[Entry]]](), 0
    for entries in alike.values():
        united = _united([needs[entry] for entry in entries])
        is_less = _area(united) <= min(sum(_area(needs[e]) for e in entries), CELLS_PER_PIECE)
        for group in [(united, entries)] if is_less else [(needs[e], [e]) for e in entries]:
            # A small patch of a coarse level is resized from a large window of the image.
            depth = min(whole.plan.homes[level][1] for level in group[0])
            if groups and cells + _area(group[0]) * 4**depth > CELLS_PER_PIECE:
                yield _piece(whole.scans, groups)
                groups, cells = [], 0
            groups.append(group)
            cells += _area(group[0]) * 4**depth
    if groups:
        yield _piece(whole.scans, groups)


def tiles(
    whole: Pass, extents: Sequence[Extents], halos: Sequence[int]
) -> Iterator[tuple[Piece, Callable[[int, Candidates], Candidates]]]:
    """The scales with large levels in tiles, and then the others whole.

    With each comes a function that takes a model's candidates in the halo away.

    Args:
        halos: For each model, how many cells away a neighbour can decide whether one is pruned.
    """
    plan, cells = whole.plan, whole.plan.shapes.prod(axis=1)
    large = [cells[scan.part_levels] > CELLS_PER_PIECE // 4 for scan in whole.scans]
    count, (rows, columns) = math.ceil(cells.sum() / CELLS_PER_PIECE), plan.image_shape
    down = min(max(round(math.sqrt(count * rows / columns)), 1), count)
    across = math.ceil(count / down)

    def cut(scans: list[Scan]) -> Piece:
        needs = _needs(Pass(plan, scans), extents)
        return _piece(scans, [(_united(list(needs.values())), list(needs))])

    for y, x in np.ndindex(down, across):
        edges = np.array(
            [
                y / down * rows,
                (y + 1) / down * rows,
                x / across * columns,
                (x + 1) / across * columns,
            ]
        )
        # Windows that leave the image belong to the outermost tiles.
        edges += _EVERYWHERE * np.array([-(y == 0), y == down - 1, -(x == 0), x == across - 1])
        own, scans = [], []
        for scan, is_large, halo in zip(whole.scans, large, halos, strict=True):
            inner = (edges // scan.cell_pixels[:, None]).astype(np.int64)
            bounds = (
                overlap(scan.bounds, inner + halo * np.array([-1, 1, -1, 1])) * is_large[:, None]
            )
            scans.append(replace(scan, bounds=bounds))
            own.append(inner)
        yield cut(scans), partial(_inside, whole.scans, own)
    rest = [
        replace(s, bounds=s.bounds * ~big[:, None])
        for s, big in zip(whole.scans, large, strict=True)
    ]
    yield cut(rest), lambda _, found: found


def _inside(
    scans: Sequence[Scan], own: Sequence[np.ndarray], model: int, found: Candidates
) -> Candidates:
    top, bottom, left, right = own[model][found.hypotheses(scans[model]).scales].T
    return found.where(
        (found.rows >= top)
        & (found.rows < bottom)
        & (found.columns >= left)
        & (found.columns < right)
    )
