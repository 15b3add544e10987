"""Many grids of different sizes in one flat list, and loops over such lists.

JAX compiles a program for each combination of shapes. Here the only shapes are capacities, of which
there are few; where each grid lies is data. Loops run over the used part of a list, a chunk at a
time, so spare capacity costs no arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lowrank_dpm.arrays import Array
from lowrank_dpm_jax.runtime import out_of_memory

State = TypeVar("State")

OUTSIDE = 0
"""The entry of every list that stands for all the cells beyond the edges of its grids."""
_PAGE = 32
"""Grids begin at multiples of this, so that a look-up, not a search, finds a number's grid."""
_FAR_AWAY = -(2**24)
_LONGEST_LIST = 2**31 - 1


def static() -> Any:
    """A dataclass field that is part of the program rather than an argument to it."""
    return field(metadata={"static": True})


def capacity_for(needed: int, usual: int) -> int:
    """The usual capacity, doubled until it is enough."""
    while usual < needed:
        usual *= 2
    if usual > _LONGEST_LIST:
        raise out_of_memory(f"a list of {needed} entries cannot be indexed with 32 bits")
    return usual


def padded(table: np.ndarray, *lengths: int) -> np.ndarray:
    """A host table with zeros added, so that its leading axes have these lengths."""
    grown = np.zeros((*lengths, *table.shape[len(lengths) :]), table.dtype)
    grown[tuple(map(slice, table.shape))] = table
    return grown


def take(values: Array, *indices: Array) -> Array:
    """`values[indices]`. The idle end of a loop's last chunk may read anywhere: it is clamped."""
    return jnp.asarray(values).at[indices].get(mode="clip", wrap_negative_indices=False)


def take_row(table: Array, *indices: Array) -> list[Array]:
    """The columns of `table[indices]`. Every gather is a kernel to compile, so this makes one."""
    return list(jnp.moveaxis(take(table, *indices), -1, 0))


class Cells(NamedTuple):
    """Cells of a list's grids, as arrays that broadcast together."""

    grids: Array
    rows: Array
    columns: Array

    @property
    def exist(self) -> Array:
        return self.rows != _FAR_AWAY


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grids:
    """Numbers the cells of some grids, by grid, row and column.

    Attributes:
        table: (grids, 5): the number of the first cell; top, bottom, left and right, half-open.
        owners: The grid that each page of numbers belongs to.
        end: No cell has this number or a higher one.
        capacity: The length of the lists that hold a value for each cell.
        workspace: How many temporary values one iteration of a loop may make.
    """

    table: Array
    owners: Array
    end: Array
    capacity: int = static()
    workspace: int = static()

    @staticmethod
    def pack(bounds: np.ndarray, usual_capacity: int, workspace: int) -> "Grids":
        """On the host, from (grids, 4) bounds."""
        top, bottom, left, right = bounds.T
        pages = -(-(bottom - top) * (right - left) // _PAGE)
        ends = _PAGE * (1 + np.cumsum(pages))
        capacity = capacity_for(ends[-1], usual_capacity)
        owners = padded(np.r_[0, np.repeat(np.arange(len(pages)), pages)], capacity // _PAGE)
        table = np.column_stack([ends - _PAGE * pages, bounds])
        return Grids(table, owners, ends[-1], capacity, workspace)

    @property
    def starts(self) -> np.ndarray:
        """On the host, the first number of each grid, and then `end`."""
        return np.append(self.table[:, 0], self.end)

    def numbers(self, grids: Array, rows: Array, columns: Array) -> Array:
        """The numbers of these cells; `OUTSIDE` for those that their grid lacks."""
        start, top, bottom, left, right = take_row(self.table, grids)
        inside = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
        return jnp.where(inside, start + (rows - top) * (right - left) - left + columns, OUTSIDE)

    def cells(self, numbers: Array) -> Cells:
        """The cells with these numbers. A number that has none gets a cell far from every grid."""
        grids = take(self.owners, lax.div(numbers, _PAGE))
        start, top, bottom, left, right = take_row(self.table, grids)
        index, width = numbers - start, jnp.maximum(right - left, 1)
        row = lax.div(index, width)
        exists = (index >= 0) & (top + row < bottom) & (numbers < self.end)
        return Cells(grids, jnp.where(exists, top + row, _FAR_AWAY), left + index - row * width)

    def loop(
        self,
        visit: Callable[[Array, State], State],
        state: State,
        cost: int,
        span: tuple[Array, Array] | None = None,
    ) -> State:
        """Fold `visit(indices, state)` over chunks of consecutive indices.

        Args:
            visit: Its last chunk runs past the end of the span.
            state: Arrays that are updated in place.
            cost: The temporary values that `visit` makes for each index.
            span: The first index and the end; by default, all of the list that is used.
        """
        first, end = (0, self.end) if span is None else span
        size = min(1 << max(self.workspace // cost, 1).bit_length() - 1, self.capacity)

        def body(chunk: Array, state: State) -> State:
            return visit(first + chunk * size + jnp.arange(size), state)

        return lax.fori_loop(0, (end - first + size - 1) // size, body, state)

    def fill(
        self,
        compute: Callable[[Array], Any],
        cost: int,
        span: tuple[Array, Array] | None = None,
        into: Any = None,
    ) -> Any:
        """Lists of `compute(indices)`, which gives an array or a tuple of them. See `loop`."""
        if into is None:
            entry = jax.eval_shape(compute, jax.ShapeDtypeStruct((1,), jnp.int32))
            into = jax.tree.map(lambda e: jnp.zeros((self.capacity, *e.shape[1:]), e.dtype), entry)

        def visit(indices: Array, lists: Any) -> Any:
            return jax.tree.map(partial(store, indices=indices), lists, compute(indices))

        return self.loop(visit, into, cost, span)


def store(values: Array, chunk: Array, indices: Array) -> Array:
    """Write a chunk at consecutive indices, dropping those past the end of the list."""
    return values.at[indices].set(
        chunk,
        mode="drop",
        unique_indices=True,
        indices_are_sorted=True,
        wrap_negative_indices=False,
    )
