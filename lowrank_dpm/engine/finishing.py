"""What follows NMS on every backend: a second look at each box, and one label for each object."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from lowrank_dpm.engine.boxes import clip, paired_iou
from lowrank_dpm.engine.detections import Detections
from lowrank_dpm.model import Model
from lowrank_dpm.model.structure import REFINER_CELLS

SAME_OBJECT = 0.5
"""Boxes with this IoU or more cover one object."""
CROP_CELL = 8

_CROP_SIDE = (REFINER_CELLS + 2) * CROP_CELL
_CONTEXT = 0.23
"""The share of a box's side that its crop has on either side of it."""
_AMPLE_PIXELS = 2 * _CROP_SIDE
_LONGEST_MOVE = 0.3


def crop_around(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A box and its surroundings, stretched to a square. Past the image its edge is repeated."""
    spans, pads, source = [], [], []
    for low, high, limit in zip(box[1::-1], box[:1:-1], pixels.shape[:2], strict=True):
        step, start = (high - low) * (1 + 2 * _CONTEXT) / _CROP_SIDE, low - _CONTEXT * (high - low)
        before = max(math.ceil(-start / step), 0)
        end = min(math.floor((limit - start) / step), _CROP_SIDE)
        first, last = max(start + before * step, 0), min(start + end * step, limit)
        stride = max(int((last - first) / _AMPLE_PIXELS), 1)
        source.append(slice(int(first), math.ceil(last), stride))
        spans.append((first % 1 / stride, (last - int(first)) / stride, end - before))
        pads.append((before, _CROP_SIDE - end))
    (top, bottom, rows), (left, right, columns) = spans
    image = Image.fromarray(pixels[tuple(source)])
    image = image.resize((columns, rows), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.pad(np.asarray(image), (*pads, (0, 0)), "edge")


def moved_boxes(
    boxes: np.ndarray, features: np.ndarray, refiner: np.ndarray, image_shape: tuple[int, ...]
) -> np.ndarray:
    """Boxes after a `Model.box_refiner` has seen the flat features of their crops."""
    moves = np.vecdot(features[:, None], refiner[:, :-1]) + refiner[:, -1]
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    moved = boxes + np.clip(moves, -_LONGEST_MOVE, _LONGEST_MOVE) * sides
    moved, is_whole = clip(moved, (image_shape[0], image_shape[1]))
    return np.where(is_whole[:, None], moved, boxes)


def refined(
    found: Detections,
    pixels: np.ndarray,
    models: Sequence[Model],
    hog: Callable[[np.ndarray, Model], np.ndarray],
    nms: Callable[[np.ndarray, Model], np.ndarray],
) -> Detections:
    """The detections with their boxes moved, less those that then fall on a better one."""
    boxes, keep = found.boxes.astype(float), np.ones(len(found), bool)
    for index, model in enumerate(models):
        if model.box_refiner is not None and len(rows := np.flatnonzero(found.class_ids == index)):
            cells = [hog(crop_around(pixels, box), model).ravel() for box in boxes[rows]]
            boxes[rows] = moved_boxes(boxes[rows], np.array(cells), model.box_refiner, pixels.shape)
            keep[np.delete(rows, nms(boxes[rows], model))] = False
    return replace(found, boxes=boxes.astype(np.float32))[keep]


def without_rivals(found: Detections, models: Sequence[Model]) -> Detections:
    """Drop the boxes on which a rival label scores higher, and over its own operating point."""
    keep = np.ones(len(found), bool)
    is_rival = np.array([[other.label in one.rivals for other in models] for one in models])
    operating_points = np.array([model.operating_point for model in models])
    for row in np.flatnonzero(found.scores > operating_points[found.class_ids]).tolist():
        if keep[row]:
            later = (
                row + 1 + np.flatnonzero(is_rival[found.class_ids[row + 1 :], found.class_ids[row]])
            )
            keep[later[paired_iou(found.boxes[later], found.boxes[row]) >= SAME_OBJECT]] = False
    return found[keep]
