"""Soft NMS, after Bodla et al. 2017: a box that a better one overlaps is lowered, and not dropped.

So a clear object is still found where another stands before it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lowrank_dpm.boxes import Detections, coverage
from lowrank_dpm.scores import BACKGROUND_SCORE
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.checks import check_number

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.training.held_out.results import HeldOut

_STRENGTH = 0.6
_HARD_OVERLAP, _SOFT_OVERLAP = 0.7, 0.25
"""A box that a better one covers by over the first is dropped, and by over the second, lowered."""


class SoftNms(Stage[float]):
    """It only lowers scores, so the search need go no further down than the threshold.

    A box loses the better one's height, times the record, times the sum of the cubes of the shares
    by which each covers the other.
    """

    name, record_type = "soft_nms", float | None
    order, joins_labels, least_gain, is_part_of_nms = 9, False, 1.5, True

    @staticmethod
    def checked(record: Any) -> float:
        check_number("soft_nms", record, 0, 10)
        return float(record)

    def apply(self, found: Detections, pixels: Array) -> Detections:
        scores = found.scores.copy()
        for index, strength in self.records.items():
            rows = found.class_ids == index
            scores[rows] = _lowered(found.boxes[rows], scores[rows], strength, self.backend)
        return replace(found, scores=scores).sorted()

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[float, "HeldOut"]]:
        [own] = held_out
        overlap, found = max(own.model.overlap, _HARD_OVERLAP), {}
        loose = own.with_found(own.before_nms).after_nms(overlap, own.model.box_voting)
        for image, each in loose.found.items():
            scores = _lowered(*each, _STRENGTH, own.backend)
            found[image] = each._replace(scores=scores).where(np.argsort(-scores, kind="stable"))
        return [(_STRENGTH, own.with_found(found).with_fields(overlap=overlap))]


def _lowered(
    boxes: np.ndarray, scores: np.ndarray, strength: float, backend: "Backend"
) -> np.ndarray:
    """Each round settles the best box of every cluster, and lowers the others by that one."""
    boxes, scores = boxes.astype(float), scores.copy()
    waiting = np.arange(len(boxes))
    while len(waiting := waiting[scores[waiting] > BACKGROUND_SCORE]) > 1:
        waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
        best = waiting[backend.suppressors_many([boxes[waiting]], [_SOFT_OVERLAP])[0]]
        waiting, best = waiting[best != waiting], best[best != waiting]
        own, better = boxes[waiting], boxes[best]
        shares = coverage(own, better) ** 3 + coverage(better, own) ** 3
        scores[waiting] -= strength * shares * (scores[best] - BACKGROUND_SCORE)
    return scores
