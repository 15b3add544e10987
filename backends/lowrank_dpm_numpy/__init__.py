"""The tuned CPU backend: explicit SIMD in Numba, in kernels that release the GIL."""

from typing import cast

import numpy as np

from lowrank_dpm.arrays import Array, to_host
from lowrank_dpm.backend import Backend, Search, TracingSearch
from lowrank_dpm.boxes import BoxMaker
from lowrank_dpm.features.pyramid import Level, Pyramid, PyramidPlan
from lowrank_dpm.model import Model
from lowrank_dpm.model.structure import CHANNELS
from lowrank_dpm_numpy.boxes import TunedBoxMaker
from lowrank_dpm_numpy.exact import ExactSearch
from lowrank_dpm_numpy.pyramid import PackedPyramid
from lowrank_dpm_numpy.suppression import suppress


class NumpyBackend(Backend):
    """Its searches take only its own pyramids."""

    def __init__(self, threads: int) -> None:
        super().__init__(np)
        self._threads = threads

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return NumpyBackend, (self._threads,)

    def asarray(self, array: Array) -> Array:
        return np.require(to_host(array), requirements=["C", "W"])

    def hog(self, image: Array, cell_size: int) -> Array:
        plan = PyramidPlan(image.shape[:2], [Level(0, cell_size)], 1)
        if not plan.shapes.all():
            return np.zeros((*plan.shapes[0], CHANNELS), np.float32)
        return self.pyramid(image, plan)[0]

    def pyramid(self, image: Array, plan: PyramidPlan) -> Pyramid:
        return PackedPyramid.build(self.asarray(image), plan, self._threads)

    def exact_search(self, model: Model) -> Search:
        return cast(Search, ExactSearch(model, self._threads))

    def cascade_search(self, model: Model, search: str) -> TracingSearch:
        from lowrank_dpm_numpy.cascade import CascadeSearch

        return cast(TracingSearch, CascadeSearch(model, search, self._threads))

    def box_maker(self, model: Model) -> BoxMaker:
        return TunedBoxMaker(model)

    def suppress(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return suppress(sorted_boxes, overlap)


def create_backend(threads: int) -> Backend:
    return NumpyBackend(threads)
