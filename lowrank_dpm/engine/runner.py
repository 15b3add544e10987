"""How the portable searches are run: the loops and lists that the array API lacks.

A search is written as one pure function of arrays. Its lists have a capacity that the host chooses
beforehand and a count that only the device knows, so a backend can compile all of it.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from lowrank_dpm.engine.geometry import Cells, Maps, take
from lowrank_dpm.support.arrays import Array, Namespace, map_arrays, to_host

Tree = TypeVar("Tree")
"""An array, or a tuple of trees."""
Entries = TypeVar("Entries", bound=tuple)


class Listed(NamedTuple, Generic[Entries]):
    """A named tuple of parallel arrays, of which so many entries are used.

    A runner may leave the entries where they are, and list the `indices` of those that are used.
    """

    entries: Entries
    size: Array | int
    indices: Array = None


class Runner:
    """Runs each operation at once on an array namespace, so its lists need no spare room.

    A `cost` is the number of temporary values that a function makes for each entry. The function
    is given a chunk of the entries at a time, to bound those.
    """

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    @property
    def workspace(self) -> int:
        """How many temporary values a chunk may make."""
        return 2**20

    def chunk_length(self, cost: int) -> int:
        return 1 << max(self.workspace // cost, 1).bit_length() - 1

    def capacity(self, needed: int, like: int) -> int:
        """The capacity of a list for so many entries. `like` is one that grows with the image."""
        return max(needed, 1)

    def place(self, tree: Tree) -> Tree:
        """Copies of host arrays on the device. PyTorch would warn of sharing a read-only one."""
        return map_arrays(lambda values: self.xp.asarray(values, copy=True), tree)

    def place_control(self, table: np.ndarray) -> Any:
        """Numbers that steer loops, where the loops run. They are read as `table[i][j]`."""
        return table.tolist()

    def fetch(self, tree: Tree) -> Tree:
        """Arrays on the host, once they are done."""
        return map_arrays(to_host, tree)

    def run(self, function: Callable[..., Tree], *arguments: Any, **fixed: Hashable) -> Tree:
        """`function(runner, *arguments, **fixed)`. What is `fixed` decides its shapes or code."""
        return function(self, *arguments, **fixed)

    def repeat(
        self, step: Callable[[Any, Tree], tuple[Tree, Any]], times: int, state: Tree
    ) -> tuple[Tree, Array]:
        """Fold `step(number, state)`, which also gives some counts. Those are stacked."""
        counts = []
        for number in range(times):
            state, own = step(number, state)
            counts.append(own)
        return state, np.array(counts)

    def fill(self, compute: Callable[[Array], Tree], count: Any, capacity: int, cost: int) -> Tree:
        """At least `count` entries of `compute(consecutive numbers)`."""
        count, length = max(int(count), 1), self.chunk_length(cost)
        chunks = (self.xp.arange(at, min(at + length, count)) for at in range(0, count, length))
        return self._joined(list(map(compute, chunks)))

    def listed(
        self, compute: Callable[[Array], Entries], count: Any, capacity: int, cost: int
    ) -> Listed[Entries]:
        return Listed(self.fill(compute, count, capacity, cost), int(count))

    def map(
        self, change: Callable[[Entries], Entries], listed: Listed, cost: int, when: Any = True
    ) -> Listed[Entries]:
        """The list with each entry changed, if `when` holds."""
        if not (when and listed.size):
            return listed
        return Listed(self._in_chunks(change, listed, cost), listed.size)

    def filter(
        self, stays: Callable[[Entries], Array], listed: Listed, cost: int, when: Any = True
    ) -> Listed[Entries]:
        """The entries that stay, in their order; all, unless `when` holds."""
        if not (when and listed.size):
            return listed
        [kept] = self.xp.nonzero(self._in_chunks(stays, listed, cost))
        return Listed(map_arrays(lambda each: take(each, kept), listed.entries), kept.shape[0])

    def extend(
        self, listed: Listed, convert: Callable[[Any], Entries], more: Listed, cost: int
    ) -> Listed[Entries]:
        """A list with more entries. Those past its capacity are counted, but may be left out."""
        if not more.size:
            return listed
        used = map_arrays(lambda each: each[: listed.size, ...], listed.entries)
        entries = self._joined([used, self._in_chunks(convert, more, cost)])
        return Listed(entries, listed.size + more.size)

    def spread(
        self, numbered: Callable[[Any], tuple[Array, Array]], listed: Listed, length: int, when: Any
    ) -> Array:
        """An array with each entry's value at its number, and minus infinity elsewhere.

        `numbered` gives the numbers, which rise, and the values. Unless `when` holds, nothing
        reads the array.
        """
        numbers, values = numbered(listed.entries)
        if not (when and listed.size):
            return values
        xp, every = self.xp, self.xp.arange(length)
        places = xp.clip(xp.searchsorted(numbers, every), max=listed.size - 1)
        return xp.where(take(numbers, places) == every, take(values, places), -xp.inf)

    def patches(self, maps: Maps, corners: Cells, shape: tuple[int, int]) -> Array:
        return maps.patches(corners, shape)

    def stored(self, tree: Tree) -> Tree:
        """The same arrays, which a compiler is to store rather than compute for each reader."""
        return tree

    def small_integers(self, values: Array) -> Array:
        """Whole float32 numbers that fit 8 bits, in the type in which `product` is fastest."""
        return values

    def product(self, left: Array, right: Array) -> Array:
        """The exact float32 product of a matrix of `small_integers` and one of int8."""
        return left @ self.xp.astype(right, left.dtype)

    def _in_chunks(self, compute: Callable[[Any], Tree], listed: Listed, cost: int) -> Tree:
        def of_chunk(start: int) -> Tree:
            rows = slice(start, min(start + length, listed.size))
            return compute(map_arrays(lambda each: each[rows, ...], listed.entries))

        length = self.chunk_length(cost)
        return self._joined(list(map(of_chunk, range(0, listed.size, length))))

    def _joined(self, chunks: list) -> Any:
        if not isinstance(first := chunks[0], tuple):
            return self.xp.concat(chunks) if len(chunks) > 1 else first
        fields = (self._joined(list(each)) for each in zip(*chunks, strict=True))
        return getattr(first, "_make", tuple)(fields)
