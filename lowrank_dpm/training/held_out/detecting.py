"""Detections in images that the weights were not fitted to.

The final SVM is solved again without one fold's examples, which takes seconds, and that model is
run on the fold. So no image is lost to training.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lowrank_dpm.datasets import Sample
from lowrank_dpm.detector import Detector
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.training.cascade.quick import sped_up
from lowrank_dpm.training.data.layout import MANY_IMAGES
from lowrank_dpm.training.held_out.results import ByImage, HeldOut, ScoredBoxes
from lowrank_dpm.training.svm.label_run import LabelRun
from lowrank_dpm.training.svm.mixture import Learner, optimise
from lowrank_dpm.training.workers import Workers

LOWEST = -1.05
"""Background crowds against the margin at -1, so little under this is worth keeping."""

_TOLERANCE = 0.02
_MOST_LEVELS = 5
"""For each octave, where folds are too small for a cascade. More would find the same objects."""
_NEAR_COPIES = 0.93
"""NMS at this overlap leaves enough boxes to try any other on."""
_BOXES_PER_IMAGE, _BOXES_PER_OBJECT = 150, 60


def detect_held_out(
    runs: Sequence[LabelRun], folds: Sequence[list[int]], workers: Workers
) -> list[HeldOut]:
    """What each label's model finds in the folds that it can be solved without."""
    data, total, done = runs[0].problem.training_set.data, sum(map(len, folds)), 0
    by_label: dict[str, ByImage] = {run.problem.label: {} for run in runs}
    for fold in folds:
        solved = map_all(partial(_without, fold, workers.threads), runs, workers.threads)
        if models := [model for model in solved if model is not None]:
            fast = [sped_up(model, data, len(fold), LOWEST, workers) for model in models]
            detector = workers.detector(fast, threshold=LOWEST, overlap=_NEAR_COPIES)
            samples = map(data.__getitem__, fold)
            for image, found in zip(fold, workers.map(_detect, detector, samples), strict=True):
                for model, own in zip(models, found, strict=True):
                    by_label[model.label][image] = own
                workers.report("Measuring on held-out images", done := done + 1, total)
    return [
        HeldOut(_model(run, run.state.learners), by_label[run.problem.label], run.problem, workers)
        for run in runs
    ]


def _without(fold: list[int], threads: int, run: LabelRun) -> Model | None:
    learners = [learner.without(fold) for learner in run.state.learners]
    if not (learners := [learner for learner in learners if learner.has_both_classes]):
        return None
    optimise(learners, run.problem.c, 0, _TOLERANCE, threads, balancings=1)
    model = _model(run, learners)
    if len(run.problem.training_set.data) >= MANY_IMAGES:
        return model
    return replace(model, levels_per_octave=min(model.levels_per_octave, _MOST_LEVELS))


def _model(run: LabelRun, learners: Sequence[Learner]) -> Model:
    levels = run.problem.settings.levels_per_octave
    return replace(run.problem.model(learners), levels_per_octave=levels)


def _detect(detector: Detector, sample: Sample) -> list[ScoredBoxes]:
    found, by_model = detector.detect(sample.read()), []
    for index, model in enumerate(detector.models):
        most = _BOXES_PER_IMAGE + _BOXES_PER_OBJECT * np.count_nonzero(sample.labels == model.label)
        rows = np.flatnonzero(found.class_ids == index)[:most]
        by_model.append(ScoredBoxes(found.boxes[rows], found.scores[rows]))
    return by_model
