"""The CUDA backend: kernels in cuda/, compiled on first use by NVRTC and launched through CuPy."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.engine import (
    COARSE_TO_FINE,
    Detections,
    Engine,
    Found,
    ModelSearch,
    Pending,
    bounding,
    coarse_steps,
    in_regions,
)
from lowrank_dpm.engine.features import gradient_tables
from lowrank_dpm.engine.geometry import Pass, PyramidPlan, Scanner, plan_passes
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.threads import map_ahead, noting
from lowrank_dpm.support.arrays import Array, Namespace
from lowrank_dpm_cupy.batches import Batches, Item, PlannedImage
from lowrank_dpm_cupy.device import Buffer, Device
from lowrank_dpm_cupy.pyramid import DevicePyramid, build_pyramids
from lowrank_dpm_cupy.search import DeviceSearch
from lowrank_dpm_cupy.selection import suppressors


class CupyEngine(Engine[DevicePyramid]):
    """Detection stays on the GPU from the pixels to the final boxes, for a batch of images."""

    def __init__(self, backend: "CupyBackend", *arguments: Any) -> None:
        self._device = backend.device
        super().__init__(backend, *arguments)
        firsts = (each.first.run for each in self._rounds)
        on_device = [first.model for first in firsts if isinstance(first, DeviceSearch)]
        seeds = [each.refinement.lowest_seed for each in self._rounds]
        self._batches = Batches(self._device, backend.orientations, on_device, seeds, self.options)
        self._planned = lru_cache(maxsize=256)(partial(_one_round, self.scanners, self.searches))
        self._two_rounds = threading.Lock()

    def build_pyramid(self, pixels: Array, plan: PyramidPlan) -> DevicePyramid:
        held = self._device.hold(pixels)
        with self._device.now() as queue:
            return build_pyramids(queue, self.backend.orientations, [(queue.image(held), plan)])[0]

    def exact_search(self, model: Model) -> DeviceSearch:
        return DeviceSearch(self._device, model, "exact")

    def cascade_search(self, model: Model, name: str) -> DeviceSearch:
        return DeviceSearch(self._device, model, name)

    def suppressors(self, sorted_boxes: np.ndarray, overlap: float) -> np.ndarray:
        with self._device.now() as queue:
            return suppressors(queue, sorted_boxes, overlap)

    def detect(self, pixels: Array) -> Detections:
        [found] = self._run([self._hold(pixels)])
        assert isinstance(found, Detections)
        return found

    def detect_many(self, images: Iterable[Pending]) -> Iterator[Detections | Exception]:
        """Files are decoded on threads; arrays are copied before the next is asked for."""

        def decode(image: Any) -> Item:
            return self._hold(image()) if callable(image) else image

        held = (image if callable(image) else self._hold(image) for image in images)
        return self._run(map_ahead(decode, held, self.threads))

    def _run(self, items: Iterable[Item]) -> Iterator[Detections | Exception]:
        waiting: deque[Item] = deque()
        for found in self._batches.run(noting(items, waiting)):
            if isinstance(item := waiting.popleft(), PlannedImage):
                assert isinstance(found, Detections)
                found = self.finished(found, item.held.pixels)
            yield found

    def search_passes(
        self, pixels: Array, passes: Iterable[Pass], searches: Sequence[ModelSearch], sparse: bool
    ) -> Iterator[list[Found]]:
        """Kernels correlate a whole level for each scale of a scan, so its regions are merged."""
        if not sparse:
            yield from super().search_passes(pixels, passes, searches, sparse)
            return
        for plan, regions in passes:
            merged = Pass(plan, list(map(bounding, regions)))
            for by_model in super().search_passes(pixels, [merged], searches, sparse):
                pairs = zip(by_model, regions, strict=True)
                yield [(in_regions(found, own), counts) for (found, counts), own in pairs]

    def _hold(self, pixels: Array | Exception) -> Item:
        if isinstance(pixels, Exception):
            return pixels
        if (engine := self.engine_for(pixels)) is not self:
            return engine.detect(pixels)
        passes, refined = self._planned(pixels.shape[:2])
        if len(passes) > 1 and COARSE_TO_FINE in self.searches:
            # Seeds lie in other passes than what they point to. Such large images take turns.
            with self._two_rounds:
                return self.search_image(pixels)
        return PlannedImage(self._device.hold(pixels), passes, refined)


def _one_round(
    scanners: Sequence[Scanner], searches: Sequence[str], shape: tuple[int, int]
) -> tuple[list[Pass], list[np.ndarray | bool]]:
    """The passes over all scales, and which of those each model would leave to refinement."""
    refined: list[np.ndarray | bool] = [
        search == COARSE_TO_FINE
        and ~np.isin(steps := scanner.steps(shape), coarse_steps(scanner, steps))
        for scanner, search in zip(scanners, searches, strict=True)
    ]
    return plan_passes(shape, scanners, divisible="flex3d" not in searches), refined


class CupyBackend(Backend):
    """It works on the GPU that is current when it is made, or unpickled."""

    engine = CupyEngine

    def __init__(self, cupy: Any, xp: Namespace) -> None:
        super().__init__(xp)
        self.device = Device(cupy)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_backend, ()

    @cached_property
    def orientations(self) -> Buffer:
        with self.device.now() as queue:
            return queue.upload(gradient_tables()[0])

    def devices(self) -> list[str]:
        return self.device.describe_all()


def create_backend() -> Backend:
    return CupyBackend(import_module("cupy"), import_module("array_api_compat.cupy"))
