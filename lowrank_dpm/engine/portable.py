"""The engine that runs on any array API namespace. It is the specification of all others."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from lowrank_dpm.engine.base import Engine, Found, ModelSearch, search_models
from lowrank_dpm.engine.candidates import SearchResult
from lowrank_dpm.engine.cascade import cascade_displacement
from lowrank_dpm.engine.cascade.search import CascadeSearch
from lowrank_dpm.engine.cascade.stages import RootShape
from lowrank_dpm.engine.compiled import PlacedFilters
from lowrank_dpm.engine.exact import ExactSearch
from lowrank_dpm.engine.filtering import largest_window
from lowrank_dpm.engine.geometry import Pass, PyramidPlan, cover
from lowrank_dpm.engine.parts import part_bounds
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array


class PortableEngine(Engine[FlatPyramid]):
    @cached_property
    def runner(self) -> Runner:
        return Runner(self.backend.xp)

    def exact_search(self, model: Model) -> ExactSearch:
        return ExactSearch(self.runner, model)

    def cascade_search(self, model: Model, name: str) -> CascadeSearch:
        shape = RootShape.holding([model], self._root_shape)
        return CascadeSearch(self.runner, model, name, shape, self._cascade_filters)

    @cached_property
    def _cascade_filters(self) -> PlacedFilters:
        return WeakKeyDictionary()

    @cached_property
    def _root_shape(self) -> RootShape:
        return RootShape.holding(self.models)

    def search(self, pixels: Array) -> SearchResult:
        """Both rounds read one copy of the image."""
        return super().search(self.backend.upload(pixels))

    def lent_pyramid(
        self, pixels: Array, plan: PyramidPlan, wanted: np.ndarray | None
    ) -> AbstractContextManager[FlatPyramid]:
        """A pyramid for one pass. It need only be right within the (levels, 4) bounds, if any."""
        return nullcontext(self.build_pyramid(pixels, plan))

    def _search_pass(
        self, pixels: Array, searched: Pass, searches: Sequence[ModelSearch], sparse: bool
    ) -> list[Found]:
        wanted = self._cells_read(searched) if sparse else None
        with self.lent_pyramid(pixels, searched.plan, wanted) as pyramid:
            return search_models(pyramid, searched.scans, searches, self.threads)

    def _cells_read(self, searched: Pass) -> np.ndarray:
        """(levels, 4) bounds around what the cascades of a pass read."""
        wanted = np.zeros((len(searched.plan.levels), 4), np.int64)
        for model, scan in zip(self.models, searched.scans, strict=True):
            if model.cascade is None or not len(scan.steps):
                continue
            limit = cascade_displacement(model.cascade)
            for levels, corners, shape in (
                (scan.root_levels, cover(scan.bounds), largest_window(model)),
                (scan.part_levels, part_bounds(model, scan, limit), model.part_shape),
            ):
                cells = corners + np.outer(corners.any(axis=1), (0, shape[0] - 1, 0, shape[1] - 1))
                wanted[levels] = cover(np.stack([wanted[levels], cells]))
        return wanted
