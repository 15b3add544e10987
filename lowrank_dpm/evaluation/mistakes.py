"""What a detector gets right and wrong at the threshold that it is used at."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import MIN_OVERLAP, best_overlaps, iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.evaluation.matching import Outcome
from lowrank_dpm.evaluation.metrics import Verdict
from lowrank_dpm.evaluation.thresholds import best_f1_threshold


class OperatingPoint(NamedTuple):
    """One label's figures over its threshold; and the best F1, with the threshold that gives it.

    `best_threshold` is None if no object was found.
    """

    threshold: float
    precision: float
    recall: float
    f1: float
    best_threshold: float | None
    best_f1: float

    @staticmethod
    def of(curve: Curve, threshold: float) -> "OperatingPoint":
        kept = curve.hits[curve.scores > threshold]
        hits, objects = int(kept.sum()), max(curve.objects, 1)
        figures = hits / max(len(kept), 1), hits / objects, curve.f1(hits, len(kept))
        best = best_f1_threshold(curve) if curve.hits.any() else (None, 0.0)
        return OperatingPoint(threshold, *figures, *best)


class Mistake(NamedTuple):
    """A missed object, whose `score` is None, or a false alarm.

    `lies_on` is the label of the other kind of object on which a false alarm lies, if any.
    """

    label: str
    box: tuple[float, ...]
    score: float | None = None
    lies_on: str | None = None


class ImageMistakes(NamedTuple):
    """An image, and all the mistakes in it."""

    sample: Sample
    mistakes: Sequence[Mistake]


def find_mistakes(sample: Sample, label: str, verdict: Verdict, threshold: float) -> list[Mistake]:
    """One label's, in an image that has the boxes of all labels."""
    scores, boxes, wanted = verdict.scores, verdict.boxes, verdict.objects
    outcomes = np.where(scores > threshold, verdict.outcomes[0], Outcome.IGNORED)
    if not (len(wanted) or (outcomes == Outcome.FALSE).any()):
        return []
    missed = np.ones(len(wanted), bool)
    for overlaps in iou(boxes[outcomes == Outcome.HIT, None], wanted):
        missed[np.where(missed, overlaps, -1).argmax()] = False
    mistakes = [Mistake(label, tuple(box)) for box in wanted[missed].tolist()]
    false, others = outcomes == Outcome.FALSE, sample.where(sample.labels != label)
    for box, score, nearest, overlap in zip(
        boxes[false], scores[false], *best_overlaps(boxes[false], others.boxes), strict=True
    ):
        lies_on = str(others.labels[nearest]) if overlap >= MIN_OVERLAP else None
        mistakes.append(Mistake(label, tuple(box.tolist()), float(score), lies_on))
    return mistakes


def worst_first(images: Sequence[ImageMistakes]) -> list[ImageMistakes]:
    """Those with any, by their number of mistakes and then by their surest false alarm."""

    def badness(image: ImageMistakes) -> tuple[int, float]:
        scores = [each.score for each in image.mistakes if each.score is not None]
        return len(image.mistakes), max(scores, default=-np.inf)

    return sorted((image for image in images if image.mistakes), key=badness, reverse=True)


def count_confusions(images: Sequence[ImageMistakes]) -> dict[tuple[str, str], int]:
    pairs = Counter(
        (each.lies_on, each.label) for image in images for each in image.mistakes if each.lies_on
    )
    return dict(pairs.most_common())
