"""The feature pyramid as one list of cells on the device, built by two programs."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine import FlatPyramid
from lowrank_dpm.engine.geometry import Grids, Maps, PyramidPlan, padded
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_jax.grids import SMALL_CAPACITY, PagedGrids, capacity_for
from lowrank_dpm_jax.hog import SPARE_CELLS, HogLayout, hog_all, vote_table
from lowrank_dpm_jax.resize import ResizeLayout, flat_bytes, lay_out_images, resize_all
from lowrank_dpm_jax.runner import JitRunner

PIXELS_PER_CELL = 16
_USUAL_LEVELS = 128


class PyramidLayout(NamedTuple):
    """Everything about a pyramid that does not depend on the image's content.

    Attributes:
        resize: On the device.
        hog: On the device.
        levels: On the host, the grid of each of the plan's levels.
    """

    resize: ResizeLayout
    hog: HogLayout
    levels: Grids


def _lay_out(plan: PyramidPlan, runner: JitRunner) -> PyramidLayout:
    sizes = np.array([level.cell_size for level in plan.levels], np.int64)
    order, slots = np.argsort(sizes, kind="stable"), capacity_for(len(sizes), _USUAL_LEVELS)
    bounds = np.zeros((len(sizes), 4), np.int64)
    bounds[:, 1::2] = (plan.shapes + SPARE_CELLS) * plan.shapes.all(axis=1, keepdims=True)
    small = bounds[:, 1] @ bounds[:, 3] < SMALL_CAPACITY
    usual = SMALL_CAPACITY if small else 4 * SMALL_CAPACITY
    blocks = PagedGrids.pack(padded(bounds[order], slots), usual, runner.workspace)
    resize, images = lay_out_images(plan, PIXELS_PER_CELL * blocks.capacity, runner.workspace)
    cell_sizes, firsts = np.unique(sizes[order], return_index=True)
    groups = blocks.starts[[*firsts, len(sizes)]]
    colour = np.array([level.features for level in plan.levels], np.int64)
    images = padded(np.column_stack([images, plan.shapes, colour])[order], slots)
    hog = HogLayout(blocks, images, groups, tuple(cell_sizes.tolist()), bool(colour.any()))
    levels = Grids.at(blocks.starts[np.argsort(order)], bounds)
    return PyramidLayout(*runner.place((resize, hog)), levels)


class PyramidBuilder:
    def __init__(self, runner: JitRunner) -> None:
        self._runner = runner
        self._layouts: WeakKeyDictionary[PyramidPlan, PyramidLayout] = WeakKeyDictionary()

    @cached_property
    def _votes(self) -> Array:
        return self._runner.place(vote_table())

    def __call__(self, image: Array, plan: PyramidPlan) -> FlatPyramid:
        """Start the work on a host or JAX image, without waiting for it."""
        with self._runner.running():
            if (layout := self._layouts.get(plan)) is None:
                layout = self._layouts[plan] = _lay_out(plan, self._runner)
            original = flat_bytes(image, PIXELS_PER_CELL * layout.hog.blocks.capacity)
            pixels = resize_all(self._runner.place(original), layout.resize)
            features = hog_all(pixels, layout.resize.runs, self._votes, layout.hog)
            return FlatPyramid(Maps(features, layout.levels), plan.shapes)
