"""Rivals: labels that never cover the same object, so that a king is not also a queen."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowrank_dpm.boxes import MIN_OVERLAP, Detections, best_overlaps, iou
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.support.arrays import Array

if TYPE_CHECKING:
    from lowrank_dpm.training.held_out.results import HeldOut

_ANNOTATION_SLIPS = 0.01
"""This share of the rarer label's boxes may lie on the other's by mistake."""


class Rivals(Stage[tuple[str, ...]]):
    """Drops a box on which a rival label scores higher, and over its own operating point."""

    name, record_type, no_record = "rivals", tuple[str, ...], ()
    # AP counts a second label on an object as a second chance, but users count it as a mistake.
    order, joins_labels, least_gain = 30, True, -4.0

    @staticmethod
    def checked(record: Any) -> tuple[str, ...]:
        return tuple(map(str, record))

    def apply(self, found: Detections, pixels: Array) -> Detections:
        if len(found) < 2 or len(self.models) < 2:
            return found
        labels = [model.label for model in self.models]
        is_rival = _table(labels, [self.records.get(index, ()) for index in range(len(labels))])
        points = np.array([model.operating_point for model in self.models])
        is_sure = found.scores > points[found.class_ids]
        return found[_unopposed(found.boxes, found.class_ids, is_sure, is_rival)]

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[tuple[str, ...], "HeldOut"]]:
        records = _annotated_rivals(held_out)
        if not any(records):
            return []
        is_rival = _table([each.label for each in held_out], records)
        points = np.array([each.model.operating_point for each in held_out])
        after = [dict(each.found) for each in held_out]
        for image in set.intersection(*map(set, after)):
            boxes, scores = map(np.concatenate, zip(*(own[image] for own in after), strict=True))
            owners = np.repeat(range(len(after)), [len(own[image].scores) for own in after])
            order, keep = np.argsort(-scores, kind="stable"), np.empty(len(scores), bool)
            is_sure = scores > points[owners]
            keep[order] = _unopposed(boxes[order], owners[order], is_sure[order], is_rival)
            for index, own in enumerate(after):
                own[image] = own[image].where(keep[owners == index])
        changed = (each.with_found(own) for each, own in zip(held_out, after, strict=True))
        return list(zip(records, changed, strict=True))


def _table(labels: Sequence[str], records: Sequence[tuple[str, ...]]) -> np.ndarray:
    return np.array([[label in rivals for label in labels] for rivals in records])


def _unopposed(
    boxes: np.ndarray, owners: np.ndarray, is_sure: np.ndarray, is_rival: np.ndarray
) -> np.ndarray:
    """Which of the boxes, sorted best first, lie under no sure box of a rival."""
    keep = np.ones(len(boxes), bool)
    for row in np.flatnonzero(is_sure).tolist():
        if keep[row]:
            later = row + 1 + np.flatnonzero(is_rival[owners[row + 1 :], owners[row]])
            keep[later[iou(boxes[later], boxes[row]) >= MIN_OVERLAP]] = False
    return keep


def _annotated_rivals(held_out: Sequence["HeldOut"]) -> list[tuple[str, ...]]:
    labels = [each.label for each in held_out]
    counts, shared = Counter[str](), Counter[tuple[str, str]]()
    for sample in held_out[0].data:
        counts.update(names := sample.labels.tolist())
        for label in set(names).intersection(labels):
            is_on = best_overlaps(sample.boxes, sample.only(label).boxes)[1] >= MIN_OVERLAP
            shared.update((label, other) for other in sample.labels[is_on].tolist())

    def are_rivals(one: str, other: str) -> bool:
        together = max(shared[one, other], shared[other, one])
        return one != other and together <= _ANNOTATION_SLIPS * min(counts[one], counts[other])

    return [tuple(other for other in labels if are_rivals(one, other)) for one in labels]
