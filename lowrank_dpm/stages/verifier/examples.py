"""The crops that a verifier learns from: objects, and the false alarms of their own detector."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps, clip, coverage, side_lengths, turned_boxes
from lowrank_dpm.stages.crops import CropShape, jittered
from lowrank_dpm.stages.verifier.variation import varied_once

if TYPE_CHECKING:
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.detector import Detector
    from lowrank_dpm.training.held_out.results import HeldOut

CROP = CropShape(cells=8, cell_size=4, margin=0.45)
FIRST_OVERLAP = 0.6
"""Of the NMS before the verifier."""

_POSITIVES, _MOST_NEGATIVES, _MOST_SEARCHED = 200_000, 700_000, 7000
_SPREADS = (0.03, 0.06, 0.11)
_OBJECT_OVERLAP, _BACKGROUND_OVERLAP = 0.4, 0.25
_TURNED, _BORDERED, _BORDER = 0.15, 0.3, 40
"""The search for hiding also sees turned images, and mirrored borders. These shares of the images
are searched so, for the false alarms that they have."""


class _Plan(NamedTuple):
    detector: "Detector"
    per_object: float
    per_pixel: float
    turns: Sequence[int]
    seed: int


def collect_examples(
    own: "HeldOut", objects: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Crops from the images that are not held out, and the moves that mend their boxes, or NaN."""
    images = [image for image in rng.permutation(len(own.data)).tolist() if image not in own.found]
    searched = images[:_MOST_SEARCHED]
    pixels = sum(math.prod(own.data[image].image_size) for image in searched)
    detector = own.detector(len(searched), FIRST_OVERLAP)
    shares = _POSITIVES / objects, _MOST_NEGATIVES / pixels
    plan = _Plan(detector, *shares, own.problem.turns, own.problem.settings.seed)
    jobs = [(i, own.data[i].only(own.label), n < len(searched)) for n, i in enumerate(images)]
    jobs = [job for job in jobs if job[2] or not job[1].ignore.all()]
    crops, moves = zip(*own.workers.gather("Collecting crops", _examples, plan, jobs), strict=True)
    # One array of them all would double the memory while it is made.
    return [crop for of_image in crops for crop in of_image], np.concatenate(moves)


def _examples(plan: _Plan, job: tuple[int, "Sample", bool]) -> tuple[np.ndarray, np.ndarray]:
    image, sample, is_searched = job
    pixels, rng = sample.read(), np.random.default_rng([plan.seed, image])
    objects, _ = clip(sample.boxes[~sample.ignore], pixels.shape)
    view, found, is_false = pixels, np.empty((0, 4)), np.empty(0, bool)
    if is_searched:
        view, found, is_false = _search(plan.detector, pixels, sample, rng)
    boxes = jittered(objects, plan.per_object, _SPREADS, rng)
    boxes, whole = clip(np.vstack([boxes, found]) if view is pixels else boxes, pixels.shape)
    nearest, overlaps = best_overlaps(boxes, objects)
    near = whole & (overlaps > _OBJECT_OVERLAP)
    moves, crops = (objects[nearest[near]] - boxes[near]) / side_lengths(boxes[near]), []
    for box, move in zip(boxes[near], moves, strict=True):
        crop = CROP.around(pixels, box)
        for _ in range(plan.turns[int(rng.integers(len(plan.turns)))]):
            crop, move[:] = np.rot90(crop), turned_boxes(move, 0)
        crops.append(crop)
    most = math.ceil(plan.per_pixel * math.prod(sample.image_size))
    crops += [CROP.around(view, box) for box in found[is_false][:most]]
    moves = np.vstack([moves, np.full((len(crops) - len(moves), 4), np.nan)])
    return np.array([varied_once(crop, rng) for crop in crops]), moves.astype(np.float32)


def _search(
    detector: "Detector", pixels: np.ndarray, sample: "Sample", rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A view of the image, the boxes found there, and which miss objects and their reflections."""
    known, crowd = sample.boxes, sample.crowd
    if rng.random() < _BORDERED:
        for axis, side in enumerate(pixels.shape[1::-1]):
            across = np.arange(4) % 2 == axis
            reflected = np.where(across, -known[:, [2, 3, 0, 1]], known)
            known = np.vstack([known, reflected, reflected + 2 * side * across])
        known, crowd = known + _BORDER, np.tile(crowd, 9)
        pixels = np.pad(pixels, [(_BORDER, _BORDER)] * 2 + [(0, 0)], "symmetric")
    for _ in range(rng.integers(1, 4) * (rng.random() < _TURNED)):
        pixels, known = np.rot90(pixels).copy(), turned_boxes(known, pixels.shape[1])
    found = detector.detect(pixels).boxes.astype(float)
    is_apart = best_overlaps(found, known)[1] < _BACKGROUND_OVERLAP
    is_apart &= best_overlaps(found, known[crowd], coverage)[1] < _BACKGROUND_OVERLAP
    return pixels, found, is_apart
