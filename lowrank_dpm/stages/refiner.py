"""The box refiner: a ridge regression from the features around a box to the object's own box."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lowrank_dpm.boxes import best_overlaps, clip, mirrored_moves, side_lengths, turned_boxes
from lowrank_dpm.channels import Features
from lowrank_dpm.stages.crops import CropShape, CropStage, jittered, moved
from lowrank_dpm.support.frozen import frozen_array
from lowrank_dpm.support.regression import ridge

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.training.held_out.results import HeldOut

CROP = CropShape(cells=6, cell_size=8, margin=0.23)
INPUTS = CROP.inputs

_EXAMPLES, _MOST_PER_OBJECT = 3000, 12
_SPREADS = (0.04, 0.1, 0.18)
"""Examples are objects' boxes with their sides moved by about these shares."""
_LEAST_OVERLAP = 0.35
_PENALTY = 3.0
"""In the mean squared length of an example."""
_TRIED_PER_IMAGE, _TRIED_PER_OBJECT = 4, 2


class BoxRefiner(CropStage[np.ndarray]):
    """Moves the sides of each box, and drops those that then fall on a better one.

    The record is (4, inputs + 1). Rows move x1, y1, x2 and y2; columns weigh the features of a
    crop around the box, and then a constant.
    """

    name, record_type, crop = "box_refiner", np.ndarray | None, CROP
    order, joins_labels, least_gain = 10, False, 1.5

    @staticmethod
    def checked(record: Any) -> np.ndarray:
        return frozen_array("box_refiner", record, np.float32, (4, INPUTS + 1))

    @staticmethod
    def judge(record: np.ndarray, inputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        return _moves(inputs, record), scores

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[np.ndarray, "HeldOut"]]:
        [own] = held_out
        problem, found = own.problem, {}
        plan = _Plan(
            own.backend,
            problem.features,
            min(_EXAMPLES / problem.object_count, _MOST_PER_OBJECT),
            problem.settings.mirror,
            problem.turns,
            problem.settings.seed,
        )
        boxes = dict.fromkeys(problem.objects.images.tolist(), np.empty((0, 4)))
        boxes |= {image: each.boxes for image, each in own.found.items()}
        images = sorted(boxes)
        jobs = [(image, own.data[image].only(own.label), boxes[image]) for image in images]
        crops = own.workers.gather("Refining boxes", _image_crops, plan, jobs)
        inputs, moves, _ = map(np.concatenate, zip(*crops, strict=True))
        owners = np.repeat(images, [len(each.moves) for each in crops])
        of_detections = {i: each.of_detections for i, each in zip(images, crops, strict=True)}
        for fold in own.folds:
            weights = _weights(inputs[kept := ~np.isin(owners, fold)], moves[kept])
            for image in fold:
                seen, shape = of_detections[image], own.data[image].image_size[::-1]
                best, others = np.split(boxes[image], [len(seen)])
                refined = np.vstack([moved(best, _moves(seen, weights), shape), others])
                found[image] = own.found[image]._replace(boxes=refined)
        return [(_weights(inputs, moves), own.with_found(found).after_nms(own.model.overlap))]


def _moves(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.vecdot(inputs[:, None], weights[:, :-1]) + weights[:, -1]


class _Plan(NamedTuple):
    backend: "Backend"
    features: Features
    per_object: float
    mirror: bool
    turns: Sequence[int]
    seed: int


class _ImageCrops(NamedTuple):
    """One image's examples, the moves that would mend them, and the inputs of its detections."""

    inputs: np.ndarray
    moves: np.ndarray
    of_detections: np.ndarray


def _image_crops(plan: _Plan, job: tuple[int, "Sample", np.ndarray]) -> _ImageCrops:
    image, sample, detections = job
    pixels, rng = sample.read(), np.random.default_rng([plan.seed, image])
    objects, _ = clip(sample.boxes[~sample.ignore], pixels.shape)
    detections = detections[: _TRIED_PER_IMAGE + _TRIED_PER_OBJECT * len(objects)]
    copies = jittered(objects, plan.per_object, _SPREADS, rng)
    boxes, whole = clip(np.vstack([copies, detections]), pixels.shape)
    nearest, overlaps = best_overlaps(boxes, objects)
    near = whole & (overlaps > _LEAST_OVERLAP)
    boxes, crops = boxes[near], []
    moves = (objects[nearest[near]] - boxes) / side_lengths(boxes)
    for box, move in zip(boxes, moves, strict=True):
        crop = CROP.around(pixels, box)
        if plan.mirror and rng.random() < 0.5:
            crop, move[:] = crop[:, ::-1], mirrored_moves(move)
        for _ in range(rng.choice(plan.turns)):
            crop, move[:] = np.rot90(crop), turned_boxes(move, 0)
        crops.append(crop)
    crops += [CROP.around(pixels, box) for box in detections]
    inputs = CROP.rows(plan.backend, crops, plan.features)
    return _ImageCrops(inputs[: len(moves)], moves, inputs[len(moves) :])


def _weights(inputs: np.ndarray, moves: np.ndarray) -> np.ndarray:
    if len(moves) < 2:
        return np.zeros((4, INPUTS + 1), np.float32)
    centre = inputs.mean(axis=0, dtype=float)
    centred = inputs - centre
    slopes = ridge(centred, moves, _PENALTY * np.square(centred).sum() / len(moves) + 1e-6).T
    return np.column_stack([slopes, moves.mean(axis=0) - np.vecdot(slopes, centre)])
