"""Greedy NMS in time linear in the boxes: each is compared only with kept ones nearby."""

import numpy as np

from lowrank_dpm_numpy.compiler.jit import kernel
from lowrank_dpm_numpy.compiler.simd import address

_BUCKET = 256
"""Pixels per side of the grid's buckets, each of which lists the kept boxes that touch it."""


@kernel
def _nms(
    boxes: np.ndarray,
    spans: np.ndarray,
    overlap: float,
    heads: np.ndarray,
    links: np.ndarray,
    best: np.ndarray,
) -> None:
    used, link = 0, address(links)
    for index in range(len(boxes)):
        box, span = address(boxes) + 4 * index, address(spans) + 4 * index
        limit, best[index] = overlap * ((box[2] - box[0]) * (box[3] - box[1])), index
        for row in range(span[1], span[3] + 1):
            for column in range(span[0], span[2] + 1):
                at = heads[row, column]
                while at >= 0:
                    other = address(boxes) + 4 * link[at]
                    width = max(min(box[2], other[2]) - max(box[0], other[0]), 0.0)
                    if width * max(min(box[3], other[3]) - max(box[1], other[1]), 0.0) > limit:
                        best[index] = min(best[index], link[at])
                    at = link[at + 1]
        if best[index] == index:
            for row in range(span[1], span[3] + 1):
                for column in range(span[0], span[2] + 1):
                    link[used], link[used + 1] = index, heads[row, column]
                    heads[row, column], used = used, used + 2


def suppressors(boxes: np.ndarray, overlap: float) -> np.ndarray:
    """As `lowrank_dpm.boxes.nms.suppressors`."""
    boxes = np.array(boxes, np.float64, order="C")
    spans = (boxes - boxes.min(initial=0)).astype(np.int64) // _BUCKET
    columns, rows = spans[:, 2:].max(axis=0, initial=0) + 1
    touched = (spans[:, 2:] - spans[:, :2] + 1).prod(axis=1).sum()
    heads, links = np.full((rows, columns), -1, np.int64), np.empty(2 * touched, np.int64)
    best = np.empty(len(boxes), np.int64)
    _nms(boxes, spans, float(overlap), heads, links, best)
    return best
