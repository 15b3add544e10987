"""The engine, whose candidates stay on the GPU until their boxes have been selected there."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.engine import Engine, Search, SearchResult
from lowrank_dpm.engine.coarse_to_fine import coarse_steps
from lowrank_dpm.engine.geometry import Pass, Scanner, plan_passes
from lowrank_dpm.model import Model
from lowrank_dpm.selection import BoxSelector
from lowrank_dpm.support.arrays import Array
from lowrank_dpm_cupy.batches import Batch, BatchSearch, PlannedImage, is_full
from lowrank_dpm_cupy.pyramid import DevicePyramid
from lowrank_dpm_cupy.search import DeviceSearch

Queued = tuple[Batch, int]
"""The result of a search that is still on the GPU: a batch, and an image's place in it."""
ONE_PASS_CELLS = 8_000_000
"""A pyramid takes about 300 bytes a cell. One of up to so many, as of a 4K frame, is made whole."""


class CupyEngine(Engine[DevicePyramid]):
    def __init__(self, backend: Any, *arguments: Any) -> None:
        self._device = backend.device
        super().__init__(backend, *arguments)
        firsts = (each.first.run for each in self.rounds)
        models = [first.model for first in firsts if isinstance(first, DeviceSearch)]
        seeds = [each.refinement.lowest_seed for each in self.rounds]
        self._shared = BatchSearch(
            self._device, backend.orientations, models, self.thresholds, seeds
        )
        self._planned = lru_cache(maxsize=256)(partial(_one_round, self.scanners, self.searches))
        self._two_rounds = threading.Lock()

    def exact_search(self, model: Model) -> DeviceSearch:
        return DeviceSearch(self._device, model, Search.EXACT)

    def cascade_search(self, model: Model, name: str) -> DeviceSearch:
        return DeviceSearch(self._device, model, name)

    def search(self, pixels: Array) -> Any:
        [result] = self.search_many([pixels])
        return result

    def search_many(self, images: Iterable[Array]) -> Iterator[Any]:
        return chain.from_iterable(self._start_batches(images))

    def _start_batches(self, images: Iterable[Array]) -> Iterator[Sequence[Queued | SearchResult]]:
        waiting: list[PlannedImage] = []

        def start() -> list[Queued]:
            batch, waiting[:] = Batch(self._shared, waiting.copy()), []
            return [(batch, place) for place in range(len(batch.images))]

        for pixels in images:
            passes, refined = self._planned(pixels.shape[:2])
            if len(passes) > 1 and any(search.refines for search in self.searches):
                # Seeds lie in other passes than what they point to. Such large images take turns.
                if waiting:
                    yield start()
                with self._two_rounds:
                    result = super().search(pixels)
                yield [result]
            else:
                waiting.append(PlannedImage(self._device.hold(pixels), passes, refined))
                if is_full(waiting):
                    yield start()
        if waiting:
            yield start()


class DeviceBoxSelector(BoxSelector):
    def __call__(self, result: Queued | SearchResult) -> Detections:
        if isinstance(result, SearchResult):
            return super().__call__(result)
        batch, place = result
        return batch.detections()[place]


def _one_round(
    scanners: Sequence[Scanner], searches: Sequence[Search], shape: tuple[int, int]
) -> tuple[list[Pass], list[np.ndarray | bool]]:
    """The passes over all scales, and which of those each model would leave to refinement."""
    refined: list[np.ndarray | bool] = [
        search.refines and ~np.isin(steps := scanner.steps(shape), coarse_steps(scanner, steps))
        for scanner, search in zip(scanners, searches, strict=True)
    ]
    is_whole = any(search.compares_scales for search in searches)
    passes = plan_passes(shape, scanners, divisible=False)
    if passes[0].plan.cells > ONE_PASS_CELLS and not is_whole:
        passes = plan_passes(shape, scanners)
    return passes, refined
