"""`BoxSelector` in two kernels. The portable code's many small steps cost as much as a cascade."""

import math
from collections.abc import Sequence

import numpy as np

from lowrank_dpm.boxes.nms import VOTING_OVERLAP, VOTING_SHARPNESS
from lowrank_dpm.engine import Candidates
from lowrank_dpm.selection import BoxSelector
from lowrank_dpm_numpy.compiler.jit import inline, kernel
from lowrank_dpm_numpy.compiler.simd import address
from lowrank_dpm_numpy.compiler.simd_types import Pointer
from lowrank_dpm_numpy.memory import fill
from lowrank_dpm_numpy.selection.boxes import BoxTables, TunedBoxMaker, make_box
from lowrank_dpm_numpy.selection.nms import BUCKET, buckets_of, common_area, own_area, suppress


@inline
def _is_first_at_its_place(keys: np.ndarray, index: int, seen: np.ndarray) -> bool:
    """`seen` is a hash table of indices."""
    column, row, step = keys[1, index], keys[2, index], keys[3, index]
    slot = ((column + 10_007 * row + 1_000_003 * step) * 2_654_435_761 >> 8) % len(seen)
    while seen[slot] >= 0:
        other = seen[slot]
        if keys[1, other] == column and keys[2, other] == row and keys[3, other] == step:
            return False
        slot = (slot + 1) % len(seen)
    seen[slot] = index
    return True


@kernel
def _make_ranked(
    keys: np.ndarray,
    placements: np.ndarray,
    tables: BoxTables,
    limits: tuple[int, int],
    order: np.ndarray,
    seen: np.ndarray,
    results: tuple[np.ndarray, np.ndarray],
) -> tuple[int, int]:
    """Leave in `order` those that are best at their place and in the image, and make their boxes.

    Counts them, and the buckets that they touch.
    """
    fill(address(seen), len(seen), -1)
    count = touched = 0
    for index in order:
        box = address(results[0]) + 4 * count
        if _is_first_at_its_place(keys, index, seen) and make_box(
            keys, placements, index, tables, limits, box, address(results[1])
        ):
            left, top, right, bottom = buckets_of(box)
            order[count], count = index, count + 1
            touched += (right - left) * (bottom - top)
    return count, touched


@inline
def _vote(
    boxes: Pointer, count: int, scores: Pointer, order: Pointer, best: Pointer, sums: Pointer
) -> None:
    """As `lowrank_dpm.boxes.nms.voted`, in place."""
    fill(sums, 5 * count, 0.0)
    for index in range(count):
        box, kept, own = boxes + 4 * index, boxes + 4 * best[index], sums + 5 * best[index]
        common = common_area(box, kept)
        if common / (own_area(box) + own_area(kept) - common) >= VOTING_OVERLAP:
            lead = np.float64(scores[order[index]]) - scores[order[best[index]]]
            weight = math.exp(VOTING_SHARPNESS * lead)
            for side in range(4):
                own[side] += weight * box[side]
            own[4] += weight
    for index in range(4 * count):
        boxes[index] = sums[index // 4 * 5 + index % 4] / max(sums[index // 4 * 5 + 4], 1.0)


@kernel
def _keep(
    boxes: np.ndarray,
    scores: np.ndarray,
    order: np.ndarray,
    rule: tuple[float, bool],
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """Leave the boxes that NMS keeps at the front, and their indices in `order`; and count them."""
    (heads, links, best, sums), sides, kept = scratch, address(boxes), 0
    suppress(boxes, rule[0], heads, links, best)
    if rule[1]:
        _vote(sides, len(boxes), address(scores), address(order), address(best), address(sums))
    for index in range(len(boxes)):
        if best[index] == index:
            for side in range(4):
                sides[4 * kept + side] = sides[4 * index + side]
            order[kept], kept = order[index], kept + 1
    return kept


class TunedBoxSelector(BoxSelector):
    _makers: Sequence[TunedBoxMaker]

    def _select(self, index: int, found: Candidates, shape: tuple[int, int]) -> tuple:
        model, maker, count = self._models[index], self._makers[index], len(found.scores)
        (keys, placements), scores = maker.arrange(found), np.ascontiguousarray(found.scores)
        order = np.lexsort((*keys, -scores))
        boxes, seen = np.empty((count, 4)), np.empty(2 * count + 1, np.int64)
        results = boxes, np.empty((placements.shape[1], 4))
        count, touched = _make_ranked(
            keys, placements, maker.tables, shape[::-1], order, seen, results
        )
        heads = np.empty((shape[0] // BUCKET + 1, shape[1] // BUCKET + 1), np.int64)
        scratch = heads, np.empty(2 * touched, np.int64), seen, np.empty(5 * count)
        count = _keep(boxes[:count], scores, order, (model.overlap, model.box_voting), scratch)
        kept = order[:count]
        parts = maker.boxes_of(keys, placements, kept, shape)[1]
        return boxes[:count], scores[kept], keys[0][kept], parts
