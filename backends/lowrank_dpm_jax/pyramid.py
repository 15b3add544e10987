"""The feature pyramid as one list of cells on the device, built by two programs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.features.pyramid import PyramidPlan
from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm_jax.grids import Grids, capacity_for, padded, take
from lowrank_dpm_jax.hog import SPARE_CELLS, HogLayout, hog_all, vote_table
from lowrank_dpm_jax.resize import ResizeLayout, flat_bytes, lay_out_pictures, resize_all
from lowrank_dpm_jax.runtime import Runtime

SMALL_CAPACITY = 48 * 1024
"""Cells in the smallest size class. The next is four times that, and holds a 640x480 picture's
pyramid; each later one is twice the last. All other capacities follow from the class."""
PIXELS_PER_CELL = 16
_USUAL_LEVELS = 128


class Atlas(NamedTuple):
    """A value for each cell of a pyramid, and the grids that say where its levels lie."""

    values: Array
    grids: Grids

    def read(self, grids: Array, rows: Array, columns: Array) -> Array:
        return take(self.values, self.grids.numbers(grids, rows, columns))


class PyramidLayout(NamedTuple):
    """Everything about a pyramid that does not depend on the picture's content.

    Attributes:
        resize: On the device.
        hog: On the device.
        grids: (levels,), the grid of each of the plan's levels.
        starts: (levels,), the number of its first cell.
        shapes: (levels, 2), as in the plan.
    """

    resize: ResizeLayout
    hog: HogLayout
    grids: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray


def _lay_out(plan: PyramidPlan, runtime: Runtime) -> PyramidLayout:
    sizes = np.array([level.cell_size for level in plan.levels], np.int64)
    order, slots = np.argsort(sizes, kind="stable"), capacity_for(len(sizes), _USUAL_LEVELS)
    bounds = np.zeros((len(sizes), 4), np.int64)
    bounds[:, 1::2] = (plan.shapes + SPARE_CELLS) * plan.shapes.all(axis=1, keepdims=True)
    small = bounds[:, 1] @ bounds[:, 3] < SMALL_CAPACITY
    usual = SMALL_CAPACITY if small else 4 * SMALL_CAPACITY
    blocks = Grids.pack(padded(bounds[order], slots), usual, runtime.workspace)
    resize, pictures = lay_out_pictures(plan, PIXELS_PER_CELL * blocks.capacity, runtime.workspace)
    cell_sizes, firsts = np.unique(sizes[order], return_index=True)
    groups = blocks.starts[[*firsts, len(sizes)]]
    pictures = padded(np.hstack([pictures, plan.shapes])[order], slots)
    hog = HogLayout(blocks, pictures, groups, tuple(cell_sizes.tolist()))
    grids = np.argsort(order)
    return PyramidLayout(*runtime.put((resize, hog)), grids, blocks.starts[grids], plan.shapes)


class AtlasPyramid(Sequence[Array]):
    """The searches read `atlas`. Indexing gives a level as an array of its own."""

    def __init__(self, features: Array, layout: PyramidLayout, runtime: Runtime) -> None:
        self.atlas, self.layout, self._runtime = Atlas(features, layout.hog.blocks), layout, runtime

    def __len__(self) -> int:
        return len(self.layout.shapes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        (rows, columns), start = self.layout.shapes[index], self.layout.starts[index]
        with self._runtime.running():
            if not rows * columns:
                return self._runtime.put(np.zeros((rows, columns, CHANNELS), np.float32))
            cells = self._on_host[start : start + rows * (columns + SPARE_CELLS)]
            return self._runtime.put(cells.reshape(rows, -1, CHANNELS)[:, :columns].copy())

    @cached_property
    def _on_host(self) -> np.ndarray:
        # Cutting levels out on the device would compile a program for each of their shapes.
        return np.asarray(self.atlas.values.block_until_ready())


class PyramidBuilder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._layouts: WeakKeyDictionary[PyramidPlan, PyramidLayout] = WeakKeyDictionary()

    @cached_property
    def _votes(self) -> Array:
        return self._runtime.put(vote_table())

    def __call__(self, image: Array, plan: PyramidPlan) -> AtlasPyramid:
        """Start the work on a host or JAX picture, without waiting for it."""
        with self._runtime.running():
            if (layout := self._layouts.get(plan)) is None:
                layout = self._layouts[plan] = _lay_out(plan, self._runtime)
            original = flat_bytes(image, PIXELS_PER_CELL * layout.hog.blocks.capacity)
            pixels = resize_all(self._runtime.put(original), layout.resize)
            features = hog_all(pixels, layout.resize.runs, self._votes, layout.hog)
            return AtlasPyramid(features, layout, self._runtime)
