"""From pictures to detections, in batches that share their launches.

A batch has a stream of its own, and the next is queued before the host waits for it, so one's
transfers overlap the other's kernels. The host waits twice a batch: for the number of hits, which
sizes the selection, and for the detections.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.backend import Task
from lowrank_dpm.detections import Detections, Survivors
from lowrank_dpm.search.scan import Pass
from lowrank_dpm_cupy.device import Buffer, Device, HeldPicture, Queue
from lowrank_dpm_cupy.launches import HitStore, Request, run_searches
from lowrank_dpm_cupy.pyramid import build_pyramids, layout_of
from lowrank_dpm_cupy.search import DeviceSearch
from lowrank_dpm_cupy.selection import select

BATCH_PICTURES = 8
BATCH_PIXELS = 4_000_000
BATCH_CELLS = 1_000_000
"""A batch ends when it reaches any of these three."""
FIRST_CAPACITY = 1 << 16
"""Hits that a batch has room for at first. One that finds more is run again with enough."""
MOST_REMEMBERED_CAPACITY = 1 << 21


class Picture(NamedTuple):
    held: HeldPicture
    passes: Sequence[Pass]


class _Batch(NamedTuple):
    """Queued searches. Its lists are by picture and then by model."""

    items: list[Picture | Exception]
    queue: Queue
    store: HitStore
    counts: np.ndarray


def _pictures(items: Iterable[Picture | Exception]) -> list[Picture]:
    return [item for item in items if isinstance(item, Picture)]


class DevicePipeline:
    def __init__(self, device: Device, orientations: Buffer, tasks: Sequence[Task]) -> None:
        self._device, self._orientations, self._tasks = device, orientations, tasks
        self._models = [cast(DeviceSearch, task.search).model for task in tasks]
        self._labels = np.array([task.model.label for task in tasks])
        self._capacity = FIRST_CAPACITY

    def hold(self, pixels: Array, passes: Sequence[Pass]) -> Picture:
        return Picture(self._device.hold(pixels), passes)

    def run(self, held: Iterable[Picture | Exception]) -> Iterator[Detections | Exception]:
        batches = _batches(held)
        queues: deque[Queue] = deque()
        started: deque[_Batch] = deque()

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

    def _start(self, queue: Queue, items: list[Picture | Exception], capacity: int) -> _Batch:
        pictures = _pictures(items)
        with queue.current():
            store = HitStore(queue, self._models * max(len(pictures), 1), capacity, best_only=True)
            originals = [queue.picture(picture.held) for picture in pictures]
            for turn in range(max((len(picture.passes) for picture in pictures), default=0)):
                passes = {i: p.passes[turn] for i, p in enumerate(pictures) if turn < len(p.passes)}
                self._search(queue, originals, passes, store)
            return _Batch(items, queue, store, store.download_counts(queue))

    def _search(
        self, queue: Queue, originals: list[Buffer], passes: dict[int, Pass], store: HitStore
    ) -> None:
        """Queue one pass over each of some pictures, given by their place in the batch."""
        plans = [(originals[place], each.plan) for place, each in passes.items()]
        pyramids = build_pyramids(queue, self._orientations, plans)
        requests = [
            Request(model, pyramid, scan, task.threshold, place * len(self._tasks) + index)
            for (place, each), pyramid in zip(passes.items(), pyramids, strict=True)
            for index, (task, model, scan) in enumerate(
                zip(self._tasks, self._models, each.scans, strict=True)
            )
        ]
        run_searches(queue, requests, store)

    def _finish(self, batch: _Batch) -> list[Detections | Exception]:
        pictures, queue, per_picture = _pictures(batch.items), batch.queue, len(self._tasks)
        lists = [
            {
                "components": model.components,
                "overlap": task.overlap,
                "picture_rows": picture.held.pixels.shape[0],
                "picture_columns": picture.held.pixels.shape[1],
                "part_rows": model.fields["part_rows"],
                "part_columns": model.fields["part_columns"],
            }
            for picture in pictures
            for task, model in zip(self._tasks, self._models, strict=True)
        ]
        with queue.current():
            queue.wait()
            if (total := int(batch.counts[0])) > batch.store.capacity:
                self._capacity = min(2 * total, MOST_REMEMBERED_CAPACITY)
                return self._finish(self._start(queue, batch.items, total))
            rows, lengths = select(queue, batch.store, batch.counts[1:][: len(lists)], lists)

        results: deque[Detections] = deque()
        for first in range(0, len(lists), per_picture):
            own = range(first, first + per_picture)
            survivors = tuple(batch.store.survivors(batch.counts, index) for index in own)
            class_ids = np.repeat(np.arange(per_picture), lengths[first : own.stop])
            results.append(self._detections(rows[: len(class_ids)], class_ids, survivors))
            rows = rows[len(class_ids) :]
        return [results.popleft() if isinstance(item, Picture) else item for item in batch.items]

    def _detections(
        self, rows: np.ndarray, class_ids: np.ndarray, survivors: tuple[Survivors | None, ...]
    ) -> Detections:
        order = np.argsort(-rows[:, 0], kind="stable")
        return Detections(
            boxes=rows[order, 2:6],
            scores=rows[order, 0],
            class_ids=class_ids[order],
            labels=self._labels[class_ids[order]],
            components=rows[order, 1].astype(np.int64),
            parts=rows[order, 6:].reshape(len(rows), (rows.shape[1] - 6) // 4, 4),
            survivors=survivors,
        )


def _batches(held: Iterable[Picture | Exception]) -> Iterator[list[Picture | Exception]]:
    batch: list[Picture | Exception] = []
    pixels = cells = 0
    try:
        for item in held:
            batch.append(item)
            if isinstance(item, Picture):
                pixels += item.held.pixels.shape[0] * item.held.pixels.shape[1]
                cells += sum(layout_of(each.plan).cells for each in item.passes)
            if len(batch) >= BATCH_PICTURES or pixels >= BATCH_PIXELS or cells >= BATCH_CELLS:
                yield batch
                batch, pixels, cells = [], 0, 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
