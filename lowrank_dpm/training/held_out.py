"""One label's detections in held-out images, and the NMS that suits them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.evaluation import Curve, match_detections
from lowrank_dpm.evaluation.matching import MIN_OVERLAP
from lowrank_dpm.learning.held_out import curve_of
from lowrank_dpm.training.folds import ByImage, ScoredBoxes
from lowrank_dpm.training.problem import CROP_BACKEND

_OVERLAPS = (0.4, 0.3, 0.5, 0.6, 0.7, 0.8)
_CHANCE = 0.12
_MATCHES = (0.4, 0.5, 0.6)


@dataclass(frozen=True)
class HeldOut:
    """What a label's models found in the images of the data that they had not seen."""

    label: str
    data: Dataset
    found: ByImage

    def __iter__(self) -> Iterator[tuple[Sample, ScoredBoxes]]:
        """Each image with the label's boxes, and the detections in it."""
        return ((self.data[image].only(self.label), own) for image, own in self.found.items())

    @cached_property
    def curve(self) -> Curve:
        return self._curve_at(MIN_OVERLAP)

    @property
    def merit(self) -> float:
        """The AP at several overlaps, which hangs less on single boxes than that at one."""
        return float(np.mean([self._curve_at(overlap).all_point_ap() for overlap in _MATCHES]))

    @property
    def chance(self) -> float:
        """The merit by which one choice may beat another by chance."""
        return _CHANCE / math.sqrt(max(self.curve.objects, 1))

    def _curve_at(self, overlap: float) -> Curve:
        pairs = list(self)
        judged = [(own.scores, match_detections(*own, sample, overlap)) for sample, own in pairs]
        return curve_of([sample for sample, _ in pairs], judged)

    @property
    def ap(self) -> float:
        return self.curve.all_point_ap()

    def thinned(self, overlap: float, voting: bool) -> "HeldOut":
        engine, found = get_backend(CROP_BACKEND).compile([], SearchOptions(threads=1)), {}
        for image, (boxes, scores) in self.found.items():
            kept, boxes = engine.thinned(boxes.astype(float), scores if voting else None, overlap)
            found[image] = ScoredBoxes(boxes, scores[kept])
        return replace(self, found=found)


def choose_nms(held_out: HeldOut) -> tuple[float, bool]:
    """The overlap and the box voting: those that suit most objects, unless others clearly win."""
    merits = np.array([held_out.thinned(overlap, voting=True).merit for overlap in _OVERLAPS])
    chance = held_out.chance
    best = merits.argmax() if merits.max() > merits[0] + chance / 2 else 0
    without_voting = held_out.thinned(_OVERLAPS[best], voting=False).merit
    return _OVERLAPS[best], bool(without_voting < merits[best] + 2 * chance)
