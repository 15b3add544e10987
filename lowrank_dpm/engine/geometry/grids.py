"""Rectangles of many sizes in one flat list.

Where each rectangle lies is data, so a stage that reads such a list has the same shapes for every
image, and a backend can compile it once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, is_jax_namespace

from lowrank_dpm.support.arrays import Array, device

_TABLE_ROWS = 96


class Cells(NamedTuple):
    """Cells of some grids, as arrays that broadcast together."""

    grids: Array
    rows: Array
    columns: Array


class Grids(NamedTuple):
    """Numbers the cells of some rectangles, by rectangle, row and column.

    Attributes:
        table: (grids, 5): the number of the first cell; top, bottom, left and right, half-open.
            The last grid is empty.
    """

    table: Array

    @staticmethod
    def at(starts: np.ndarray, bounds: np.ndarray) -> "Grids":
        """From each grid's first number and its bounds, filled up to one of a few lengths."""
        table = padded(np.column_stack([starts, bounds]), table_length(len(bounds)))
        table[len(bounds) :, 0] = (starts + _sizes(bounds)).max(initial=0)
        return Grids(table)

    @staticmethod
    def pack(bounds: np.ndarray, page: int = 1, first: int = 0) -> "Grids":
        """Grids with these (grids, 4) bounds, one after another, each on pages of its own."""
        sizes = -(-_sizes(bounds) // page) * page
        return Grids.at(first + np.cumsum(sizes) - sizes, bounds * (sizes > 0)[:, None])

    @property
    def end(self) -> int:
        """No cell has this number or a higher one."""
        return int(self.table[-1, 0])

    @property
    def bounds(self) -> np.ndarray:
        return self.table[:, 1:]

    def entries(self, grids: Array) -> list[Array]:
        """The first number, top, bottom, left and right of these grids."""
        rows = take(self.table, grids)
        return [rows[..., column] for column in range(5)]

    def numbers(self, grids: Array, rows: Array, columns: Array) -> Array:
        """The numbers of these cells; -1 for those that their grid lacks."""
        start, top, bottom, left, right = self.entries(grids)
        inside = ((rows >= top) & (rows < bottom)) & ((columns >= left) & (columns < right))
        numbers = (start + (rows - top) * (right - left) - left) + columns
        return array_namespace(numbers).where(inside, numbers, -1)

    def cells(self, numbers: Array) -> Cells:
        """The cells with these numbers. A number past the end gets a cell of an empty grid."""
        xp = array_namespace(numbers)
        # JAX's own choice is a loop, which costs more than it saves on so short a table.
        how = {"method": "compare_all"} if is_jax_namespace(xp) else {}
        starts = xp.asarray(self.table[:, 0], copy=True)  # PyTorch warns of a strided one.
        grids = xp.searchsorted(starts, numbers, side="right", **how) - 1
        start, top, _, left, right = self.entries(grids)
        index, width = numbers - start, xp.where(right > left, right - left, 1)
        return Cells(grids, top + index // width, left + index % width)


class Maps(NamedTuple):
    """A row of values (cells, channels) for each cell of some grids."""

    values: Array
    grids: Grids

    def read(self, at: Cells, channels: Array | None = None, outside: float = 0) -> Array:
        """The given channels at these cells; with None, all of them along a last axis."""
        xp, numbers = array_namespace(self.values), self.grids.numbers(*at)
        if channels is None:
            return xp.where(numbers[..., None] >= 0, take(self.values, numbers), outside)
        return xp.where(numbers >= 0, self.values[numbers, channels], outside)

    def patches(self, corners: Cells, shape: tuple[int, int]) -> Array:
        """The values (..., rows, columns, channels) of the rectangles at these corners."""
        xp = array_namespace(corners.rows)
        down, along = (xp.arange(side, device=device(corners.rows)) for side in shape)
        grids, rows, columns = (values[..., None, None] for values in corners)
        return self.read(Cells(grids, rows + down[:, None], columns + along))

    def select(self, grids: np.ndarray) -> "Maps":
        """The same values, with these grids as grids 0, 1 and so on."""
        return Maps(self.values, Grids.at(self.grids.table[grids, 0], self.grids.bounds[grids]))

    def crop(self, grid: int, shape: Sequence[int]) -> np.ndarray:
        """A view of the top left of one grid, for values on the host."""
        start, _, _, left, right = self.grids.table[grid]
        rows = self.values[start : start + shape[0] * (right - left)]
        if not shape[0] * shape[1]:
            return np.empty((*shape, rows.shape[1]), rows.dtype)
        return rows.reshape(shape[0], right - left, -1)[:, : shape[1]]


def table_length(count: int) -> int:
    """The rows of a table for so many grids and an empty one. Few pyramids need the second."""
    return (count // _TABLE_ROWS + 1) * _TABLE_ROWS


def take(table: Array, indices: Array) -> Array:
    """`table[indices]` for indices of any shape."""
    if is_jax_namespace(xp := array_namespace(table)):
        # JAX's own `take` tests every index, which stops the compiler from using vectors.
        return table.at[indices].get(mode="clip", wrap_negative_indices=False)
    rows = xp.take(table, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(rows, (*indices.shape, *table.shape[1:]))


def padded(table: np.ndarray, *lengths: int) -> np.ndarray:
    """A host table with zeros added, so that its leading axes have these lengths."""
    grown = np.zeros((*lengths, *table.shape[len(lengths) :]), table.dtype)
    grown[tuple(map(slice, table.shape))] = table
    return grown


def overlap(bounds: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The (..., 4) bounds that both have in common; all 0 where that is nothing."""
    common = np.where([True, False] * 2, np.maximum(bounds, others), np.minimum(bounds, others))
    return common * (common[..., 0::2] < common[..., 1::2]).all(axis=-1, keepdims=True)


def cover(bounds: np.ndarray) -> np.ndarray:
    """The bounds around those along the first axis that are not all 0."""
    used, far = bounds.any(axis=-1, keepdims=True), np.iinfo(np.int32).max
    lowest, highest = (
        bounds.min(0, initial=far, where=used),
        bounds.max(0, initial=-far, where=used),
    )
    return np.where([True, False] * 2, lowest, highest) * used.any(axis=0)


def _sizes(bounds: np.ndarray) -> np.ndarray:
    return np.maximum(bounds[:, 1::2] - bounds[:, 0::2], 0).prod(axis=1)
