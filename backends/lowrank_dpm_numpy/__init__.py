"""The tuned CPU backend: explicit SIMD in Numba, in kernels that release the GIL."""

from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.engine.features.hog import grid_side
from lowrank_dpm.engine.geometry import PyramidPlan
from lowrank_dpm.model import CHANNELS, Features
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_numpy.compiler.jit import kernel
from lowrank_dpm_numpy.engine import NumpyEngine
from lowrank_dpm_numpy.features.halving import halved
from lowrank_dpm_numpy.features.pyramid import PackedPyramid, contiguous
from lowrank_dpm_numpy.features.windows import WholePyramid
from lowrank_dpm_numpy.memory import Pool
from lowrank_dpm_numpy.selection.boxes import TunedBoxMaker
from lowrank_dpm_numpy.selection.nms import suppressors
from lowrank_dpm_numpy.selection.selector import TunedBoxSelector


class NumpyBackend(Backend):
    engine, box_maker, box_selector = NumpyEngine, TunedBoxMaker, TunedBoxSelector
    kernel = staticmethod(kernel)
    """Training's own loops are compiled and cached as these kernels are."""

    def __init__(self) -> None:
        super().__init__(np)
        self._pools = Pool(), Pool()

    def __reduce__(self) -> tuple[Any, ...]:
        return create_backend, ()

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> PackedPyramid:
        windows = WholePyramid.of(plan).everything(1)
        return PackedPyramid(contiguous(pixels), windows, None, 1, self._pools)

    def halved(self, pixels: Array) -> np.ndarray:
        return halved(contiguous(pixels))

    def hog(self, pixels: Array, cell_size: int, features: Features = Features.HOG) -> np.ndarray:
        """The kernels take no level without cells."""
        shape = [max(grid_side(side, cell_size) - 2, 0) for side in pixels.shape[:2]]
        if not all(shape):
            return np.zeros((*shape, CHANNELS), np.float32)
        return super().hog(pixels, cell_size, features)

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return suppressors(sorted_boxes, overlap)


def create_backend() -> Backend:
    return NumpyBackend()
