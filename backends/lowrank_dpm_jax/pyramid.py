"""The feature pyramid as one list of cells on the device."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from lowrank_dpm.backend import one_level
from lowrank_dpm.engine import FlatPyramid
from lowrank_dpm.engine.geometry import (
    Cells,
    Grids,
    Level,
    Maps,
    PyramidPlan,
    overlap,
    padded,
    table_length,
)
from lowrank_dpm.model import CHANNELS, PADDING_CELL
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm_jax.hog import (
    CELL_PAGE,
    RUN,
    SPARE_CELLS,
    HogLayout,
    Lists,
    with_features,
    with_votes,
)
from lowrank_dpm_jax.lists import capacity_for
from lowrank_dpm_jax.resize import PAGE, ResizeLayout, lay_out_images, resize_all, with_original
from lowrank_dpm_jax.runner import CALLS_AT_ONCE, JitRunner

USUAL_CELLS = 160 * 1024
"""The pyramid of the default search has fewer, on an image of up to about 800x600 pixels.
Four times as many hold that of a 1080p frame."""
_MOST_IDLE_CELLS = 4 * USUAL_CELLS
_PIXELS_PER_CELL = 16
_USUAL_CELL_SIZES = {4, 8}
_MARGIN = 2 * CELL_PAGE
"""Free cells at each end of the list. No patch that a search reads is wider."""
_CROPS_AT_ONCE = table_length(0) - 1
_IDLE = deque[Lists](maxlen=CALLS_AT_ONCE)
"""Lists to use again. On a CPU, the system takes longer to map new ones than they take to fill."""
free_idle_lists = _IDLE.clear


class DeviceImage(NamedTuple):
    """An image's shape, and its bytes, which may be flat and padded."""

    shape: tuple[int, ...]
    values: Array


class Tables(NamedTuple):
    """What the program of a pyramid reads. Levels are made from the pages from `first_voting`."""

    resize: ResizeLayout
    first_voting: Array
    hog: HogLayout


class PyramidLayout(NamedTuple):
    """Everything about a pyramid that does not depend on the image's content.

    Attributes:
        levels: On the host, the grid of each level.
        pixels: The least length of the list of pixels.
        cells: That of the list of cells.
        follows: Whether it follows an image's whole pyramid, whose lists and programs it takes.
    """

    tables: Tables
    levels: Grids
    cell_sizes: tuple[int, ...]
    pixels: int
    cells: int
    follows: bool = False


def lay_out(plan: PyramidPlan, wanted: np.ndarray | None = None) -> PyramidLayout:
    """For the cells within each level's bounds; by default, for all."""
    whole = np.insert(plan.shapes, [0, 1], 0, axis=1)
    cells = overlap(whole, whole if wanted is None else wanted)
    sizes = np.array([level.cell_size for level in plan.levels], np.int64)[:, None]
    pixels = (cells + (-1, SPARE_CELLS - 1) * 2) * sizes + sizes // 2 + (-1, 1) * 2
    resize, homes = lay_out_images(plan, pixels * cells.any(axis=1, keepdims=True))
    return _with_levels(resize, homes, resize.images[homes], plan.levels, plan.shapes, cells)


def _lay_out_crops(count: int, shape: tuple[int, int], level: Level) -> PyramidLayout:
    """The crops are one tall image, and each is a level of its own."""
    resize, _ = lay_out_images(
        PyramidPlan((count * shape[0], shape[1]), [], 1), np.empty((0, 4), int)
    )
    images = np.tile([resize.images[0, 0], shape[1], *shape], (count, 1))
    images[:, 0] += np.arange(count) * shape[0] * shape[1]
    shapes = one_level(shape, level).shapes.repeat(count, axis=0)
    cells = np.insert(shapes, [0, 1], 0, axis=1)
    return _with_levels(resize, np.zeros(count), images, [level] * count, shapes, cells)


def _with_levels(
    resize: ResizeLayout,
    homes: np.ndarray,
    images: np.ndarray,
    levels: Sequence[Level],
    shapes: np.ndarray,
    cells: np.ndarray,
) -> PyramidLayout:
    _, sizes, colour = np.array(levels, np.int64).reshape(-1, 3).T
    blocks = cells + np.outer(cells.any(axis=1), (0, SPARE_CELLS) * 2)
    blocks[:, 3] += (blocks[:, 2] - blocks[:, 3]) % RUN
    order, used_sizes = np.argsort(sizes, kind="stable"), set(sizes.tolist())
    cell_sizes = sorted(_USUAL_CELL_SIZES if used_sizes < _USUAL_CELL_SIZES else used_sizes)
    grids = Grids.pack(blocks[order], CELL_PAGE, _MARGIN)
    starts = np.maximum(grids.table[:, 0], _MARGIN)
    groups = -(-starts[np.searchsorted(sizes[order], [*cell_sizes, np.inf])] // CELL_PAGE)
    table = padded(np.column_stack([images, shapes, colour])[order], len(starts))
    hog = HogLayout(grids, table, groups, colour.max(initial=0))
    return PyramidLayout(
        Tables(resize, resize.tiles.table[int(homes.all()), 0], hog),
        Grids.at(starts[np.argsort(order)], blocks),
        tuple(cell_sizes),
        (resize.tiles.end + 2) * PAGE,
        int(groups[-1]) * CELL_PAGE + _MARGIN,
    )


def _with_hog(runner: JitRunner, sizes: tuple[int, ...], lists: Lists, tables: Tables) -> Lists:
    pages = tables.first_voting, tables.resize.tiles.table[-1, 0]
    votes = with_votes(
        lists.votes, lists.pixels, tables.resize, pages, runner.chunk_length(16 * PAGE)
    )
    return with_features(runner, lists._replace(votes=votes), tables.hog, sizes)


@jax.jit(static_argnums=(0, 1), donate_argnums=2)
def _with_pyramid(runner: JitRunner, sizes: tuple[int, ...], lists: Lists, tables: Tables) -> Lists:
    at_once = min(runner.chunk_length(16 * PAGE), len(lists.pixels) // PAGE)
    pixels = resize_all(lists.pixels, tables.resize, at_once)
    return _with_hog(runner, sizes, lists._replace(pixels=pixels), tables)


_blank = jax.jit(Lists.blank, static_argnums=(0, 1))
_with_original = jax.jit(with_original, donate_argnums=0)
"""An image's own shape enters only this small program."""


@jax.jit(static_argnums=(1, 2))
def _first_levels(cells: Maps, count: int, shape: tuple[int, int]) -> Array:
    corners = jnp.zeros(count, jnp.int32)
    return cells.patches(Cells(jnp.arange(count), corners, corners), shape) + PADDING_CELL


@jax.jit(static_argnums=1)
def _first_level(cells: Maps, shape: tuple[int, int]) -> Array:
    return _first_levels(cells, 1, shape)[0]


@jax.jit(static_argnums=(0, 1))
def _traced_hog(runner: JitRunner, level: Level, image: Array) -> Array:
    """The caller's program is for one shape anyway, so these lists have no spare room."""
    layout = lay_out(plan := one_level(image.shape[:2], level))
    tables, levels = jax.tree.map(jnp.asarray, (layout.tables, layout.levels))
    hog = tables.hog._replace(groups=tables.hog.groups[np.array([0, -1])])
    lists = Lists.blank(layout.pixels, layout.cells)
    lists = lists._replace(pixels=with_original(lists.pixels, image))
    lists = _with_hog(runner, (level.cell_size,), lists, tables._replace(hog=hog))
    return _first_level(Maps(lists.features, levels), tuple(plan.shapes[0].tolist()))


class PyramidBuilder:
    """Its methods start the work on a host or JAX image. Only `of_crops` waits for it."""

    def __init__(self, runner: JitRunner) -> None:
        self._runner = runner
        self._layouts: WeakKeyDictionary[PyramidPlan, PyramidLayout] = WeakKeyDictionary()

    def upload(self, image: Array) -> DeviceImage:
        """Host images get one of four lengths an octave, since each length is a small program."""
        if isinstance(image, DeviceImage):
            return image
        if not isinstance(values := image, jax.Array):
            count = image.shape[0] * image.shape[1]
            step = 1 << max(count.bit_length() - 3, 8)
            values = padded(to_host(image).ravel(), 3 * step * -(-count // step))
        return DeviceImage(tuple(image.shape), self._runner.place(values))

    def __call__(self, image: Array, plan: PyramidPlan) -> FlatPyramid:
        layout = self._layout(plan)
        return FlatPyramid(Maps(self._built(image, layout).features, layout.levels), plan.shapes)

    @contextmanager
    def lent(
        self, image: Array, plan: PyramidPlan, wanted: np.ndarray | None = None
    ) -> Iterator[FlatPyramid]:
        """The same within some bounds of each level, in lists that the next pyramid takes over."""
        layout = self._layout(plan) if wanted is None else self._following(lay_out(plan, wanted))
        with self._lent_cells(image, layout) as cells:
            yield FlatPyramid(cells, plan.shapes)

    def of_image(self, image: Array, level: Level) -> Array:
        plan = one_level(tuple(image.shape[:2]), level)
        with self._runner.running():
            if not plan.cells:
                return jnp.zeros((*plan.shapes[0], CHANNELS), jnp.float32)
            # Under `jax.jit` even what is made from a constant image is traced.
            if any(isinstance(each, jax.core.Tracer) for each in (image, self._runner.place(0))):
                return _traced_hog(self._runner, level, image)
            with self.lent(image, plan) as pyramid:
                return _first_level(pyramid.cells, tuple(plan.shapes[0].tolist()))

    def of_crops(self, crops: np.ndarray, level: Level) -> np.ndarray:
        shape, started = tuple(one_level(crops.shape[1:3], level).shapes[0].tolist()), []
        for some in np.split(crops, range(_CROPS_AT_ONCE, len(crops), _CROPS_AT_ONCE)):
            layout = self._following(_lay_out_crops(len(some), crops.shape[1:3], level))
            with self._lent_cells(np.concat(some), layout) as cells, self._runner.running():
                started.append(_first_levels(self._runner.place(cells), _CROPS_AT_ONCE, shape))
        return np.concat(self._runner.fetch(started))[: len(crops)]

    def _layout(self, plan: PyramidPlan) -> PyramidLayout:
        if (layout := self._layouts.get(plan)) is None:
            layout = lay_out(plan)
            layout = self._layouts[plan] = layout._replace(tables=self._runner.place(layout.tables))
        return layout

    def _following(self, layout: PyramidLayout) -> PyramidLayout:
        return layout._replace(tables=self._runner.place(layout.tables), follows=True)

    @contextmanager
    def _lent_cells(self, image: Array, layout: PyramidLayout) -> Iterator[Maps]:
        lists = self._built(image, layout)
        yield Maps(lists.features, layout.levels)
        if len(lists.features) <= _MOST_IDLE_CELLS:
            _IDLE.append(lists)

    def _idle(self, cells: int, or_more: bool) -> Lists | None:
        with suppress(IndexError):
            length = len(features := (lists := _IDLE.pop()).features)
            is_fit = length == cells or (or_more and length > cells)
            return lists if is_fit and features.device == self._runner.device else None
        return None

    def _built(self, image: Array, layout: PyramidLayout) -> Lists:
        needed = max(layout.cells, -(-layout.pixels // _PIXELS_PER_CELL))
        cells = USUAL_CELLS if needed <= USUAL_CELLS else capacity_for(needed, 4 * USUAL_CELLS)
        with (runner := self._runner).running():
            lists = self._idle(cells, layout.follows)
            lists = lists or runner.place(_blank(cells * _PIXELS_PER_CELL, cells))
            lists = lists._replace(pixels=_with_original(lists.pixels, self.upload(image).values))
            return _with_pyramid(runner, layout.cell_sizes, lists, layout.tables)
