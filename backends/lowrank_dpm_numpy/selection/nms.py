"""Greedy NMS in time linear in the boxes: each is compared only with kept ones nearby."""

import numpy as np

from lowrank_dpm_numpy.compiler.jit import inline, kernel, routine
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.memory import fill

BUCKET = 256
"""Pixels per side of the grid's buckets, each of which lists the kept boxes that touch it."""


@inline
def buckets_of(box: Pointer) -> tuple[int, int, int, int]:
    """The first column and row of those that a box touches, and the ends."""
    left, top = max(int(box[0]), 0) // BUCKET, max(int(box[1]), 0) // BUCKET
    return left, top, max(int(box[2]), 0) // BUCKET + 1, max(int(box[3]), 0) // BUCKET + 1


@inline
def own_area(box: Pointer) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


@inline
def common_area(box: Pointer, other: Pointer) -> float:
    width = max(min(box[2], other[2]) - max(box[0], other[0]), 0.0)
    return width * max(min(box[3], other[3]) - max(box[1], other[1]), 0.0)


@routine
def suppress(
    boxes: np.ndarray, overlap: float, heads: np.ndarray, links: np.ndarray, best: np.ndarray
) -> None:
    """`heads` has an entry for each bucket, and `links` two for each that each box touches."""
    used, link = 0, address(links)
    fill(address(heads), heads.size, -1)
    for index in range(len(boxes)):
        box, best[index] = address(boxes) + 4 * index, index
        (left, top, right, bottom), limit = buckets_of(box), overlap * own_area(box)
        for row in range(top, bottom):
            for column in range(left, right):
                at = heads[row, column]
                while at >= 0:
                    if common_area(box, address(boxes) + 4 * link[at]) > limit:
                        best[index] = min(best[index], link[at])
                    at = link[at + 1]
        if best[index] == index:
            for row in range(top, bottom):
                for column in range(left, right):
                    link[used], link[used + 1] = index, heads[row, column]
                    heads[row, column], used = used, used + 2


_suppress = kernel(suppress)


def suppressors(boxes: np.ndarray, overlap: float) -> np.ndarray:
    """As `lowrank_dpm.boxes.nms.suppressors`."""
    boxes = np.array(boxes, np.float64, order="C")
    spans = np.maximum(boxes, 0).astype(np.int64) // BUCKET
    columns, rows = spans[:, 2:].max(axis=0, initial=0) + 1
    touched = (spans[:, 2:] - spans[:, :2] + 1).prod(axis=1).sum()
    heads, links = np.empty((rows, columns), np.int64), np.empty(2 * touched, np.int64)
    best = np.empty(len(boxes), np.int64)
    _suppress(boxes, float(overlap), heads, links, best)
    return best
