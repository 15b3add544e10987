"""The CUDA backend: kernels in cuda/, compiled on first use by NVRTC and launched through CuPy.

One launch serves every level, component, model and image of a batch. A batch has up to 8 images or
about 8 megapixels, and grey images make batches of their own. Searches that need over 512 MB of
scratch memory together take turns, and a batch with more candidates than its list holds is run
again. A box refiner crops on the host, and then takes 5 launches and 2 waits for a batch.

"coarse_to_fine" searches all scales in one round, and keeps what its seeds point to, which gives
the same detections in fewer launches. A pyramid takes about 300 bytes a cell, so one of over 8
million cells takes two rounds, as on the CPU.

No float is summed atomically, so results repeat exactly. Matrix units are not used: TF32 and half
precision can move a score by more than the 1e-4 that backends may differ by, and their rounding is
unspecified, so a CPU could not check a repair. The integer stages use `dp4a`, which is exact, or
plain multiplications under compute capability 6.1.
"""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend, one_level
from lowrank_dpm.engine.features import gradient_tables
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm.model import CHANNELS, Features
from lowrank_dpm.support.arrays import Array, Namespace
from lowrank_dpm_cupy.constants import QUADS
from lowrank_dpm_cupy.device import Buffer, Device
from lowrank_dpm_cupy.engine import CupyEngine, DeviceBoxSelector
from lowrank_dpm_cupy.pyramid import DevicePyramid, build_pyramids
from lowrank_dpm_cupy.selection import suppressors


class CupyBackend(Backend):
    """It works on the GPU that is current when it is made, or unpickled."""

    engine, box_selector, works_in_batches = CupyEngine, DeviceBoxSelector, True

    def __init__(self, cupy: Any, xp: Namespace) -> None:
        super().__init__(xp)
        self.device = Device(cupy)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_backend, ()

    @cached_property
    def orientations(self) -> Buffer:
        with self.device.now() as queue:
            return queue.upload(gradient_tables()[0])

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> DevicePyramid:
        held = self.device.hold(pixels)
        with self.device.now() as queue:
            return build_pyramids(queue, self.orientations, [(queue.image(held), plan)])[0]

    def halved(self, pixels: Array) -> Array:
        with self.device.current():
            return super().halved(pixels)

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        return self.suppressors_many([sorted_boxes], [overlap])[0]

    def suppressors_many(
        self, lists: Sequence[np.ndarray], overlaps: Sequence[float]
    ) -> list[np.ndarray]:
        with self.device.now() as queue:
            return suppressors(queue, lists, overlaps) if lists else []

    def hog_many(self, crops: np.ndarray, cell_size: int, features: Features) -> np.ndarray:
        plan = one_level(crops.shape[1:3], Level(0, cell_size, features))
        orientations, shape = self.orientations, (len(crops), QUADS, *plan.shapes[0], 4)
        with self.device.now() as queue:
            stack = queue.upload(crops)
            images = [(stack.at(index * crops[0].nbytes), plan) for index in range(len(crops))]
            first = build_pyramids(queue, orientations, images)[0]
            quads = queue.download(first.features, shape, np.float32)
        return np.moveaxis(quads, 1, 3).reshape(len(crops), *plan.shapes[0], CHANNELS)

    def hold(self, pixels: Array) -> Array:
        if isinstance(pixels, np.ndarray):
            return pixels.copy()
        held = self.device.hold(pixels)
        if held.ready is not None:
            held.ready.synchronize()
        return held.pixels

    def devices(self) -> list[str]:
        return self.device.describe_all()


def create_backend() -> Backend:
    return CupyBackend(import_module("cupy"), import_module("array_api_compat.cupy"))
