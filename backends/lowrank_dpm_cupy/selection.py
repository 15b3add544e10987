"""Launching the sort, the boxes and the NMS of many lists of candidates at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowrank_dpm_cupy.constants import MERGE_WAYS, SLAB, THREADS
from lowrank_dpm_cupy.device import Buffer, Queue
from lowrank_dpm_cupy.launches import CandidateStore
from lowrank_dpm_cupy.sources import record_type, starts

ROWS_PER_LIST = 128
"""So many detections a list are fetched with their count. More take a second transfer."""


def select(
    queue: Queue, store: CandidateStore, counts: np.ndarray, lists: Sequence[dict[str, Any]]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `write_detections` in selection.cu, and how many each list has.

    Args:
        counts: The candidates of each list.
        lists: The fields of each `List` other than where it lies.
    """
    total, longest, parts = int(counts.sum()), int(counts.max(initial=0)), store.parts_per_candidate
    width = 2 + 4 * (1 + parts)
    if not total:
        return np.empty((0, width), np.float32), counts
    places = zip(lists, starts(counts).tolist(), counts.tolist(), strict=True)
    table = queue.table("List", [row | {"first": at, "count": n} for row, at, n in places])
    candidates = _sort(queue, store.candidates, total)
    boxes, dropped = queue.empty(total, record_type("Box").itemsize), queue.empty(total, 4)
    queue.launch(
        "selection.make_boxes",
        total,
        1,
        table,
        candidates,
        store.placements,
        total,
        parts,
        boxes,
        dropped,
    )
    kept, kept_counts = _nms(queue, table, counts, boxes, dropped)
    rows = queue.empty(total * width, 4)
    queue.launch(
        "selection.write_detections",
        *(longest, len(lists)),
        *(table, candidates, store.placements, parts, boxes, dropped),
        *(kept, kept_counts, rows),
    )
    lengths = queue.download(kept_counts, (len(lists),), np.int32)
    found = queue.download(rows, (min(total, ROWS_PER_LIST * len(lists)), width), np.float32)
    queue.wait()
    if (wanted := int(lengths.sum())) > len(found):
        found = queue.download(rows, (wanted, width), np.float32)
        queue.wait()
    return found[:wanted], lengths


def suppressors(
    queue: Queue, lists: Sequence[np.ndarray], overlaps: Sequence[float]
) -> list[np.ndarray]:
    """NMS as a stage of its own: in each list, the box that drops each, or itself."""
    counts = np.array(list(map(len, lists)))
    rows = zip(overlaps, starts(counts).tolist(), counts.tolist(), strict=True)
    table = queue.table("List", [{"overlap": o, "first": at, "count": n} for o, at, n in rows])
    boxes, dropped = queue.upload(np.concat(lists), np.float64), queue.zeros(counts.sum(), 4)
    _nms(queue, table, counts, boxes, dropped)
    dropped_by = queue.download(dropped, (counts.sum(),), np.int32)
    queue.wait()
    by_list = np.split(dropped_by, counts.cumsum()[:-1])
    return [np.where(own, own - 1, np.arange(len(own))) for own in by_list]


def _sort(queue: Queue, candidates: Buffer, count: int) -> Buffer:
    spare, length = queue.empty(count, record_type("Candidate").itemsize), 1
    while length < count:
        queue.launch("selection.merge_runs", count, 1, candidates, spare, count, length)
        candidates, spare, length = spare, candidates, length * MERGE_WAYS
    return candidates


def _nms(
    queue: Queue, lists: Buffer, counts: np.ndarray, boxes: Buffer, dropped: Buffer
) -> tuple[Buffer, Buffer]:
    kept, kept_counts = queue.empty(counts.sum(), 4), queue.zeros(len(counts), 4)
    longest = int(counts.max())
    for slab, first in enumerate(range(0, longest, SLAB)):
        arguments = lists, boxes, dropped, kept, kept_counts, slab
        queue.launch("selection.settle_slab", THREADS, len(counts), *arguments)
        queue.launch("selection.drop_covered", longest - first - SLAB, len(counts), *arguments)
    return kept, kept_counts
