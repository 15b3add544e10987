"""One label's model, and what it finds in images that its weights were not fitted to."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import MIN_OVERLAP
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.detector import Detector
from lowrank_dpm.evaluation import Curve, Outcome, match_detections
from lowrank_dpm.model import Model
from lowrank_dpm.training.cascade.quick import sped_up
from lowrank_dpm.training.data.folds import deal
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.workers import Workers, crop_backend

_CHANCE = 0.12
_MATCHES = (0.4, 0.5, 0.6)
_MINED_LEVELS = 4


class ScoredBoxes(NamedTuple):
    """One label's boxes in one image, best first."""

    boxes: np.ndarray
    scores: np.ndarray

    def where(self, keep: np.ndarray) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes[keep], self.scores[keep])


class _Scorer(Protocol):
    def rescored(self, scores: np.ndarray, inputs: np.ndarray, /) -> np.ndarray: ...


Scorer = TypeVar("Scorer", bound=_Scorer)
ByImage = dict[int, ScoredBoxes]
"""By the index of the image."""


@dataclass(frozen=True)
class HeldOut:
    """What a choice or a stage is fitted to, and judged by.

    Attributes:
        model: As far as it has been made. It has learned from every image.
        found: What copies of it found in the images that each was solved without.
        problem: What the model was learned from.
        workers: For further passes over the images.
        before_nms: What `found` was at first, for a stage that thins it in another way.
    """

    model: Model
    found: ByImage
    problem: TrainingProblem
    workers: Workers
    before_nms: ByImage = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.model.label

    @property
    def data(self) -> Dataset:
        return self.problem.training_set.data

    @property
    def backend(self) -> Backend:
        return crop_backend()

    @property
    def folds(self) -> list[list[int]]:
        """A stage judges itself on each of these after it was fitted without that one."""
        return deal(sorted(self.found))

    def __iter__(self) -> Iterator[tuple[Sample, ScoredBoxes]]:
        """Each image with the label's boxes, and the detections in it."""
        return ((self.data[image].only(self.label), own) for image, own in self.found.items())

    def detector(self, searches: int, overlap: float) -> Detector:
        """For mining: on few scales, down to the floor, and fast if so many searches repay that."""
        coarse = replace(self.model, levels_per_octave=_MINED_LEVELS)
        fast = sped_up(coarse, self.data, searches, coarse.floor, self.workers)
        return self.workers.detector(fast, threshold=fast.floor, overlap=overlap)

    def hits(self, image: int) -> tuple[np.ndarray, np.ndarray]:
        """Which of an image's detections count, and which found an object."""
        outcomes = match_detections(*self.found[image], self.data[image].only(self.label))
        return outcomes != Outcome.IGNORED, outcomes == Outcome.HIT

    @cached_property
    def curve(self) -> Curve:
        return self._curve_at(MIN_OVERLAP)

    @property
    def ap(self) -> float:
        return self.curve.all_point_ap()

    @cached_property
    def merit(self) -> float:
        """The AP at several overlaps, which hangs less on single boxes than that at one."""
        return float(np.mean([self._curve_at(overlap).all_point_ap() for overlap in _MATCHES]))

    @property
    def chance(self) -> float:
        """The merit by which one choice may beat another by chance."""
        return _CHANCE / math.sqrt(max(self.curve.objects, 1))

    def with_found(self, found: ByImage) -> Self:
        return replace(self, found=found)

    def with_fields(self, **changes: Any) -> Self:
        """A copy whose model has these fields changed."""
        return replace(self, model=replace(self.model, **changes))

    def rescored_by_folds(
        self,
        inputs: dict[int, np.ndarray],
        fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Scorer],
    ) -> tuple[Scorer, Self]:
        """A scorer fitted to all the images, and each fold as scored by one fitted to the others.

        Args:
            inputs: For some images, a row for each detection.
            fit: Makes a scorer from the scores and inputs of detections, and which are hits.
        """
        rows = []
        for image, own in inputs.items():
            counts, hits = self.hits(image)
            columns = np.full(len(own), image), self.found[image].scores, own, hits
            rows.append([column[counts] for column in columns])
        owners, *judged = map(np.concatenate, zip(*rows, strict=True))
        found = dict(self.found)
        for fold in self.folds:
            scorer = fit(*(column[~np.isin(owners, fold)] for column in judged))
            for image in inputs.keys() & fold:
                scores = scorer.rescored(found[image].scores, inputs[image])
                found[image] = found[image]._replace(scores=scores).where(np.argsort(-scores))
        return fit(*judged), self.with_found(found)

    def after_nms(self, overlap: float, voting: bool = False) -> Self:
        found = {}
        for image, (boxes, scores) in self.found.items():
            kept, boxes = self.backend.nms(boxes.astype(float), overlap, scores if voting else None)
            found[image] = ScoredBoxes(boxes, scores[kept])
        return self.with_found(found)

    def _curve_at(self, overlap: float) -> Curve:
        pairs = list(self)
        judged = [(own.scores, match_detections(*own, sample, overlap)) for sample, own in pairs]
        scores, outcomes = map(np.concatenate, zip(([], []), *judged, strict=True))
        objects = sum(int((~sample.ignore).sum()) for sample, _ in pairs)
        return Curve.of(scores, outcomes, objects, max(len(pairs), 1))
