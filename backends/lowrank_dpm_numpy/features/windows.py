"""Planning the pixels and cells of a pyramid, or of rectangles of it, as tables for the kernels.

A window of an image or a level holds exactly the values that the whole would have there.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine.geometry import PyramidPlan
from lowrank_dpm_numpy.features.layout import (
    FEATURE_SLACK,
    LEVEL_WIDTH,
    PROJECTED_MARGIN,
    TILE_COLUMNS,
    TILE_ROWS,
)
from lowrank_dpm_numpy.features.resize import MOST_TAPS, image_bytes

Rectangle = tuple[int, int, int, int]
"""Top, bottom, left and right, half-open."""

ORIGINAL = -1
SOURCE, FIRST_BYTE, FIRST_LEVEL, LEVEL_COUNT, SHAPE = range(5)
IMAGE_WIDTH = SHAPE + 6
"""From `SHAPE` on: the rows and columns of the whole resized image, and its window's rectangle."""

RESIZE, FEATURES = range(2)
TASK_WIDTH = 4
"""A task is its kind, its image, and which of how many bands of rows it makes."""

_NARROWEST_BANDED = 32
"""Cells. The last vector of a narrower row runs over into the next, which may be another's band."""
_FEWEST_BAND_ROWS = 64


class WindowPlan(NamedTuple):
    """The tables that `layout` and this module describe, and the room that they need."""

    images: np.ndarray
    levels: np.ndarray
    tasks: np.ndarray
    bands: np.ndarray
    """For each image, how many tasks resize it."""
    pixel_bytes: int
    feature_cells: int
    projected_cells: int
    widest_image: int
    widest_level: int
    most_levels: int
    largest_cell: int


def plan_windows(
    plan: PyramidPlan, groups: Iterable[Mapping[int, Rectangle]], threads: int
) -> WindowPlan:
    """Lay out rectangles of cells, each given by the index of its level in the plan.

    The rectangles of one group share their pixels. The table of levels has a row for each, by
    group and then by level.
    """
    images: list[list[int]] = []
    levels: list[tuple[int, ...]] = []
    pixels = most_pixels = cells = projected = 0
    for wanted in groups:
        by_chain: dict[int, dict[int, list[int]]] = {}
        for index in sorted(wanted):
            (top, bottom, left, right), (chain, depth) = wanted[index], plan.homes[index]
            by_chain.setdefault(chain, {}).setdefault(depth, []).append(len(levels))
            rows, columns = bottom - top, right - left
            origin, cells = _place(cells, rows, columns, TILE_ROWS - 1, TILE_COLUMNS - 1)
            in_planes, projected = _place(projected, rows, columns, *[PROJECTED_MARGIN] * 2)
            cells += FEATURE_SLACK
            level = plan.levels[index]
            whole = level.cell_size, level.features, *plan.shapes[index].tolist()
            levels.append((rows, columns, origin, in_planes, top, left, *whole))
        for chain, by_depth in by_chain.items():
            if threads == 1:
                pixels = 0  # It is done with a chain before the next, so they share their room.
            for depth, window in enumerate(_chain_windows(plan, chain, by_depth, levels)):
                own, source = by_depth.get(depth, ()), len(images) - 1 if depth else ORIGINAL
                shape = plan.chains[chain][depth][:2]
                images.append([source, pixels, own[0] if own else 0, len(own), *shape, *window])
                pixels += image_bytes(window[1] - window[0], window[3] - window[2])
            most_pixels = max(most_pixels, pixels)
    tasks, bands = _tasks(images, levels, threads)
    return WindowPlan(
        np.array(images, np.int64).reshape(-1, IMAGE_WIDTH),
        np.array(levels, np.int64).reshape(-1, LEVEL_WIDTH),
        np.array(tasks, np.int64).reshape(-1, TASK_WIDTH),
        np.array(bands, np.int64),
        most_pixels,
        cells,
        projected,
        max([plan.image_shape[1], *(image[-1] - image[-2] for image in images)]),
        max((level[1] for level in levels), default=0),
        max((image[LEVEL_COUNT] for image in images), default=0),
        max((level[6] for level in levels), default=1),
    )


def _place(used: int, rows: int, columns: int, above: int, before: int) -> tuple[int, int]:
    """The origin of a grid with these margins, and the cells that are used after it."""
    stride = columns + before
    return used + above * stride + before, used + (rows + 2 * above) * stride + before


def _chain_windows(
    plan: PyramidPlan, chain: int, by_depth: Mapping[int, list[int]], levels: list[tuple[int, ...]]
) -> list[Rectangle]:
    """What each image of a chain must hold, for its own levels and for the next image."""
    scaled, windows = plan.chains[chain], list[Rectangle]()
    for depth in range(max(by_depth), -1, -1):
        rows, columns, _ = scaled[depth]
        needs = [
            (*_pixels_under(top, height, cell, rows), *_pixels_under(left, width, cell, columns))
            for height, width, _, _, top, left, cell, *_ in (
                levels[k] for k in by_depth.get(depth, ())
            )
        ]
        if windows:
            (top, bottom, left, right), smaller = windows[-1], scaled[depth + 1]
            down = _inputs_of(top, bottom, rows, smaller.rows)
            needs.append((*down, *_inputs_of(left, right, columns, smaller.columns)))
        tops, bottoms, lefts, rights = zip(*needs, strict=True)
        windows.append((min(tops), max(bottoms), min(lefts), max(rights)))
    return windows[::-1]


def _pixels_under(first: int, count: int, cell: int, side: int) -> tuple[int, int]:
    """Along one axis, those that vote for some features, and one more each way for the gradient."""
    start = first * cell - (cell - cell // 2)
    return max(start - 1, 0), min(start + (count + 3) * cell + 1, side)


def _inputs_of(first: int, end: int, source: int, target: int) -> tuple[int, int]:
    return first * source // target, min((end - 1) * source // target + MOST_TAPS, source)


def _tasks(
    images: list[list[int]], levels: list[tuple[int, ...]], threads: int
) -> tuple[list[tuple[int, ...]], list[int]]:
    """The resizing, and then the features with the most pixels first, so that threads end together.

    An image is divided only if it is more than a thread's share, as bands repeat three cells.
    """
    if threads == 1:
        # Each image is still in the cache when its features are made.
        return [
            (kind, index, 0, 1)
            for index, image in enumerate(images)
            for kind in (RESIZE, FEATURES)[: 2 if image[LEVEL_COUNT] else 1]
        ], [1] * len(images)
    areas = [(bottom - top) * (right - left) for *_, top, bottom, left, right in images]
    share, bands = sum(areas) / threads, []
    for image, area in zip(images, areas, strict=True):
        own = levels[image[FIRST_LEVEL] :][: image[LEVEL_COUNT]] if area > share else ()
        is_wide = area > share and all(level[1] >= _NARROWEST_BANDED for level in own)
        bands.append(
            max(min(threads, (image[-3] - image[-4]) // _FEWEST_BAND_ROWS), 1) if is_wide else 1
        )
    order = sorted(range(len(images)), key=lambda index: -areas[index])
    # A task waits only for earlier ones; and by depth, seldom for the one just before it.
    depths: list[int] = []
    for image in images:
        depths.append(0 if image[SOURCE] == ORIGINAL else depths[image[SOURCE]] + 1)
    resizing = [(RESIZE, index) for index in sorted(order, key=depths.__getitem__)]
    features = [(FEATURES, index) for index in order if images[index][LEVEL_COUNT]]
    return [
        (*job, band, bands[job[1]]) for job in resizing + features for band in range(bands[job[1]])
    ], bands


_whole: WeakKeyDictionary[PyramidPlan, dict[int, WindowPlan]] = WeakKeyDictionary()


def whole_levels(plan: PyramidPlan, threads: int) -> WindowPlan:
    """The windows that are all of each level. They are kept for as long as the plan lives."""
    if threads not in (known := _whole.setdefault(plan, {})):
        shapes = enumerate(plan.shapes.tolist())
        whole = {index: (0, rows, 0, columns) for index, (rows, columns) in shapes}
        known[threads] = plan_windows(plan, [whole], threads)
    return known[threads]
