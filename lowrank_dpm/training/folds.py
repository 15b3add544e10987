"""Detections in images that the weights were not fitted to.

The final SVM is solved again without one fold's examples, which takes seconds, and that model is
run on the fold. So no image is lost to training.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.engine import Engine, SearchOptions
from lowrank_dpm.learning.held_out import ENOUGH_IMAGES, LEAST_FOLDS
from lowrank_dpm.learning.workers import Workers
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.training.label_run import LabelRun
from lowrank_dpm.training.mixture import optimise
from lowrank_dpm.training.quick_cascades import sped_up

LOWEST = -1.05
"""Background crowds against the margin at -1, so little under this is worth keeping."""

_ENOUGH_WITH_LABEL = 100
"""More images than usual are held out until so many have the rarest label, up to twice as many."""
_TOLERANCE = 0.02
_NEAR_COPIES = 0.93
"""NMS at this overlap leaves enough boxes to try any other on."""
_BOXES_PER_IMAGE, _BOXES_PER_OBJECT = 150, 60


class ScoredBoxes(NamedTuple):
    """One label's boxes in one image, best first."""

    boxes: np.ndarray
    scores: np.ndarray

    def where(self, keep: np.ndarray | slice) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes[keep], self.scores[keep])


ByImage = dict[int, ScoredBoxes]
"""By the index of the image."""


def choose_folds(data: Dataset, rng: np.random.Generator) -> list[np.ndarray]:
    """Disjoint sets of images, each with its share of every label. A small set has all five."""
    counts = {label: sum(label in sample.labels for sample in data) for label in data.labels}
    by_rarity = sorted(counts, key=counts.__getitem__)
    rarest = [min(map(by_rarity.index, each.labels), default=len(counts)) for each in data]
    order = np.lexsort((rng.random(len(data)), np.array(rarest)))
    count = min(max(LEAST_FOLDS, len(data) // ENOUGH_IMAGES), len(data))
    folds = [np.sort(order[first::count]) for first in range(count)]
    rarest_share = min(counts.values()) / len(data)
    wanted = np.clip(_ENOUGH_WITH_LABEL / max(rarest_share, 1e-9), ENOUGH_IMAGES, 2 * ENOUGH_IMAGES)
    return folds[: np.searchsorted(np.cumsum(list(map(len, folds))), wanted) + 1]


def detect_held_out(
    runs: Sequence[LabelRun], folds: Sequence[np.ndarray], workers: Workers
) -> dict[str, ByImage]:
    """What each label's model finds in the folds that it can be solved without."""
    data, total, done = runs[0].problem.training_set.data, sum(map(len, folds)), 0
    held_out: dict[str, ByImage] = {run.problem.label: {} for run in runs}
    options = SearchOptions(threshold=LOWEST, overlap=_NEAR_COPIES, threads=1)
    for fold in folds:
        solved = map_all(lambda run: _without(run, fold, workers), runs, workers.threads)  # noqa: B023
        if models := [model for model in solved if model is not None]:
            fast = [sped_up(model, data, len(fold), LOWEST, workers) for model in models]
            engine = get_backend(workers.backend).compile(fast, options)
            for image, found in zip(fold, workers.map(_detect, engine, data[fold]), strict=True):
                for model, own in zip(models, found, strict=True):
                    held_out[model.label][int(image)] = own
                workers.report("Measuring on held-out images", done := done + 1, total)
    return held_out


def _without(run: LabelRun, fold: np.ndarray, workers: Workers) -> Model | None:
    learners = [learner.without(fold) for learner in run.state.learners]
    if not (learners := [learner for learner in learners if learner.has_both_classes]):
        return None
    optimise(learners, run.problem.c, 0, _TOLERANCE, workers.threads)
    levels = run.problem.settings.levels_per_octave
    return replace(run.problem.model(learners), levels_per_octave=levels)


def _detect(engine: Engine, sample: Sample) -> list[ScoredBoxes]:
    found, by_model = engine.detect(sample.read()), []
    for index, model in enumerate(engine.models):
        most = _BOXES_PER_IMAGE + _BOXES_PER_OBJECT * np.count_nonzero(sample.labels == model.label)
        rows = np.flatnonzero(found.class_ids == index)[:most]
        by_model.append(ScoredBoxes(found.boxes[rows], found.scores[rows]))
    return by_model
