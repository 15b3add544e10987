"""The box refiner: a ridge regression from the features around a box to the object's own box."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import Sample
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.engine.boxes import clip
from lowrank_dpm.engine.finishing import CROP_CELL, crop_around, moved_boxes
from lowrank_dpm.evaluation.matching import best_overlaps
from lowrank_dpm.learning.workers import Workers
from lowrank_dpm.model import CHANNELS
from lowrank_dpm.model.structure import REFINER_CELLS
from lowrank_dpm.training.folds import ScoredBoxes
from lowrank_dpm.training.held_out import HeldOut
from lowrank_dpm.training.problem import CROP_BACKEND, TrainingProblem

_FEATURES = REFINER_CELLS**2 * CHANNELS
_EXAMPLES, _MOST_PER_OBJECT = 3000, 40
_SPREADS = (0.04, 0.1, 0.18)
"""Examples are objects' boxes with their sides moved by about these shares."""
_LEAST_OVERLAP = 0.35
_RIDGE = 3.0
"""In the mean squared length of an example."""
_TRIED_PER_IMAGE, _TRIED_PER_OBJECT = 4, 2


class _Plan(NamedTuple):
    per_object: float
    colour: bool
    mirror: bool
    turns: Sequence[int]
    seed: int


class _CropFeatures(NamedTuple):
    """One image's examples, the moves that would mend them, and its detections' features."""

    features: np.ndarray
    moves: np.ndarray
    of_detections: np.ndarray


def fit_box_refiner(
    problem: TrainingProblem,
    held_out: HeldOut,
    folds: Sequence[np.ndarray],
    overlap: float,
    workers: Workers,
) -> tuple[np.ndarray | None, HeldOut]:
    """A refiner and the detections after it; or None and the same ones, if it does not help.

    Each fold's detections are moved by a refiner that was fitted without that fold.
    """
    data, settings = problem.training_set.data, problem.settings
    plan = _Plan(
        min(_EXAMPLES / problem.object_count, _MOST_PER_OBJECT),
        problem.colour,
        settings.mirror,
        np.unique(problem.objects.turns).tolist(),
        settings.seed,
    )
    images = sorted({*problem.objects.images.tolist(), *held_out.found})
    none = ScoredBoxes(np.empty((0, 4)), np.empty(0))
    jobs = [(i, data[i].only(problem.label), held_out.found.get(i, none).boxes) for i in images]
    views = dict(zip(images, workers.gather("Refining boxes", _views, plan, jobs), strict=True))
    features, moves, _ = map(np.concatenate, zip(*views.values(), strict=True))
    owners = np.repeat(images, [len(each.moves) for each in views.values()])

    found = {}
    for fold in folds:
        refiner = _ridge(features[kept := ~np.isin(owners, fold)], moves[kept])
        for image in held_out.found.keys() & fold.tolist():
            (boxes, scores), seen = held_out.found[image], views[image].of_detections
            moved = moved_boxes(boxes[: len(seen)], seen, refiner, data[image].image_size[::-1])
            found[image] = ScoredBoxes(np.vstack([moved, boxes[len(seen) :]]), scores)
    refined = replace(held_out, found=found).thinned(overlap, voting=False)
    # It takes time for each detection, so a doubtful gain is not enough.
    if refined.merit < held_out.merit + 1.5 * held_out.chance:
        return None, held_out
    return _ridge(features, moves), refined


def _views(plan: _Plan, job: tuple[int, Sample, np.ndarray]) -> _CropFeatures:
    image, sample, detections = job
    engine, pixels = get_backend(CROP_BACKEND).compile([], SearchOptions(threads=1)), sample.read()
    rng = np.random.default_rng([plan.seed, image])
    objects, _ = clip(sample.boxes[~sample.ignore], pixels.shape[:2])
    detections = detections[: _TRIED_PER_IMAGE + _TRIED_PER_OBJECT * len(objects)]
    copies = objects.repeat((plan.per_object + rng.random(len(objects))).astype(int), axis=0)
    spreads = rng.choice(_SPREADS, (len(copies), 1)) * _sides(copies)
    boxes, whole = clip(np.vstack([rng.normal(copies, spreads), detections]), pixels.shape[:2])
    nearest, overlaps = best_overlaps(boxes, objects)
    near = whole & (overlaps > _LEAST_OVERLAP)
    boxes, crops = boxes[near], []
    moves = (objects[nearest[near]] - boxes) / _sides(boxes)
    for box, move in zip(boxes, moves, strict=True):
        crop = crop_around(pixels, box)
        if plan.mirror and rng.random() < 0.5:
            crop, move[:] = crop[:, ::-1], move[[2, 1, 0, 3]] * (-1, 1, -1, 1)
        for _ in range(rng.choice(plan.turns)):
            crop, move[:] = np.rot90(crop), move[[1, 2, 3, 0]] * (1, -1, 1, -1)
        crops.append(crop)
    crops += [crop_around(pixels, box) for box in detections]
    cells = [engine.hog(crop, CROP_CELL, plan.colour) for crop in crops]
    features = np.array(cells, np.float32).reshape(-1, _FEATURES)
    return _CropFeatures(features[: len(moves)], moves, features[len(moves) :])


def _sides(boxes: np.ndarray) -> np.ndarray:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _ridge(features: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """In float64, so that the order of BLAS's sums is lost in rounding to float32."""
    if len(moves) < 2:
        return np.zeros((4, _FEATURES + 1), np.float32)
    centre = features.mean(axis=0, dtype=float)
    centred = features - centre
    products = centred.T @ centred
    products += (_RIDGE * products.trace() / len(moves) + 1e-6) * np.eye(_FEATURES)
    slopes = linalg.solve(products, centred.T @ moves, assume_a="pos").T
    return np.column_stack([slopes, moves.mean(axis=0) - slopes @ centre]).astype(np.float32)
