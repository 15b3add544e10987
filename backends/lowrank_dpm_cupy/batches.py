"""From images to detections, in batches that share their launches.

A batch has a stream of its own, and the next is queued before the host waits for it, so one's
transfers overlap the other's kernels. The host waits twice a batch: for the number of candidates,
which sizes the selection, and for the detections.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.engine import Detections, SearchOptions
from lowrank_dpm.engine.geometry import Pass
from lowrank_dpm_cupy.device import Buffer, Device, HeldImage, Queue
from lowrank_dpm_cupy.launches import CandidateStore, DeviceModel, Request, run_searches
from lowrank_dpm_cupy.pyramid import build_pyramids, layout_of
from lowrank_dpm_cupy.selection import select

BATCH_IMAGES = 8
BATCH_PIXELS = 4_000_000
BATCH_CELLS = 1_000_000
"""A batch ends when it reaches any of these three."""
FIRST_CAPACITY = 1 << 16
"""Candidates that a batch has room for at first. One that finds more is run again with enough."""
MOST_REMEMBERED_CAPACITY = 1 << 21


class PlannedImage(NamedTuple):
    """`refined` is each model's `Request.refined`. An image that has any is one pass."""

    held: HeldImage
    passes: Sequence[Pass]
    refined: Sequence[np.ndarray | bool]


Item = PlannedImage | Detections | Exception
"""Only the first kind needs work. The others pass through, in their turn."""


class _QueuedBatch(NamedTuple):
    """Queued searches. Its lists are by image and then by model."""

    items: list[Item]
    queue: Queue
    store: CandidateStore
    counts: np.ndarray


def _images(items: Iterable[Item]) -> list[PlannedImage]:
    return [item for item in items if isinstance(item, PlannedImage)]


class Batches:
    def __init__(
        self,
        device: Device,
        orientations: Buffer,
        models: list[DeviceModel],
        seed_thresholds: list[float],
        options: SearchOptions,
    ) -> None:
        self._device, self._orientations = device, orientations
        self._models, self._options, self._capacity = models, options, FIRST_CAPACITY
        self._seed_thresholds = seed_thresholds

    def run(self, held: Iterable[Item]) -> Iterator[Detections | Exception]:
        batches = _batches(held)
        queues: deque[Queue] = deque()
        started: deque[_QueuedBatch] = deque()

        def finish_oldest() -> list[Detections | Exception]:
            results = self._finish(started.popleft())
            self._device.give_back(queues.popleft())
            return results

        try:
            while True:
                try:
                    if (items := next(batches, None)) is None:
                        break
                    queues.append(self._device.borrow_queue())
                    started.append(self._start(queues[-1], items, self._capacity))
                except Exception:
                    # As in a plain loop, what came before the failure is still delivered.
                    while started:
                        yield from finish_oldest()
                    raise
                if len(started) > 1:
                    yield from finish_oldest()
            while started:
                yield from finish_oldest()
        finally:
            for queue in queues:
                self._device.give_back(queue)

    def _start(self, queue: Queue, items: list[Item], capacity: int) -> _QueuedBatch:
        images = _images(items)
        with queue.current():
            store = CandidateStore(
                queue, self._models * max(len(images), 1), capacity, best_only=True
            )
            originals = [queue.image(image.held) for image in images]
            for turn in range(max((len(image.passes) for image in images), default=0)):
                passes = {i: p.passes[turn] for i, p in enumerate(images) if turn < len(p.passes)}
                self._search(queue, images, originals, passes, store)
            return _QueuedBatch(items, queue, store, store.download_counts(queue))

    def _search(
        self,
        queue: Queue,
        images: list[PlannedImage],
        originals: list[Buffer],
        passes: dict[int, Pass],
        store: CandidateStore,
    ) -> None:
        """Queue one pass over each of some images, given by their place in the batch."""
        plans = [(originals[place], each.plan) for place, each in passes.items()]
        pyramids = build_pyramids(queue, self._orientations, plans)
        requests = [
            Request(
                model,
                pyramid,
                scan,
                self._options.search_threshold_for(model.model),
                place * len(each.scans) + index,
                self._seed_thresholds[index],
                images[place].refined[index],
            )
            for (place, each), pyramid in zip(passes.items(), pyramids, strict=True)
            for index, (model, scan) in enumerate(zip(self._models, each.scans, strict=True))
        ]
        run_searches(queue, requests, store)

    def _finish(self, batch: _QueuedBatch) -> list[Detections | Exception]:
        images, queue, per_image = _images(batch.items), batch.queue, len(self._models)
        lists = [
            {
                "components": model.components,
                "overlap": self._options.overlap_for(model.model),
                "box_voting": model.model.box_voting,
                "image_rows": image.held.pixels.shape[0],
                "image_columns": image.held.pixels.shape[1],
                "part_rows": model.fields["part_rows"],
                "part_columns": model.fields["part_columns"],
            }
            for image in images
            for model in self._models
        ]
        with queue.current():
            queue.wait()
            if (total := int(batch.counts[0])) > batch.store.capacity:
                self._capacity = min(2 * total, MOST_REMEMBERED_CAPACITY)
                return self._finish(self._start(queue, batch.items, total))
            rows, lengths = select(queue, batch.store, batch.counts[1:][: len(lists)], lists)

        results: deque[Detections] = deque()
        for first in range(0, len(lists), per_image):
            own = range(first, first + per_image)
            survivors = (batch.store.survivors(batch.counts, index) for index in own)
            class_ids = np.repeat(np.arange(per_image), lengths[first : own.stop])
            found, rows = np.split(rows, [len(class_ids)])
            parts = found[:, 6:].reshape(len(found), batch.store.parts_per_candidate, 4)
            columns = found[:, 2:6], found[:, 0], found[:, 1], parts
            models = [model.model for model in self._models]
            results.append(Detections.merged(models, class_ids, columns, survivors))
        return [
            results.popleft() if isinstance(item, PlannedImage) else item for item in batch.items
        ]


def _batches(held: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    pixels = cells = 0
    try:
        for item in held:
            batch.append(item)
            if isinstance(item, PlannedImage):
                pixels += item.held.pixels.shape[0] * item.held.pixels.shape[1]
                cells += sum(layout_of(each.plan).cells for each in item.passes)
            if len(batch) >= BATCH_IMAGES or pixels >= BATCH_PIXELS or cells >= BATCH_CELLS:
                yield batch
                batch, pixels, cells = [], 0, 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
