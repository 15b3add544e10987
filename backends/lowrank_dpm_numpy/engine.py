"""The engine that joins the kernels."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any
from weakref import finalize

import numpy as np

from lowrank_dpm.engine import Candidates, Engine, Found, search_models
from lowrank_dpm.engine.geometry import PyramidPlan, Scan
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_numpy.cascade.jobs import Jobs
from lowrank_dpm_numpy.cascade.search import Cascades, TunedCascadeSearch
from lowrank_dpm_numpy.features.pyramid import PackedPyramid, contiguous
from lowrank_dpm_numpy.features.windows import WholePyramid, WindowPlan
from lowrank_dpm_numpy.memory import Pool
from lowrank_dpm_numpy.refinement.patches import Patching
from lowrank_dpm_numpy.refinement.seeds import Seeding
from lowrank_dpm_numpy.search import tiles
from lowrank_dpm_numpy.search.exact import TunedExactSearch

_CELL_PIXELS = 4 * 4
_SCRATCH_CELLS = 2_300_000
"""A thread's scratch grows with the pyramid, so threads times cells are kept under this."""
_POOLS = Pool(), Pool()
"""Of pyramids and of scratch. Engines share them, so that the memory one uses next is cached."""
_KNOWN_SIZES = 32


def _free_idle_buffers() -> None:
    for pool in _POOLS:
        pool.clear()


class NumpyEngine(Engine[PackedPyramid]):
    def __init__(self, *arguments: Any) -> None:
        finalize(self, _free_idle_buffers)
        self._basis: np.ndarray | None = None
        super().__init__(*arguments)
        self._is_divisible = not any(search.compares_scales for search in self.searches)
        self._pruned = [index for index, search in enumerate(self.searches) if search.prunes]
        self._exact = [index for index, search in enumerate(self.searches) if not search.prunes]
        self._refined = [index for index, search in enumerate(self.searches) if search.refines]
        self._extents = [
            tiles.extents(model, not search.prunes)
            for model, search in zip(self.models, self.searches, strict=True)
        ]
        if self._pruned:
            self._first = Cascades([self.rounds[index].first for index in self._pruned])
            self._known_jobs = lru_cache(_KNOWN_SIZES)(partial(_whole_jobs, self._first))
        if self._refined:
            own = [(self.models[k], self.rounds[k].refinement) for k in self._refined]
            self._seeding = Seeding(*zip(*own, strict=True))
            self._second = Cascades([self.rounds[index].second for index in self._refined])
            extents = np.concatenate([self._extents[index] for index in self._refined])
            self._patching = lru_cache(_KNOWN_SIZES)(partial(Patching, extents))

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> PackedPyramid:
        return self._build(contiguous(pixels), WholePyramid.of(plan).everything(self.threads))

    def exact_search(self, model: Model) -> TunedExactSearch:
        return TunedExactSearch(model)

    def cascade_search(self, model: Model, name: str) -> TunedCascadeSearch:
        search = TunedCascadeSearch(model, name)
        self._basis = search.basis if self._basis is None else self._basis
        return search

    def first_round(self, pixels: Array) -> Iterator[list[Found]]:
        image = contiguous(pixels)
        for whole in self._passes(image.shape[:2], False):
            if whole.plan.cells <= tiles.CELLS_PER_PIECE or not self._is_divisible:
                yield self._search(self.build_pyramid(image, whole.plan), whole.scans, whole.plan)
                continue
            runs = (own.first.run for own in self.rounds)
            halos = [run.halo if isinstance(run, TunedCascadeSearch) else 0 for run in runs]
            for wanted, scans, without_halo in tiles.tiles(whole, self._extents, halos):
                windows = WholePyramid.of(whole.plan).windows(wanted, self.threads)
                numbered = enumerate(self._search(self._build(image, windows), scans))
                yield [(without_halo(index, found), counts) for index, (found, counts) in numbered]

    def refined(self, pixels: Array, found: Sequence[Candidates]) -> Sequence[Candidates]:
        own = [found[index] for index in self._refined]
        if not own or not len(seeds := self._seeding.seeds(own)):
            return found
        image, records, joined = contiguous(pixels), [], list(found)
        for plan, scans in self._passes(image.shape[:2], True):
            patching = self._patching(plan, tuple(scans[index] for index in self._refined))
            listed = self._seeding.regions(seeds, patching.maps, patching.starts)
            for piece in patching.pieces(listed):
                windows = patching.pyramid.windows(piece.wanted, self.threads)
                jobs = self._second.laid_out(windows.levels, *piece[1:])
                records += self._second.records(self._build(image, windows), jobs)
        for index, more in zip(self._refined, self._second.by_model(records), strict=True):
            if len(more.scores):
                joined[index] = Candidates.join(self.models[index], [found[index], more])
        return joined

    def _build(self, image: np.ndarray, windows: WindowPlan) -> PackedPyramid:
        # Threads that joined for an image's small pieces would come to hold its largest too.
        finest = min(image.shape[0] * image.shape[1] // _CELL_PIXELS, tiles.CELLS_PER_PIECE)
        threads = min(self.threads, max(_SCRATCH_CELLS // max(windows.feature_cells, finest, 1), 2))
        return PackedPyramid(image, windows, self._basis, threads, _POOLS)

    def _search(
        self, pyramid: PackedPyramid, scans: Sequence[Scan], plan: PyramidPlan | None = None
    ) -> list[Found]:
        """If the pyramid is all of a `plan`, its jobs serve every image of that size."""
        found: dict[int, Found] = {}
        if own := tuple(scans[index] for index in self._pruned):
            if plan is None:
                jobs = self._first.jobs(own, pyramid.table, pyramid.threads)
            else:
                jobs = self._known_jobs(plan, own, pyramid.threads)
            found |= zip(self._pruned, self._first.search(pyramid, jobs), strict=True)
        if own := tuple(scans[index] for index in self._exact):
            searches = [self.rounds[index].first for index in self._exact]
            results = search_models(pyramid, own, searches, pyramid.threads)
            found |= zip(self._exact, results, strict=True)
        return [found[index] for index in range(len(scans))]


def _whole_jobs(cascades: Cascades, plan: PyramidPlan, scans: Sequence[Scan], threads: int) -> Jobs:
    return cascades.jobs(scans, WholePyramid.of(plan).everything(threads).levels, threads)
