"""The box refiner: a ridge regression from the features around a box to the object's own box."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import (
    Detections,
    best_overlaps,
    clip,
    mirrored_moves,
    side_lengths,
    turned_boxes,
)
from lowrank_dpm.channels import CHANNELS, Features
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm.support.frozen import frozen_array
from lowrank_dpm.support.regression import ridge

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.training.held_out.results import HeldOut

_CELLS, _CELL_SIZE = 6, 8
INPUTS = _CELLS**2 * CHANNELS
_CROP_SIDE = (_CELLS + 2) * _CELL_SIZE
_MARGIN = 0.23
"""The share of a box's side that its crop has on either side of it."""
_LONGEST_MOVE = 0.3
_CROPS_AT_ONCE = 2048

_EXAMPLES, _MOST_PER_OBJECT = 3000, 12
_SPREADS = (0.04, 0.1, 0.18)
"""Examples are objects' boxes with their sides moved by about these shares."""
_LEAST_OVERLAP = 0.35
_PENALTY = 3.0
"""In the mean squared length of an example."""
_TRIED_PER_IMAGE, _TRIED_PER_OBJECT = 4, 2


class _Group(NamedTuple):
    """The detections of one model in one image of a batch."""

    image: int
    model: int
    rows: np.ndarray


class BoxRefiner(Stage[np.ndarray]):
    """Moves the sides of each box, and drops those that then fall on a better one.

    The record is (4, inputs + 1). Rows move x1, y1, x2 and y2; columns weigh the features of a
    crop around the box, and then a constant.
    """

    name, record_type = "box_refiner", np.ndarray | None
    order, joins_labels, least_gain = 10, False, 1.5

    @staticmethod
    def checked(record: Any) -> np.ndarray:
        return frozen_array("box_refiner", record, np.float32, (4, INPUTS + 1))

    def apply(self, found: Detections, pixels: Array) -> Detections:
        return self.apply_many([found], [pixels])[0]

    def apply_many(self, found: Sequence[Detections], pixels: Sequence[Array]) -> list[Detections]:
        groups = [
            _Group(image, index, rows)
            for image, own in enumerate(found)
            for index in self.records
            if len(rows := np.flatnonzero(own.class_ids == index))
        ]
        boxes = [own.boxes.astype(float) for own in found]
        on_host = {image: to_host(pixels[image]) for image in {group.image for group in groups}}
        for features in Features:
            alike = [group for group in groups if self.models[group.model].features is features]
            crops = (crop_around(on_host[i], box) for i, _, rows in alike for box in boxes[i][rows])
            inputs = _each_input(self.backend, crops, features)
            for image, index, rows in alike:
                seen, shape = np.array(list(islice(inputs, len(rows)))), on_host[image].shape
                boxes[image][rows] = _moved(boxes[image][rows], seen, self.records[index], shape)
        moved = [boxes[image][rows] for image, _, rows in groups]
        overlaps = [self.models[group.model].overlap for group in groups]
        keep = [np.ones(len(own), bool) for own in found]
        for group, best in zip(groups, self.backend.suppressors_many(moved, overlaps), strict=True):
            keep[group.image][group.rows] = best == np.arange(len(best))
        changed = zip(found, boxes, keep, strict=True)
        return [replace(own, boxes=new.astype(np.float32))[kept] for own, new, kept in changed]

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
                moved = np.vstack([_moved(best, seen, weights, shape), others])
                found[image] = own.found[image]._replace(boxes=moved)
        return [(_weights(inputs, moves), own.with_found(found).after_nms(own.model.overlap))]


def crop_around(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A box and its surroundings, resized to a square. Past the image its edge is repeated."""
    spans, pads, source = [], [], []
    for low, high, limit in zip(box[1::-1], box[:1:-1], pixels.shape[:2], strict=True):
        step, start = (high - low) * (1 + 2 * _MARGIN) / _CROP_SIDE, low - _MARGIN * (high - low)
        before = max(math.ceil(-start / step), 0)
        end = min(math.floor((limit - start) / step), _CROP_SIDE)
        first, last = max(start + before * step, 0), min(start + end * step, limit)
        # Twice the crop's pixels are ample, and a large box would take long to resize.
        stride = max(int((last - first) / (2 * _CROP_SIDE)), 1)
        source.append(slice(int(first), math.ceil(last), stride))
        spans.append((first % 1 / stride, (last - int(first)) / stride, end - before))
        pads.append((before, _CROP_SIDE - end))
    image = Image.fromarray(pixels[tuple(source)])
    # Each pass rounds, and Pillow's versions order them differently. A tall box loses rows first.
    lost_rows, lost_columns = image.height - spans[0][2], image.width - spans[1][2]
    for axis in (0, 1) if lost_rows > max(2 * lost_columns, 0) else (1, 0):
        size, area = list(image.size), [0.0, 0.0, *image.size]
        area[1 - axis], area[3 - axis], size[1 - axis] = spans[axis]
        image = image.resize(size, Image.Resampling.BILINEAR, tuple(area))  # type: ignore[arg-type]
    return np.pad(np.asarray(image), (*pads, (0, 0)), "edge")


def _each_input(
    backend: "Backend", crops: Iterable[np.ndarray], features: Features
) -> Iterator[np.ndarray]:
    crops = iter(crops)
    while some := list(islice(crops, _CROPS_AT_ONCE)):
        yield from backend.hog_many(np.stack(some), _CELL_SIZE, features).reshape(-1, INPUTS)


def _moved(
    boxes: np.ndarray, inputs: np.ndarray, weights: np.ndarray, image_shape: Sequence[int]
) -> np.ndarray:
    moves = np.vecdot(inputs[:, None], weights[:, :-1]) + weights[:, -1]
    moved = boxes + np.clip(moves, -_LONGEST_MOVE, _LONGEST_MOVE) * side_lengths(boxes)
    moved, is_whole = clip(moved, image_shape)
    return np.where(is_whole[:, None], moved, boxes)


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
    copies = objects.repeat((plan.per_object + rng.random(len(objects))).astype(int), axis=0)
    spreads = rng.choice(_SPREADS, (len(copies), 1)) * side_lengths(copies)
    boxes, whole = clip(np.vstack([rng.normal(copies, spreads), detections]), pixels.shape)
    nearest, overlaps = best_overlaps(boxes, objects)
    near = whole & (overlaps > _LEAST_OVERLAP)
    boxes, crops = boxes[near], []
    moves = (objects[nearest[near]] - boxes) / side_lengths(boxes)
    for box, move in zip(boxes, moves, strict=True):
        crop = crop_around(pixels, box)
        if plan.mirror and rng.random() < 0.5:
            crop, move[:] = crop[:, ::-1], mirrored_moves(move)
        for _ in range(rng.choice(plan.turns)):
            crop, move[:] = np.rot90(crop), turned_boxes(move, 0)
        crops.append(crop)
    crops += [crop_around(pixels, box) for box in detections]
    inputs = np.array([*_each_input(plan.backend, crops, plan.features)], np.float32)
    inputs = inputs.reshape(-1, INPUTS)
    return _ImageCrops(inputs[: len(moves)], moves, inputs[len(moves) :])


def _weights(inputs: np.ndarray, moves: np.ndarray) -> np.ndarray:
    if len(moves) < 2:
        return np.zeros((4, INPUTS + 1), np.float32)
    centre = inputs.mean(axis=0, dtype=float)
    centred = inputs - centre
    slopes = ridge(centred, moves, _PENALTY * np.square(centred).sum() / len(moves) + 1e-6).T
    return np.column_stack([slopes, moves.mean(axis=0) - np.vecdot(slopes, centre)])
