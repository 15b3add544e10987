"""One pass over the data before training: which images can be read, and what they hold."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import clip, turned_boxes
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.datasets.cleaning import LeftOut, too_small
from lowrank_dpm.evaluation.fingerprints import record_of
from lowrank_dpm.images import ImageError, digest_of
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.workers import Workers

logger = logging.getLogger("lowrank_dpm")


class Objects(NamedTuple):
    """Annotated objects, as parallel arrays. Their boxes are clipped to their images.

    An object may have several rows, each for its image after some quarter `turns`, anticlockwise.
    Those rows share their `numbers`.
    """

    images: np.ndarray
    image_shapes: np.ndarray
    boxes: np.ndarray
    poses: np.ndarray
    angles: np.ndarray
    numbers: np.ndarray
    turns: np.ndarray

    def where(self, keep: np.ndarray) -> "Objects":
        return Objects(*(values[keep] for values in self))

    @property
    def sides(self) -> np.ndarray:
        """(n, 2) heights and widths."""
        return (self.boxes[:, 2:] - self.boxes[:, :2])[:, ::-1]

    def turned(self, turns: Sequence[int]) -> "Objects":
        """Every object after each of these numbers of quarter turns."""
        sets = [self]
        for turn in (1, 2, 3):
            shapes, boxes = sets[-1].image_shapes, sets[-1].boxes
            turned = {"image_shapes": shapes[:, ::-1], "boxes": turned_boxes(boxes, shapes[:, 1:])}
            sets.append(self._replace(turns=self.turns + turn, **turned))
        return Objects(*map(np.concatenate, zip(*(sets[turn] for turn in turns), strict=True)))


@dataclass(frozen=True)
class TrainingSet:
    """The readable images, and one label's objects.

    Attributes:
        label: That label.
        data: Those images, with the boxes of all labels. Left-out boxes are not background.
        objects: What can be learned from.
        too_small: The label's boxes that cannot.
        dropped: Those that the data set had left out already.
        damaged: How many images could not be read.
        digest: Of the pixels and the label's annotations.
        fingerprints: Of some of the images, by which an evaluation can tell them.
        most_pixels: Of any image.
    """

    label: str
    data: Dataset
    objects: Objects
    too_small: list[LeftOut]
    dropped: list[LeftOut]
    damaged: int
    digest: str
    fingerprints: str
    most_pixels: int

    @property
    def skipped(self) -> dict[str, int]:
        """How many images and boxes were left out, by cause."""
        images = {"damaged images": self.damaged} if self.damaged else {}
        return images | Counter(box.cause for box in self.dropped + self.too_small)


class ReadableImages(NamedTuple):
    """The images that were decoded, the shape and digest of each, and what was lost on the way."""

    data: Dataset
    contents: list[tuple[tuple[int, int], str]]
    left_out: Sequence[LeftOut]
    damaged: int

    def training_set(self, label: str) -> TrainingSet:
        samples = [sample.only(label) for sample in self.data]
        shapes = [shape for shape, _ in self.contents]
        digest = hashlib.sha256()
        for content, sample in zip(self.contents, samples, strict=True):
            digest.update(repr((content, _annotations(sample))).encode())
        tiny, by_file = zip(*map(too_small, samples), strict=True)
        usable = [sample.where(~mask) for sample, mask in zip(samples, tiny, strict=True)]
        by_image = map(_objects_of, range(len(samples)), shapes, usable)
        objects = Objects(*map(np.concatenate, zip(*by_image, strict=True)))
        objects = objects._replace(numbers=np.arange(len(objects.boxes)))
        small = [box for boxes in by_file for box in boxes]
        dropped = [box for box in self.left_out if box.label == label]
        lost, most_pixels = (small, dropped, self.damaged), max(map(math.prod, shapes))
        fingerprints = record_of(pixels for _, pixels in self.contents)
        return TrainingSet(
            label, self.data, objects, *lost, digest.hexdigest(), fingerprints, most_pixels
        )


def read_images(data: Dataset, workers: Workers, most_bytes: float = 0) -> ReadableImages:
    """Decode every image now, so that a bad one cannot end the run half-way.

    They stay decoded if they fit into so many bytes, and need not travel to other processes.
    """
    size = sum(3 * math.prod(sample.image_size) for sample in data)
    keep = workers.executor is None and size <= most_bytes
    results = workers.gather("Checking images", _inspect, keep, data)
    errors = [result for result in results if isinstance(result, ImageError)]
    if len(errors) == len(results):
        raise InputError(f"{data.source}: no image can be read; the first: {errors[0]}")
    for error in errors:
        logger.warning("Skipped %s", error)
    readable = [result for result in results if not isinstance(result, ImageError)]
    samples, contents = zip(*readable, strict=True)
    usable = Dataset.from_samples(samples, data.source)
    return ReadableImages(usable, list(contents), data.left_out, len(errors))


def _inspect(keep: bool, sample: Sample) -> tuple[Sample, tuple[tuple[int, int], str]] | ImageError:
    try:
        pixels = sample.read()
    except ImageError as error:
        return error
    content = (pixels.shape[0], pixels.shape[1]), digest_of(pixels)
    return replace(sample, image=pixels) if keep else sample, content


def _annotations(sample: Sample) -> list[list[object]]:
    columns = sample.boxes, sample.ignore, sample.poses, sample.angles
    return [column.tolist() for column in columns]


def _objects_of(index: int, shape: tuple[int, int], sample: Sample) -> Objects:
    count = len(sample.boxes)
    boxes, _ = clip(sample.boxes, shape)
    places, zeros = (np.full(count, index), np.tile(shape, (count, 1))), np.zeros(count, int)
    return Objects(*places, boxes, sample.poses, sample.angles, zeros, zeros).where(~sample.ignore)
