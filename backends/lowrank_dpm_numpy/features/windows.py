"""Planning the pixels and cells of a pyramid, or of rectangles of it, as tables for the kernels.

A window of an image or a level holds exactly the values that the whole would have there.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine.geometry import PyramidPlan
from lowrank_dpm_numpy.compiler.jit import inline, kernel, routine
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.compiler.tables import rows_of, table
from lowrank_dpm_numpy.features.layout import (
    FEATURE_SLACK,
    PROJECTED_MARGIN,
    TILE_COLUMNS,
    TILE_ROWS,
    StoredLevel,
    rounded_shape,
)
from lowrank_dpm_numpy.features.rectangles import Rectangle, are_cheaper_united, area, merge, union
from lowrank_dpm_numpy.features.resize import image_bytes, inputs_of

ORIGINAL = -1
"""The source of the first image of a chain."""
_NARROWEST_BANDED = 32
"""Cells. The last vector of a narrower row runs over into the next, which may be another's band."""
_FEWEST_BAND_ROWS = 64
_ANY_AREA = 2**62


class Wanted(NamedTuple):
    """Some cells of the level that has this index in a `PyramidPlan`."""

    level: int
    cells: Rectangle


class WholeLevel(NamedTuple):
    rows: int
    columns: int
    cell_size: int
    features: int
    image: int
    depth: int
    """How many images come before its own in their chain."""


class _WholeImage(NamedTuple):
    rows: int
    columns: int
    depth: int


class Window(NamedTuple):
    """Some pixels of a resized image that has these rows and columns."""

    rows: int
    columns: int
    pixels: Rectangle
    first_byte: int


class Task(NamedTuple):
    """One of several bands of rows: of some consecutive levels, or with no levels, of a window."""

    band: int
    bands: int
    area: int
    depth: int
    levels: int
    first_level: int
    window: int
    pixels: Rectangle


_BAND, _BANDS, _AREA, _DEPTH, _LEVELS = range(5)


class WindowPlan(NamedTuple):
    """The tables, and the room that they need.

    Attributes:
        levels: A `StoredLevel` for each `Wanted`.
        sources: For each window, the index of the one that it is resized from.
    """

    levels: np.ndarray
    windows: np.ndarray
    sources: np.ndarray
    tasks: np.ndarray
    feature_cells: int
    projected_cells: int
    rounded_cells: int
    pixel_bytes: int
    widest_image: int
    widest_level: int
    most_levels: int
    largest_cell: int


class WholePyramid:
    """A `PyramidPlan` as tables."""

    def __init__(self, plan: PyramidPlan) -> None:
        images = [
            (rows, columns, depth)
            for chain in plan.chains
            for depth, (rows, columns, _) in enumerate(chain)
        ]
        firsts = np.cumsum([0, *map(len, plan.chains)]).tolist()
        levels = [
            (*shape, level.cell_size, level.features, firsts[chain] + depth, depth)
            for shape, level, (chain, depth) in zip(
                plan.shapes.tolist(), plan.levels, plan.homes, strict=True
            )
        ]
        self.levels = np.array(levels, np.int64).reshape(-1, len(WholeLevel._fields))
        self._images = np.array(images, np.int64).reshape(-1, len(_WholeImage._fields))
        self._longest_chain = max(map(len, plan.chains), default=0)
        self._columns, self._everything = plan.image_shape[1], dict[int, WindowPlan]()

    @staticmethod
    def of(plan: PyramidPlan) -> "WholePyramid":
        """It is kept for as long as the plan lives."""
        return _known.get(plan) or _known.setdefault(plan, WholePyramid(plan))

    def everything(self, threads: int) -> WindowPlan:
        """The windows that are all of each level."""
        if threads not in self._everything:
            wanted = np.zeros_like(table(len(self.levels), Wanted))
            wanted[:, 0], wanted[:, 2::2] = range(len(wanted)), self.levels[:, :2]
            self._everything[threads] = self.windows(wanted, threads)
        return self._everything[threads]

    def windows(self, wanted: np.ndarray, threads: int) -> WindowPlan:
        """Lay out a table of `Wanted`. Rectangles that lie close together share their pixels."""
        count, most = len(wanted), len(wanted) * self._longest_chain
        levels, windows = table(count, StoredLevel), table(most, Window)
        sources, tasks = np.empty(most, np.int64), table(count + most, Task)
        scratch = table(count, Rectangle), np.empty(2 * count, np.int64)
        window_count, task_count, room = _plan(
            (self.levels, self._images, self._columns),
            wanted,
            threads == 1,
            (levels, windows, sources, tasks),
            scratch,
        )
        tasks = _in_order(tasks[:task_count][::-1], threads)
        return WindowPlan(levels, windows[:window_count], sources, tasks, *room)


_known: WeakKeyDictionary[PyramidPlan, WholePyramid] = WeakKeyDictionary()


def _in_order(tasks: np.ndarray, threads: int) -> np.ndarray:
    """One thread makes an image's features while it is still in the cache.

    Several do the resizing first, and then the features with the most pixels, so that they end
    together. A task waits only for earlier ones; and by depth, seldom for the one just before it.
    It is divided only if it is more than a thread's share, as bands repeat three cells.
    """
    if threads == 1:
        tasks[:, _BANDS] = 1
        return tasks.copy()
    has_levels = tasks[:, _LEVELS] > 0
    share = tasks[has_levels, _AREA].sum() / threads
    tasks = tasks[np.lexsort((-tasks[:, _AREA], np.where(has_levels, _ANY_AREA, tasks[:, _DEPTH])))]
    bands = np.where(tasks[:, _AREA] > share, tasks[:, _BANDS].clip(1, threads), 1)
    tasks[:, _BAND], tasks[:, _BANDS] = bands - bands.cumsum(), bands
    tasks = tasks.repeat(bands, axis=0)
    tasks[:, _BAND] += np.arange(len(tasks))
    return tasks


@inline
def _place(used: int, rows: int, columns: int, above: int, before: int) -> tuple[int, int]:
    """The origin of a grid with these margins, and the cells that are used after it."""
    stride = columns + before
    return used + above * stride + before, used + (rows + 2 * above) * stride + before


@routine
def _store_levels(whole: Pointer, wanted: Pointer, count: int, levels: Pointer) -> tuple[int, ...]:
    """Gives the cells in each form, the widest level and the largest cell."""
    cells = projected = rounded = widest = largest = 0
    for index in range(count):
        level, (top, bottom, left, right) = whole[wanted[index].level], wanted[index].cells
        rows, columns = bottom - top, right - left
        origin, cells = _place(cells, rows, columns, TILE_ROWS - 1, TILE_COLUMNS - 1)
        in_planes, projected = _place(projected, rows, columns, PROJECTED_MARGIN, PROJECTED_MARGIN)
        cells += FEATURE_SLACK
        levels[index] = StoredLevel(
            rows,
            columns,
            origin,
            in_planes,
            rounded,
            top,
            left,
            level.cell_size,
            level.features,
            level.rows,
            level.columns,
        )
        shape = rounded_shape(rows, columns)
        rounded += shape[0] * shape[1]
        widest, largest = max(widest, columns), max(largest, level.cell_size)
    return cells, projected, rounded, widest, largest


@inline
def _pixels_under(cells: Rectangle, cell: int, image: _WholeImage) -> Rectangle:
    """Those that vote for some features, and one more each way for the gradient."""
    lead = cell - cell // 2
    return Rectangle(
        max(cells.top * cell - lead - 1, 0),
        min((cells.bottom + 3) * cell - lead + 1, image.rows),
        max(cells.left * cell - lead - 1, 0),
        min((cells.right + 3) * cell - lead + 1, image.columns),
    )


@inline
def _task(window: int, depth: int, pixels: Rectangle, first: int, end: int, is_wide: bool) -> Task:
    """Its `bands` are as many as it can have."""
    bands = (pixels.bottom - pixels.top) // _FEWEST_BAND_ROWS * is_wide
    return Task(0, bands, area(pixels), depth, end - first, first, window, pixels)


@kernel
def _plan(
    whole: tuple[np.ndarray, np.ndarray, int],
    wanted_table: np.ndarray,
    shares_room: bool,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray],
) -> tuple[int, int, tuple[int, ...]]:
    """Counts the windows and the tasks, which come last to first, and gives `WindowPlan`'s room.

    An image must hold the pixels under its own levels, and the inputs of the next in its chain.
    """
    levels, images = rows_of(whole[0], WholeLevel), rows_of(whole[1], _WholeImage)
    wanted, count = rows_of(wanted_table, Wanted), len(wanted_table)
    windows, sources = rows_of(tables[1], Window), address(tables[2])
    tasks, needs, owners = (
        rows_of(tables[3], Task),
        rows_of(scratch[0], Rectangle),
        address(scratch[1]),
    )
    cells, projected, rounded, widest_level, largest_cell = _store_levels(
        levels, wanted, count, rows_of(tables[0], StoredLevel)
    )
    smaller = first = listed = used = most_used = most_levels = 0
    widest = whole[2]
    for number in range(len(whole[1]) - 1, -1, -1):
        image, needed = images[number], 0
        for index in range(count):
            level = levels[wanted[index].level]
            if level.image == number:
                needs[needed] = _pixels_under(wanted[index].cells, level.cell_size, image)
                needed += 1
        own = needed
        for index in range(smaller, first):
            rows, columns, pixels, _ = windows[index]
            needs[needed] = inputs_of(pixels, (rows, columns), (image.rows, image.columns))
            needed += 1
        merged = merge(needs, needed, _ANY_AREA, owners)
        for index in range(smaller, first):
            sources[index] = first + owners[own + index - smaller]

        need, earliest = 0, listed
        for index in range(count):
            level, cut = levels[wanted[index].level], wanted[index].cells
            if level.image == number:
                window, start = first + owners[need], index
                pixels = _pixels_under(cut, level.cell_size, image)
                is_wide = cut.right - cut.left >= _NARROWEST_BANDED
                if listed > earliest:
                    # Consecutive levels on much the same pixels share their gradients.
                    last = tasks[listed - 1]
                    is_next = last.window == window and last.first_level + last.levels == index
                    if is_next and are_cheaper_united(last.pixels, pixels):
                        pixels, start = union(last.pixels, pixels), last.first_level
                        is_wide, listed = is_wide and last.bands > 0, listed - 1
                tasks[listed] = _task(window, image.depth, pixels, start, index + 1, is_wide)
                need, listed = need + 1, listed + 1
                most_levels = max(most_levels, index + 1 - start)
        for index in range(merged):
            pixels = needs[index]
            windows[first + index] = Window(image.rows, image.columns, pixels, used)
            sources[first + index] = ORIGINAL
            tasks[listed + index] = _task(first + index, image.depth, pixels, 0, 0, True)
            used += image_bytes(pixels.bottom - pixels.top, pixels.right - pixels.left)
            widest, most_used = max(widest, pixels.right - pixels.left), max(most_used, used)
        smaller, first, listed = first, first + merged, listed + merged
        if image.depth == 0:
            # One thread is done with a chain before the next, so they can share their room.
            smaller, used = first, 0 if shares_room else used
    room = cells, projected, rounded, most_used, widest, widest_level, most_levels, largest_cell
    return first, listed, room
