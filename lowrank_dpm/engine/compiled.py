"""What the portable searches share: a search is one function, and the host waits for it once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.engine.candidates import Candidates, Survivors
from lowrank_dpm.engine.geometry import Grids, Hypotheses, Scan, padded, table_length, take
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Listed, Runner, Tree
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array, device, map_arrays

FIRST_ROOM = 4096
"""Candidates that a search has room for at first. One that finds more is run again."""
_GROWTH = 8
"""Each room is a program to compile, so there are few."""

PlacedFilters: TypeAlias = MutableMapping[Model, Any]
"""Each model's tables on the device, for searches that share them, as its two rounds do."""


class Kept(NamedTuple):
    """Candidates on the device: (n, 4) component, scale, row and column; scores; placements."""

    places: Array
    scores: Array
    placements: Array

    @staticmethod
    def none(like: Array, room: int, parts: int) -> "Listed[Kept]":
        xp, on = array_namespace(like), device(like)
        whole = xp.asarray(0).dtype
        shapes = ((room, 4), whole), ((room,), xp.float32), ((room, parts, 2), whole)
        return Listed(Kept(*(xp.zeros(s, dtype=dtype, device=on) for s, dtype in shapes)), 0)

    @staticmethod
    def of(component: Any, at: Hypotheses, scores: Array, placements: Array) -> "Kept":
        places = array_namespace(scores).stack([0 * at.scales + component, *at], axis=1)
        return Kept(places, scores, placements)


class Tried(NamedTuple):
    """A scan's hypotheses, by component: their `Grids`, and (scales,) the offsets of scores."""

    grids: Grids
    offsets: Array

    @staticmethod
    def of(scan: Scan) -> "Tried":
        grids = np.stack([scan.grids(index).table for index in range(len(scan.bounds))])
        return Tried(Grids(grids), padded(scan.offsets, len(grids), table_length(len(scan.steps))))

    @property
    def size(self) -> Array:
        """How many hypotheses each component has."""
        return self.grids.table[..., -1, 0]

    def hypotheses(self, numbers: Array) -> tuple[Hypotheses, Array]:
        """Those of one component, and their offsets."""
        at = Hypotheses(*self.grids.cells(numbers))
        return at, take(self.offsets, at.scales)


def stacked(trees: list[Any]) -> Any:
    """Like tuples of host arrays as one. The arrays are filled up with zeros to the largest."""
    if isinstance(first := trees[0], tuple):
        return getattr(first, "_make", tuple)(map(stacked, map(list, zip(*trees, strict=True))))
    arrays = list(map(np.asarray, trees))
    shape = np.max([each.shape for each in arrays], axis=0).astype(int)
    return np.stack([padded(each, *shape) for each in arrays])


def one_of(tree: Tree, index: Any) -> Tree:
    """What `stacked` was given at an index, which may be on the device."""
    return map_arrays(lambda values: values[index, ...], tree)


class CompiledSearch(ABC):
    """One model's search, as a function of arrays that a runner may compile."""

    def __init__(self, runner: Runner, model: Model, placed: PlacedFilters | None = None) -> None:
        self._placed = {} if placed is None else placed
        self._runner, self._model, self._room = runner, model, FIRST_ROOM
        self._layouts: WeakKeyDictionary[Scan, tuple] = WeakKeyDictionary()

    @abstractmethod
    def _make_filters(self) -> Any:
        """The model's tables, on the host."""

    @abstractmethod
    def _lay_out(self, pyramid: FlatPyramid, scan: Scan) -> tuple[Any, dict[str, Any]]:
        """The scan's tables on the host, and the sizes that the function is compiled for."""

    @abstractmethod
    def _start(self, pyramid: FlatPyramid, scan: Scan, threshold: Array) -> Callable[..., Any]:
        """A function from a `room` to the list of `Kept`, and to any counts of a cascade."""

    def _survivors(self, counts: np.ndarray | None, found: np.ndarray) -> Survivors | None:
        """From the function's counts, if it ran, and the components of the candidates."""
        return None

    def __call__(
        self, pyramid: FlatPyramid, scan: Scan, threshold: float
    ) -> tuple[Candidates, Survivors | None]:
        if not scan.bounds.any():
            return Candidates.join(self._model, []), self._survivors(None, np.empty(0))
        search = self._start(pyramid, scan, self._runner.place(np.float32(threshold)))
        (kept, count, _), counts = self._runner.fetch(search(room=(room := self._room)))
        if count > len(kept.scores):
            while room < count:
                room *= _GROWTH
            (kept, count, _), counts = self._runner.fetch(search(room=room))
            self._room = min(room, _GROWTH * FIRST_ROOM)
        components, scales, rows, columns = kept.places[:count].T.astype(np.int64)
        scores, placements = kept.scores[:count].copy(), kept.placements[:count].astype(np.int32)
        found = Candidates(scan.steps[scales], rows, columns, components, scores, placements)
        return found, self._survivors(counts, components)

    def _capacity(self, pyramid: FlatPyramid, *needed: int) -> int:
        """For lists of these lengths. Hypotheses seldom pass a quarter of the pyramid's cells."""
        return self._runner.capacity(max(needed), pyramid.cells.values.shape[0] // 4)

    @property
    def _filters(self) -> Any:
        """They go to the device with the first image, and stay."""
        if self._model not in self._placed:
            self._placed[self._model] = self._runner.place(self._make_filters())
        return self._placed[self._model]

    def _layout(self, pyramid: FlatPyramid, scan: Scan) -> tuple[Any, dict[str, Any]]:
        """Images of one size share a scan, and so its tables on the device."""
        levels, *known = self._layouts.get(scan, (None,))
        if levels is not pyramid.cells.grids:
            tables, sizes = self._lay_out(pyramid, scan)
            known = [self._runner.place(tables), sizes]
            self._layouts[scan] = pyramid.cells.grids, *known
        return known[0], known[1]
