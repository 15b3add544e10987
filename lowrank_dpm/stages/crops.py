"""What the stages that look at a crop around each box share."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import Detections, clip, side_lengths
from lowrank_dpm.channels import CHANNELS, Features
from lowrank_dpm.stages.base import Record, Stage
from lowrank_dpm.support.arrays import Array, to_host

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend

_LONGEST_MOVE = 0.3
_CROPS_AT_ONCE = 2048


class CropShape(NamedTuple):
    """A square of so many cells, and of the ring around them that HOG drops.

    `margin` is the share of a box's side that its crop has on either side of it.
    """

    cells: int
    cell_size: int
    margin: float

    @property
    def inputs(self) -> int:
        return self.cells**2 * CHANNELS

    @property
    def side(self) -> int:
        return (self.cells + 2) * self.cell_size

    def around(self, pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
        """A box and its surroundings, resized to a square. Past the image its edge is repeated."""
        side, margin = self.side, self.margin
        spans, pads, source = [], [], []
        for low, high, limit in zip(box[1::-1], box[:1:-1], pixels.shape[:2], strict=True):
            step, start = (high - low) * (1 + 2 * margin) / side, low - margin * (high - low)
            before = max(math.ceil(-start / step), 0)
            end = min(math.floor((limit - start) / step), side)
            first, last = max(start + before * step, 0), min(start + end * step, limit)
            # Twice the crop's pixels are ample, and a large box would take long to resize.
            stride = max(int((last - first) / (2 * side)), 1)
            source.append(slice(int(first), math.ceil(last), stride))
            spans.append((first % 1 / stride, (last - int(first)) / stride, end - before))
            pads.append((before, side - end))
        image = Image.fromarray(pixels[tuple(source)])
        # Each pass rounds, and Pillow's versions vary the order. A tall box loses rows first.
        lost_rows, lost_columns = image.height - spans[0][2], image.width - spans[1][2]
        for axis in (0, 1) if lost_rows > max(2 * lost_columns, 0) else (1, 0):
            size, area = list(image.size), [0.0, 0.0, *image.size]
            area[1 - axis], area[3 - axis], size[1 - axis] = spans[axis]
            image = image.resize(size, Image.Resampling.BILINEAR, tuple(area))  # type: ignore[arg-type]
        crop = np.asarray(image)
        return crop if image.size == (side, side) else np.pad(crop, (*pads, (0, 0)), "edge")

    def each_row(
        self, backend: "Backend", crops: Iterable[np.ndarray], features: Features
    ) -> Iterator[np.ndarray]:
        """The features of each crop."""
        crops = iter(crops)
        while some := list(islice(crops, _CROPS_AT_ONCE)):
            cells = backend.hog_many(np.stack(some), self.cell_size, features)
            yield from cells.reshape(-1, self.inputs)

    def rows(
        self, backend: "Backend", crops: Iterable[np.ndarray], features: Features
    ) -> np.ndarray:
        return np.array([*self.each_row(backend, crops, features)], "f4").reshape(-1, self.inputs)


class _Group(NamedTuple):
    """The detections of one model in one image of a batch."""

    image: int
    model: int
    rows: np.ndarray


class CropStage(Stage[Record]):
    """Changes each box and its score by its crop, and drops those that then fall on a better."""

    crop: ClassVar[CropShape]

    def inputs(self, crops: Iterator[np.ndarray], features: Features) -> Iterator[np.ndarray]:
        """What `judge` is given of each crop, for models that have these features."""
        return self.crop.each_row(self.backend, crops, features)

    @staticmethod
    @abstractmethod
    def judge(record: Record, inputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """The moves of some boxes, in units of their sides, and their new scores."""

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
        scores = [own.scores.copy() for own in found]
        on_host = {image: to_host(pixels[image]) for image in {group.image for group in groups}}
        for features in Features:
            alike = [own for own in groups if self.models[own.model].features is features]
            crops = (
                self.crop.around(on_host[i], b) for i, _, rows in alike for b in boxes[i][rows]
            )
            inputs = self.inputs(crops, features)
            for i, index, rows in alike:
                for some in np.split(rows, range(_CROPS_AT_ONCE, len(rows), _CROPS_AT_ONCE)):
                    seen = np.array(list(islice(inputs, len(some))))
                    moves, scores[i][some] = self.judge(self.records[index], seen, scores[i][some])
                    boxes[i][some] = moved(boxes[i][some], moves, on_host[i].shape)
                rows[:] = rows[np.argsort(-scores[i][rows], kind="stable")]
        ranked = [boxes[image][rows] for image, _, rows in groups]
        overlaps = [self.models[group.model].overlap for group in groups]
        keep = [np.ones(len(own), bool) for own in found]
        for own, best in zip(groups, self.backend.suppressors_many(ranked, overlaps), strict=True):
            keep[own.image][own.rows] = best == np.arange(len(best))
        return [
            replace(own, boxes=boxes[i].astype(np.float32), scores=scores[i])[keep[i]].sorted()
            for i, own in enumerate(found)
        ]


def moved(boxes: np.ndarray, moves: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    changed = boxes + np.clip(moves, -_LONGEST_MOVE, _LONGEST_MOVE) * side_lengths(boxes)
    changed, is_whole = clip(changed, image_shape)
    return np.where(is_whole[:, None], changed, boxes)


def jittered(
    boxes: np.ndarray, each: float, spreads: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """So many copies of each box on average, with sides moved by about one of these shares."""
    copies = boxes.repeat((each + rng.random(len(boxes))).astype(int), axis=0)
    return rng.normal(copies, rng.choice(spreads, (len(copies), 1)) * side_lengths(copies))
