"""The engine that joins the kernels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, finalize

import numpy as np

from lowrank_dpm.engine import Engine, Found, ModelSearch, in_regions
from lowrank_dpm.engine.cascade import NEIGHBORHOOD_RADIUS
from lowrank_dpm.engine.geometry import Level, Pass, PyramidPlan, Scan
from lowrank_dpm.model import CHANNELS, Model
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm_numpy import pieces
from lowrank_dpm_numpy.boxes import TunedBoxMaker
from lowrank_dpm_numpy.cascade import TunedCascadeSearch
from lowrank_dpm_numpy.exact import TunedExactSearch
from lowrank_dpm_numpy.memory import Pool
from lowrank_dpm_numpy.nms import suppressors
from lowrank_dpm_numpy.pyramid import PackedPyramid
from lowrank_dpm_numpy.windows import WindowPlan, plan_windows

_CELL_PIXELS = 4 * 4
_SCRATCH_CELLS = 2_300_000
"""A thread's scratch grows with the pyramid, so threads times cells are kept under this."""
_POOLS = Pool(), Pool()
"""Of pyramids and of scratch. Engines share them, so that the memory one uses next is cached."""


def _free_idle_buffers() -> None:
    for pool in _POOLS:
        pool.clear()


class NumpyEngine(Engine[PackedPyramid]):
    box_maker = TunedBoxMaker

    def __init__(self, *arguments: Any) -> None:
        finalize(self, _free_idle_buffers)
        self._basis: np.ndarray | None = None
        self._planned: WeakKeyDictionary[PyramidPlan, WindowPlan] = WeakKeyDictionary()
        super().__init__(*arguments)

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> PackedPyramid:
        if (windows := self._planned.get(plan)) is None:
            whole = {
                k: (0, rows, 0, columns) for k, (rows, columns) in enumerate(plan.shapes.tolist())
            }
            windows = self._planned[plan] = plan_windows(plan, [whole], self.threads)
        return self._build(_contiguous(pixels), windows)

    def exact_search(self, model: Model) -> TunedExactSearch:
        return TunedExactSearch(model)

    def cascade_search(self, model: Model, name: str) -> TunedCascadeSearch:
        search = TunedCascadeSearch(model, name)
        self._basis = search.basis if self._basis is None else self._basis
        return search

    def search_passes(
        self, pixels: Array, passes: Iterable[Pass], searches: Sequence[ModelSearch], sparse: bool
    ) -> Iterator[list[Found]]:
        image = _contiguous(pixels)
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
            elif whole.plan.cells > pieces.CELLS_PER_PIECE and "flex3d" not in self.searches:
                for piece, own in pieces.tiles(whole, self._extents, list(map(_halo, searches))):
                    numbered = enumerate(self._search_piece(image, whole.plan, piece, searches))
                    yield [(own(index, found), counts) for index, (found, counts) in numbered]
            else:
                yield self._search(self.build_pyramid(image, whole.plan), whole.scans, searches)

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return suppressors(sorted_boxes, overlap)

    def hog(self, pixels: Array, cell_size: int, colour: bool = False) -> np.ndarray:
        """The kernels take no level without cells."""
        [shape] = PyramidPlan(pixels.shape[:2], [Level(0, cell_size)], 1).shapes
        if not shape.all():
            return np.zeros((*shape, CHANNELS), np.float32)
        return super().hog(pixels, cell_size, colour)

    def _build(self, image: np.ndarray, windows: WindowPlan) -> PackedPyramid:
        # Threads that joined for an image's small pieces would come to hold its largest too.
        finest = min(image.shape[0] * image.shape[1] // _CELL_PIXELS, pieces.CELLS_PER_PIECE)
        threads = min(self.threads, max(_SCRATCH_CELLS // max(windows.feature_cells, finest, 1), 2))
        return PackedPyramid(image, windows, self._basis, threads, _POOLS)

    def _search(
        self, pyramid: PackedPyramid, scans: Sequence[Scan], searches: Sequence[ModelSearch]
    ) -> list[Found]:
        return self.search_models(pyramid, scans, searches, pyramid.threads)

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
        return [pieces.Extents(model, search == "exact") for model, search in pairs]


def _contiguous(pixels: Array) -> np.ndarray:
    """Kernels only read it. One that is marked read-only would compile them again."""
    image = np.ascontiguousarray(to_host(pixels))
    return image if image.flags.writeable else image.copy()


def _halo(search: ModelSearch) -> int:
    run = search.run
    return (
        NEIGHBORHOOD_RADIUS * run.neighborhood_stages if isinstance(run, TunedCascadeSearch) else 0
    )
