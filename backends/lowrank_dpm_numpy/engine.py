"""The engine that joins the kernels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any
from weakref import finalize

import numpy as np

from lowrank_dpm.engine import Engine, Found, ModelSearch, search_models
from lowrank_dpm.engine.cascade import NEIGHBORHOOD_RADIUS
from lowrank_dpm.engine.coarse_to_fine import in_regions
from lowrank_dpm.engine.geometry import Pass, PyramidPlan, Scan
from lowrank_dpm.model import Model
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_numpy.cascade.search import TunedCascadeSearch
from lowrank_dpm_numpy.features.pyramid import PackedPyramid, contiguous
from lowrank_dpm_numpy.features.windows import WindowPlan, plan_windows, whole_levels
from lowrank_dpm_numpy.memory import Pool
from lowrank_dpm_numpy.search import pieces
from lowrank_dpm_numpy.search.exact import TunedExactSearch

_CELL_PIXELS = 4 * 4
_SCRATCH_CELLS = 2_300_000
"""A thread's scratch grows with the pyramid, so threads times cells are kept under this."""
_POOLS = Pool(), Pool()
"""Of pyramids and of scratch. Engines share them, so that the memory one uses next is cached."""


def _free_idle_buffers() -> None:
    for pool in _POOLS:
        pool.clear()


class NumpyEngine(Engine[PackedPyramid]):
    def __init__(self, *arguments: Any) -> None:
        finalize(self, _free_idle_buffers)
        self._basis: np.ndarray | None = None
        super().__init__(*arguments)

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> PackedPyramid:
        return self._build(contiguous(pixels), whole_levels(plan, self.threads))

    def exact_search(self, model: Model) -> TunedExactSearch:
        return TunedExactSearch(model)

    def cascade_search(self, model: Model, name: str) -> TunedCascadeSearch:
        search = TunedCascadeSearch(model, name)
        self._basis = search.basis if self._basis is None else self._basis
        return search

    def search_passes(
        self, pixels: Array, passes: Iterable[Pass], searches: Sequence[ModelSearch], sparse: bool
    ) -> Iterator[list[Found]]:
        image = contiguous(pixels)
        is_divisible = not any(search.compares_scales for search in self.searches)
        for whole in passes:
            if sparse:
                clusters = [
                    pieces.clustered(scan) if len(scan.steps) else scan for scan in whole.scans
                ]
                for piece in pieces.patches(Pass(whole.plan, clusters), self._extents):
                    results = zip(
                        self._search_piece(image, whole.plan, piece, searches),
                        whole.scans,
                        strict=True,
                    )
                    yield [(in_regions(found, scan), counts) for (found, counts), scan in results]
            elif whole.plan.cells > pieces.CELLS_PER_PIECE and is_divisible:
                for piece, own in pieces.tiles(whole, self._extents, list(map(_halo, searches))):
                    numbered = enumerate(self._search_piece(image, whole.plan, piece, searches))
                    yield [(own(index, found), counts) for index, (found, counts) in numbered]
            else:
                yield self._search(self.build_pyramid(image, whole.plan), whole.scans, searches)

    def _build(self, image: np.ndarray, windows: WindowPlan) -> PackedPyramid:
        # Threads that joined for an image's small pieces would come to hold its largest too.
        finest = min(image.shape[0] * image.shape[1] // _CELL_PIXELS, pieces.CELLS_PER_PIECE)
        threads = min(self.threads, max(_SCRATCH_CELLS // max(windows.feature_cells, finest, 1), 2))
        return PackedPyramid(image, windows, self._basis, threads, _POOLS)

    def _search(
        self, pyramid: PackedPyramid, scans: Sequence[Scan], searches: Sequence[ModelSearch]
    ) -> list[Found]:
        return search_models(pyramid, scans, searches, pyramid.threads)

    def _search_piece(
        self,
        image: np.ndarray,
        plan: PyramidPlan,
        piece: pieces.Piece,
        searches: Sequence[ModelSearch],
    ) -> list[Found]:
        windows = plan_windows(plan, piece.groups, self.threads)
        return self._search(self._build(image, windows), piece.scans, searches)

    @cached_property
    def _extents(self) -> list[pieces.Extents]:
        pairs = zip(self.models, self.searches, strict=True)
        return [pieces.Extents(model, not search.prunes) for model, search in pairs]


def _halo(search: ModelSearch) -> int:
    run = search.run
    return (
        NEIGHBORHOOD_RADIUS * run.neighborhood_stages if isinstance(run, TunedCascadeSearch) else 0
    )
