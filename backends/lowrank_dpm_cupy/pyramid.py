"""Laying out and launching the pyramids of several images at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine.features import ORIENTATIONS
from lowrank_dpm.engine.geometry import Grids, Maps, PyramidPlan
from lowrank_dpm.model import CHANNELS, PADDING_CELL
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_cupy.constants import QUADS, THREADS, TILE
from lowrank_dpm_cupy.device import Buffer, Device, Queue
from lowrank_dpm_cupy.sources import ceil_divide, records, starts


class PyramidTables(NamedTuple):
    """A plan as the tables of tables.cuh, and the amounts of work in them."""

    images: np.ndarray
    levels: np.ndarray
    tiles_by_depth: list[int]
    pixels: int
    votes: int
    histograms: int
    cells: int


_layouts: WeakKeyDictionary[PyramidPlan, PyramidTables] = WeakKeyDictionary()


def layout_of(plan: PyramidPlan) -> PyramidTables:
    if (layout := _layouts.get(plan)) is None:
        layout = _layouts[plan] = _lay_out(plan)
    return layout


def _lay_out(plan: PyramidPlan) -> PyramidTables:
    grid = max(map(len, plan.chains), default=0), len(plan.chains)
    sides, homes = np.zeros((2, *grid), np.int64), np.zeros((2, len(plan.levels)), np.int64)
    for index, chain in enumerate(plan.chains):
        for depth, image in enumerate(chain):
            sides[:, depth, index] = image.rows, image.columns
            for level in image.levels:
                homes[:, level] = depth, index
    home = tuple(homes)
    pixels, tiles = sides.prod(axis=0), ceil_divide(sides, TILE).prod(axis=0)
    votes = np.zeros_like(pixels)
    votes[home] = pixels[home]
    images = records(
        "ResizedImage",
        grid,
        first_tile=np.cumsum(tiles, axis=1) - tiles,
        first_pixel=starts(pixels),
        first_vote=starts(votes),
        vote_count=votes,
        rows=sides[0],
        columns=sides[1],
    )
    originals = -1, *plan.image_shape
    for field, original in zip(("first_pixel", "rows", "columns"), originals, strict=True):
        source = images["source_" + field.removeprefix("first_")]
        source[:1], source[1:] = original, images[field][:-1]

    cells = plan.shapes.prod(axis=1)
    histograms = (plan.shapes + 2).prod(axis=1) * (cells > 0)
    levels = records(
        "Level",
        len(cells),
        first_pixel=images["first_pixel"][home],
        first_vote=images["first_vote"][home],
        first_histogram=starts(histograms),
        first_cell=starts(cells),
        image_rows=sides[0][home],
        image_columns=sides[1][home],
        cell_size=[level.cell_size for level in plan.levels],
        has_colour=[level.features for level in plan.levels],
        rows=plan.shapes[:, 0],
        columns=plan.shapes[:, 1],
    )
    totals = (int(counts.sum()) for counts in (pixels, votes, histograms, cells))
    return PyramidTables(images, levels, tiles.sum(axis=1).tolist(), *totals)


class DevicePyramid:
    """Features in the kernels' layout."""

    def __init__(self, device: Device, layout: PyramidTables, features: Buffer) -> None:
        self._device, self.layout, self.features = device, layout, features

    def levels(self) -> list[Array]:
        with self._device.now() as queue:
            return [self._level(queue, index) for index in range(len(self.layout.levels))]

    def on_host(self) -> Maps:
        levels, cells = self.layout.levels, self.layout.cells
        with self._device.now() as queue:
            quads = queue.download(self.features, (QUADS, cells, 4), np.float32)
        values = np.vstack([quads.swapaxes(0, 1).reshape(-1, CHANNELS), PADDING_CELL])
        bounds = np.insert(np.c_[levels["rows"], levels["columns"]], [0, 1], 0, axis=1)
        return Maps(values - PADDING_CELL, Grids.at(levels["first_cell"], bounds))

    def _level(self, queue: Queue, index: int) -> Array:
        level = self.layout.levels[index : index + 1]
        rows, columns = level[["rows", "columns"]].item()
        array, memory = queue.array((rows, columns, CHANNELS))
        fields = {"features": self.features, "cell_count": self.layout.cells}
        table = queue.table("Pyramid", [fields | {"levels": queue.upload(level)}])
        queue.launch("pyramid.interleave", rows * columns * QUADS, 1, table, memory)
        return array


def build_pyramids(
    queue: Queue, orientations: Buffer, images: Sequence[tuple[Buffer, PyramidPlan]]
) -> list[DevicePyramid]:
    """One launch for each octave, and three more. The features lie one after another."""
    layouts = [layout_of(plan) for _, plan in images]
    cells = np.array([layout.cells for layout in layouts])
    features = queue.empty(cells.sum() * CHANNELS, 4)
    pyramids = [
        DevicePyramid(queue.device, layout, features.at(first * CHANNELS * 4))
        for layout, first in zip(layouts, starts(cells).tolist(), strict=True)
    ]
    tables = {
        plan: {name: queue.upload(getattr(layout_of(plan), name)) for name in ("images", "levels")}
        for plan in {plan for _, plan in images}
    }
    rows = [
        _record(queue, orientations, original, pyramid) | tables[plan]
        for (original, plan), pyramid in zip(images, pyramids, strict=True)
        if pyramid.layout.cells
    ]
    table = queue.table("Pyramid", rows)
    for depth in range(max(len(layout.tiles_by_depth) for layout in layouts)):
        tiles = max(sum(layout.tiles_by_depth[depth : depth + 1]) for layout in layouts)
        queue.launch("pyramid.resize", tiles * THREADS, len(rows), table, depth)
    for kernel, threads in (
        ("pyramid.vote", max(layout.votes for layout in layouts)),
        ("pyramid.gather_votes", max(layout.histograms for layout in layouts)),
        ("pyramid.normalize_cells", max(layout.cells for layout in layouts)),
    ):
        queue.launch(kernel, threads, len(rows), table)
    return pyramids


def _record(
    queue: Queue, orientations: Buffer, original: Buffer, pyramid: DevicePyramid
) -> dict[str, Any]:
    layout = pyramid.layout
    return {
        "original": original,
        "orientations": orientations,
        "pixels": queue.empty(layout.pixels, 3),
        "votes": queue.empty(layout.votes, 4),
        "histograms": queue.empty(layout.histograms * (ORIENTATIONS + 1), 4),
        "features": pyramid.features,
        "histogram_count": layout.histograms,
        "cell_count": layout.cells,
        "depths": layout.images.shape[0],
        "chains": layout.images.shape[1],
        "level_count": len(layout.levels),
    }
