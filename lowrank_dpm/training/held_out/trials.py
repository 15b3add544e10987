"""Quick trials that tell from held-out images whether colour and turned copies will help.

Both look at boxes stretched to a small square, so they take a second or two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps
from lowrank_dpm.channels import Features
from lowrank_dpm.datasets import Sample
from lowrank_dpm.detector.monochrome import is_monochrome
from lowrank_dpm.support.regression import ridge
from lowrank_dpm.training.data.crops import stretched
from lowrank_dpm.training.data.folds import deal
from lowrank_dpm.training.data.layout import CELL_SIZE
from lowrank_dpm.training.data.objects import TrainingSet
from lowrank_dpm.training.settings import TrainingSettings
from lowrank_dpm.training.svm.mining import BACKGROUND_OVERLAP
from lowrank_dpm.training.workers import Workers, crop_backend

UPRIGHT, HALF_TURNS, ALL_TURNS = (0,), (0, 2), (0, 1, 2, 3)

_WINDOW = (6, 6)
_MOST_OBJECTS, _MOST_PER_IMAGE = 200, 8
_FEWEST_IMAGES = 5
"""With objects in fewer, a trial tells nothing, and the model is plain and upright."""
_BACKGROUND_PER_OBJECT = 4
_PENALTY = 10.0
_COLOUR_GAIN = -0.03
"""The least share by which colour must lower the held-out error. A full model gains more from it
than the trial's rigid one does, and still gains where that loses a little."""
_KEPT_IF_TURNED = 0.8
"""Objects with no upright keep about 0.9 of their score when turned, and animals under 0.8."""


class _Views(NamedTuple):
    """The features of some objects and of the background around them, as rows."""

    images: np.ndarray
    signs: np.ndarray
    is_of_one_hue: np.ndarray
    """For each image, whether a detector would take it for a grey one."""
    plain: np.ndarray
    coloured: np.ndarray
    turned: np.ndarray
    """(objects, 4 turns, features): the objects' plain ones."""

    def held_out_scores(self, features: np.ndarray, of: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Scores of `of`, one entry for each row, by ridge classifiers that lacked its image."""
        centre, scores = features.mean(axis=0), np.zeros(of.shape[:-1])
        for fold in deal(np.unique(self.images).tolist()):
            is_held = np.isin(self.images, fold)
            fitted = np.insert(features[~is_held] - centre, 0, 1, axis=1)
            weights = ridge(fitted, self.signs[~is_held], _PENALTY)
            scores[is_held[rows]] = (of[is_held[rows]] - centre) @ weights[1:] + weights[0]
        return scores


def run_trials(
    training_sets: Sequence[TrainingSet], settings: TrainingSettings, workers: Workers
) -> tuple[Features, list[Sequence[int]]]:
    """The features, and each label's quarter turns, unless the settings say.

    Colour is for all labels or for none, so that they share one pyramid.
    """
    gains, kept = [], {}
    for each in training_sets if None in (settings.colour, settings.turns) else ():
        if len(np.unique(each.objects.images)) >= _FEWEST_IMAGES:
            views = _sample_views(each, settings.seed, workers)
            gains.append(colour_gain(views))
            kept[each.label] = kept_if_turned(views)

    def turns_of(label: str) -> Sequence[int]:
        if settings.turns is not None or settings.tilt or label not in kept:
            return ALL_TURNS if settings.turns else UPRIGHT
        # The labels of one data set mostly lie alike, and a few objects may all lie one way.
        shares = (kept[label] + np.mean(list(kept.values()), axis=0)) / 2
        if shares.mean() >= _KEPT_IF_TURNED:
            return ALL_TURNS
        return HALF_TURNS if shares[1] >= (1 + _KEPT_IF_TURNED) / 2 else UPRIGHT

    helps = bool(gains and np.mean(gains) > _COLOUR_GAIN)
    colour = helps if settings.colour is None else settings.colour
    return Features(colour), [turns_of(each.label) for each in training_sets]


def colour_gain(views: _Views) -> float:
    """The share by which colour lowers the error of a linear classifier on held-out images."""
    if views.is_of_one_hue.mean() > 0.5:
        return -1.0
    everything = np.arange(len(views.signs))
    scores = (views.held_out_scores(x, x, everything) for x in (views.plain, views.coloured))
    plain, coloured = (np.square(np.maximum(1 - views.signs * each, 0)).sum() for each in scores)
    return 1 - coloured / max(plain, 1e-9)


def kept_if_turned(views: _Views) -> np.ndarray:
    """How much of their lead over the background held-out objects keep after 1 to 3 turns.

    If they keep it all, the objects have no upright, and a turned one is as good as a new one.
    """
    is_object = views.signs > 0
    if is_object.all():
        return np.zeros(3)
    # Which way an object faces is left to the mirror pairs, and would only add noise here.
    plain, turned = map(_symmetric, (views.plain, views.turned))
    background = views.held_out_scores(plain, plain[~is_object], ~is_object).mean()
    leads = views.held_out_scores(plain, turned, is_object).mean(axis=0) - background
    return leads[1:] / leads[0] if leads[0] > 0 else np.zeros(3)


def _symmetric(features: np.ndarray) -> np.ndarray:
    cells = features.reshape(*features.shape[:-1], *_WINDOW, -1)
    return (cells + Features.HOG.mirrored(cells)).reshape(features.shape) / 2


def _sample_views(training_set: TrainingSet, seed: int, workers: Workers) -> _Views:
    objects, rng, jobs, count = training_set.objects, np.random.default_rng(seed), [], 0
    for image in rng.permutation(np.unique(objects.images)).tolist():
        boxes = rng.permutation(objects.boxes[objects.images == image])[:_MOST_PER_IMAGE]
        jobs.append((image, training_set.data[image], boxes))
        if (count := count + len(boxes)) >= _MOST_OBJECTS:
            break
    task = "Trying colour and turns"
    views = workers.gather(task, _views_of, (training_set.label, seed), jobs)
    return _Views(*map(np.concatenate, zip(*views, strict=True)))


def _views_of(shared: tuple[str, int], job: tuple[int, Sample, np.ndarray]) -> _Views:
    (label, seed), (image, sample, boxes) = shared, job
    hog, pixels = crop_backend().hog, sample.read()
    background = _background(sample, label, boxes, np.random.default_rng([seed, image]))
    crops = [stretched(pixels, box, 0, _WINDOW) for box in (*boxes, *background)]
    plain, coloured = (
        np.array([hog(crop, CELL_SIZE, features).ravel() for crop in crops])
        for features in Features
    )
    turned = [
        hog(np.rot90(crop, turn), CELL_SIZE) for crop in crops[: len(boxes)] for turn in ALL_TURNS
    ]
    signs = np.where(np.arange(len(crops)) < len(boxes), 1.0, -1.0)
    return _Views(
        np.full(len(crops), image),
        signs,
        np.array([is_monochrome(pixels)]),
        plain,
        coloured,
        np.reshape(turned, (len(boxes), 4, -1)),
    )


def _background(
    sample: Sample, label: str, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The boxes of other labels, and boxes of the objects' shapes at random places."""
    count, limits = _BACKGROUND_PER_OBJECT * len(boxes), np.array(sample.image_size)
    sides = rng.choice(boxes[:, 2:] - boxes[:, :2], 4 * count) * rng.uniform(0.4, 1, (4 * count, 1))
    corners = rng.random(sides.shape) * (limits - sides)
    others = rng.permutation(sample.boxes[sample.labels != label])[: count // 2]
    tried = np.vstack(
        [np.clip(others, 0, np.tile(limits, 2)), np.hstack([corners, corners + sides])]
    )
    is_apart = best_overlaps(tried, sample.only(label).boxes)[1] < BACKGROUND_OVERLAP
    return tried[is_apart & (tried[:, 2:] - tried[:, :2] >= 1).all(axis=1)][:count]
