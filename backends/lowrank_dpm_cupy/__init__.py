"""The CUDA backend: kernels in cuda/, compiled on first use by NVRTC and launched through CuPy."""

from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.engine.features import gradient_tables
from lowrank_dpm.engine.geometry import PyramidPlan
from lowrank_dpm.support.arrays import Array, Namespace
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
        with self.device.now() as queue:
            return suppressors(queue, sorted_boxes, overlap)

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
