"""Correlation, the operation that every search is made of.

Cells are stored less the padding cell, so a filter's response to padding alone is left out.
"""

from collections.abc import Sequence

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.geometry import Grids, Maps, overlap, padded
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array, device


def largest_window(model: Model) -> tuple[int, int]:
    """The most rows and the most columns of any root."""
    rows, columns = zip(*(component.window for component in model.components), strict=True)
    return max(rows), max(columns)


def filter_bank(filters: Sequence[np.ndarray]) -> np.ndarray:
    """Filters as the (rows, channels, columns, n) of `correlate`, filled up to the largest."""
    shape = np.max([each.shape for each in filters], axis=0)
    bank = np.stack([padded(each, *shape) for each in filters])
    return np.ascontiguousarray(bank.transpose(1, 3, 2, 0), np.float32)


def correlate(strips: Array, bank: Array) -> Array:
    """Responses (..., positions, n) along strips (..., columns, the bank's rows, channels).

    One matrix product gives each column of each filter at each column of the strip.
    """
    xp, (height, channels, width, count) = array_namespace(strips), bank.shape
    flat = xp.reshape(strips, (-1, height * channels)) @ xp.reshape(bank, (height * channels, -1))
    products, positions = xp.reshape(flat, (*strips.shape[:-2], -1)), strips.shape[-3] - width + 1
    return sum(products[..., x : x + positions, x * count : (x + 1) * count] for x in range(width))


def strip_under(levels: Maps, corners: Grids, numbers: Array, shape: tuple[int, int]) -> Array:
    """The one long strip that filters of this shape cover at consecutive corners."""
    along = array_namespace(numbers).arange(numbers.shape[0] + shape[1] - 1, device=device(numbers))
    return levels.patches(corners.cells(numbers[0] + along), (shape[0], 1))[..., 0, :]


def without_overhang(responses: Array, corners: Grids, numbers: Array, width: int) -> Array:
    """Zero where a filter ran on into the next row. What reads there meets only padding."""
    grids, rows, columns = corners.cells(numbers)
    fits = corners.numbers(grids, rows, columns + (width - 1)) >= 0
    return array_namespace(responses).where(fits[:, None], responses, 0)


def overlapping_corners(levels: Grids, bounds: np.ndarray, shape: tuple[int, int]) -> Grids:
    """The corners within each level's bounds at which a filter meets more than padding.

    Each row goes on for the filter's width, so that all the rows can be filtered as one.
    """
    bounds = overlap(bounds, levels.bounds[: len(bounds)] - (shape[0] - 1, 0, shape[1] - 1, 0))
    return Grids.pack(bounds + np.outer(bounds.any(axis=1), (0, 0, 0, shape[1] - 1)))


def responses_at(runner: Runner, levels: Maps, corners: Grids, bank: Array, capacity: int) -> Maps:
    """A bank's responses at `overlapping_corners`. They can be read at any within those bounds."""
    rows, channels, columns, count = bank.shape

    def compute(numbers: Array) -> Array:
        responses = correlate(strip_under(levels, corners, numbers, (rows, columns)), bank)
        return without_overhang(responses, corners, numbers, columns)

    cost = max(rows * channels, columns * count)
    return Maps(runner.fill(compute, corners.table[-1, 0], capacity, cost), corners)
