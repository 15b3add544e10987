"""The benchmarks' protocols: how each judges one image, and sums up a curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import MIN_OVERLAP
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.evaluation.matching import match_best_free, match_detections

_CALTECH_MIN_OBJECT_HEIGHT = 50
_CALTECH_MIN_DETECTION_HEIGHT = 40
_CALTECH_MIN_VISIBLE = 0.65
_CALTECH_ASPECT = 0.41
_CALTECH_BORDER = 5
_COCO_MAX_DETECTIONS = 100
_COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)


class Verdict(NamedTuple):
    """One label in one image.

    Attributes:
        scores: (n,) of the detections that the metric looks at.
        outcomes: (overlaps, n), their `Outcome` at each of the metric's overlaps, 0.5 first.
        boxes: (n, 4) of those detections.
        objects: The boxes that there were to find.
    """

    scores: np.ndarray
    outcomes: np.ndarray
    boxes: np.ndarray
    objects: np.ndarray


Judge = Callable[[np.ndarray, np.ndarray, Sample], Verdict]
"""Judges boxes and their falling scores against an image's boxes of one label."""


@dataclass(frozen=True)
class Metric:
    """A benchmark's protocol."""

    judge: Judge
    ap: Callable[[Curve], float]
    has_miss_rate: bool = False


def _judge_voc(boxes: np.ndarray, scores: np.ndarray, truth: Sample) -> Verdict:
    outcomes = match_detections(boxes, scores, truth)[None]
    return Verdict(scores, outcomes, boxes, truth.boxes[~truth.ignore])


def _judge_caltech(boxes: np.ndarray, scores: np.ndarray, truth: Sample) -> Verdict:
    tall = _heights(boxes) >= _CALTECH_MIN_DETECTION_HEIGHT
    boxes, scores = _standard_width(boxes[tall]), scores[tall]
    wanted = (
        ~truth.ignore
        & (_heights(truth.boxes) >= _CALTECH_MIN_OBJECT_HEIGHT)
        & (truth.visible >= _CALTECH_MIN_VISIBLE)
        & (truth.boxes[:, :2] >= _CALTECH_BORDER).all(axis=1)
        & (truth.boxes[:, 2:] + _CALTECH_BORDER <= truth.image_size).all(axis=1)
    )
    objects = _standard_width(truth.boxes[wanted])

    none, overlaps = np.zeros(len(objects), bool), np.array([MIN_OVERLAP])
    outcomes = match_best_free(boxes, objects, none, truth.boxes[~wanted], overlaps)
    return Verdict(scores, outcomes, boxes, objects)


def _heights(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 3] - boxes[:, 1]


def _standard_width(boxes: np.ndarray) -> np.ndarray:
    centres, half = (boxes[:, 0] + boxes[:, 2]) / 2, _CALTECH_ASPECT * _heights(boxes) / 2
    return np.stack([centres - half, boxes[:, 1], centres + half, boxes[:, 3]], axis=1)


def _judge_coco(boxes: np.ndarray, scores: np.ndarray, truth: Sample) -> Verdict:
    boxes, scores = boxes[:_COCO_MAX_DETECTIONS], scores[:_COCO_MAX_DETECTIONS]
    single, crowds = truth.where(~truth.crowd), truth.boxes[truth.crowd]
    outcomes = match_best_free(boxes, single.boxes, single.ignore, crowds, _COCO_OVERLAPS)
    return Verdict(scores, outcomes, boxes, truth.boxes[~truth.ignore])


# Each benchmark's recalls are rounded as its own code rounds them.
METRICS = {
    "voc2007": Metric(_judge_voc, partial(Curve.sampled_ap, recalls=np.arange(11) / 10)),
    "all-point": Metric(_judge_voc, Curve.all_point_ap),
    "coco": Metric(_judge_coco, partial(Curve.sampled_ap, recalls=np.linspace(0, 1, 101))),
    "caltech": Metric(_judge_caltech, Curve.all_point_ap, has_miss_rate=True),
}
