"""A very large image is searched tile by tile, so that its features never exist all at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Candidates
from lowrank_dpm.engine.cascade import cascade_displacement
from lowrank_dpm.engine.geometry import Pass, PyramidPlan, Scan, largest_displacement, overlap
from lowrank_dpm.model import Model
from lowrank_dpm_numpy.features.rectangles import Rectangle, union, within

CELLS_PER_PIECE = 450_000
"""The most that a tile has, or the patches that are refined together."""
_EVERYWHERE = 2**30


class Tile(NamedTuple):
    """What to build, and how each model scans that.

    Attributes:
        wanted: A table of `Wanted`.
        scans: Their levels are its rows.
        without_halo: Takes the index of a model and its candidates, and gives the tile's own.
    """

    wanted: np.ndarray
    scans: list[Scan]
    without_halo: Callable[[int, Candidates], Candidates]


def extents(model: Model, is_exact: bool) -> np.ndarray:
    """(components, 2, 4) the cells that the root and the parts can cover, for a root at 0, 0."""
    limit = largest_displacement(model)
    if model.cascade is not None and not is_exact:
        limit = cascade_displacement(model.cascade)
    covered = np.tile([0, 1], (len(model.components), 2, 2))
    for (root, parts), component in zip(covered, model.components, strict=True):
        root[1::2] = component.window
        if len(component.anchors):
            parts[0::2] = component.anchors.min(axis=0) + 1 - limit
            parts[1::2] = component.anchors.max(axis=0) + 1 + limit + model.part_shape
    return covered


def _cut(
    plan: PyramidPlan, scans: Sequence[Scan], covered: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[Scan]]:
    scans = [scan.select(np.flatnonzero(scan.bounds.any(axis=(0, 2)))) for scan in scans]
    needs: dict[int, Rectangle] = {}
    for scan, own in zip(scans, covered, strict=True):
        for component, scale in np.argwhere(scan.bounds.any(axis=2)).tolist():
            # A part's cells are half the size, and lie around the last root too.
            corners = (scan.bounds[component, scale] - (0, 1, 0, 1)) * [[1], [2]]
            levels = int(scan.root_levels[scale]), int(scan.part_levels[scale])
            for level, cells in zip(levels, (corners + own[component]).tolist(), strict=True):
                inside = within(Rectangle(*cells), *plan.shapes[level].tolist())
                needs[level] = union(needs.get(level, inside), inside)
    used = sorted(needs)
    narrowed = [
        replace(
            scan,
            root_levels=np.searchsorted(used, scan.root_levels),
            part_levels=np.searchsorted(used, scan.part_levels),
        )
        for scan in scans
    ]
    return np.array([(level, *needs[level]) for level in used], np.int64).reshape(-1, 5), narrowed


def tiles(whole: Pass, covered: Sequence[np.ndarray], halos: Sequence[int]) -> Iterator[Tile]:
    """The scales with large levels in tiles, and then the others whole.

    Args:
        covered: The `extents` of each model.
        halos: For each model, how many cells away a neighbour can decide whether one is pruned.
    """
    plan, cells = whole.plan, whole.plan.shapes.prod(axis=1)
    large = [cells[scan.part_levels] > CELLS_PER_PIECE // 4 for scan in whole.scans]
    count, (rows, columns) = math.ceil(cells.sum() / CELLS_PER_PIECE), plan.image_shape
    down = min(max(round(math.sqrt(count * rows / columns)), 1), count)
    across = math.ceil(count / down)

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
        yield Tile(*_cut(plan, scans, covered), partial(_inside, whole.scans, own))
    rest = [
        replace(s, bounds=s.bounds * ~big[:, None])
        for s, big in zip(whole.scans, large, strict=True)
    ]
    yield Tile(*_cut(plan, rest, covered), lambda _, found: found)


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
