"""From images to detections, in batches that share their launches.

A batch has a stream of its own, and the next is queued before the host waits for it, so one's
transfers overlap the other's kernels. The host waits twice a batch: for the number of candidates,
which sizes the selection, and for the detections.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.engine.geometry import Pass
from lowrank_dpm_cupy.device import Buffer, Device, HeldImage, Queue
from lowrank_dpm_cupy.launches import CandidateStore, DeviceModel, Request, run_searches
from lowrank_dpm_cupy.pyramid import build_pyramids
from lowrank_dpm_cupy.selection import select

BATCH_CELLS = 6_000_000
"""A batch ends when its pyramids have so many."""
FIRST_CAPACITY = 1 << 16
"""Candidates that a batch has room for at first. One that finds more is run again with enough."""
MOST_REMEMBERED_CAPACITY = 1 << 21


class PlannedImage(NamedTuple):
    """`refined` is each model's `Request.refined`. An image that has any is one pass."""

    held: HeldImage
    passes: Sequence[Pass]
    refined: Sequence[np.ndarray | bool]


@dataclass
class BatchSearch:
    """What all the batches of an engine share. Lists are by model."""

    device: Device
    orientations: Buffer
    models: list[DeviceModel]
    thresholds: Sequence[float]
    seed_thresholds: Sequence[float]
    capacity: int = 0
    """For candidates, if an earlier batch has needed more than the first capacity."""


def is_full(images: Sequence[PlannedImage]) -> bool:
    return sum(each.plan.cells for image in images for each in image.passes) >= BATCH_CELLS


class Batch:
    """Making one queues the searches of its images. It has a stream until they are selected."""

    _queue: Queue | None = None

    def __init__(self, search: BatchSearch, images: list[PlannedImage]) -> None:
        self._search, self.images, self._detections = search, images, list[Detections]()
        self._queue = search.device.borrow_queue()
        self._start(self._queue, search.capacity or FIRST_CAPACITY)

    def detections(self) -> list[Detections]:
        """Those of each image."""
        if self._queue is not None:
            self._detections = self._select(self._queue)
            self._release()
            del self._store
        return self._detections

    def _release(self) -> None:
        """It waits for the queued work, which may still be using the batch's memory."""
        if (queue := self._queue) is not None:
            self._queue = None
            self._search.device.give_back(queue)

    def __del__(self) -> None:
        self._release()

    def _start(self, queue: Queue, capacity: int) -> None:
        images = self.images
        with queue.current():
            models = self._search.models * len(images)
            self._store = CandidateStore(queue, models, capacity, best_only=True)
            originals = [queue.image(image.held) for image in images]
            for turn in range(max(len(image.passes) for image in images)):
                passes = {i: p.passes[turn] for i, p in enumerate(images) if turn < len(p.passes)}
                self._queue_pass(queue, originals, passes)
            self._counts = self._store.download_counts(queue)

    def _queue_pass(self, queue: Queue, originals: list[Buffer], passes: dict[int, Pass]) -> None:
        """One pass over each of some images, given by their place in the batch."""
        search, plans = self._search, [(originals[at], each.plan) for at, each in passes.items()]
        pyramids = build_pyramids(queue, search.orientations, plans)
        requests = [
            Request(
                model,
                pyramid,
                scan,
                search.thresholds[index],
                place * len(each.scans) + index,
                search.seed_thresholds[index],
                self.images[place].refined[index],
            )
            for (place, each), pyramid in zip(passes.items(), pyramids, strict=True)
            for index, (model, scan) in enumerate(zip(search.models, each.scans, strict=True))
        ]
        run_searches(queue, requests, self._store)

    def _select(self, queue: Queue) -> list[Detections]:
        models = self._search.models
        lists = [
            {
                "components": model.components,
                "overlap": model.model.overlap,
                "box_voting": model.model.box_voting,
                "image_rows": image.held.pixels.shape[0],
                "image_columns": image.held.pixels.shape[1],
                "part_rows": model.fields["part_rows"],
                "part_columns": model.fields["part_columns"],
            }
            for image in self.images
            for model in models
        ]
        with queue.current():
            queue.wait()
            while (total := int(self._counts[0])) > self._store.capacity:
                self._search.capacity = min(2 * total, MOST_REMEMBERED_CAPACITY)
                self._start(queue, total)
                queue.wait()
            rows, lengths = select(queue, self._store, self._counts[1:][: len(lists)], lists)

        results, labels = [], [model.model.label for model in models]
        for first in range(0, len(lists), len(models)):
            own = range(first, first + len(models))
            survivors = (self._store.survivors(self._counts, index) for index in own)
            class_ids = np.repeat(np.arange(len(models)), lengths[first : own.stop])
            found, rows = np.split(rows, [len(class_ids)])
            parts = found[:, 6:].reshape(len(found), self._store.parts_per_candidate, 4)
            columns = found[:, 2:6], found[:, 0], found[:, 1], parts
            results.append(Detections.merged(labels, class_ids, columns, survivors))
        return results
