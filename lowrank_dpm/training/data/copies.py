"""The positives: each object as it is, and mirrored, turned and jittered."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.training.data.crops import rotated_boxes
from lowrank_dpm.training.data.objects import Objects
from lowrank_dpm.training.settings import TrainingSettings

_ENOUGH_COPIES = 900
"""Jittered copies are added until there are so many, for each turn."""
_MOST_JITTERED = 8
_WOBBLE = 10.0
"""The most degrees by which a square object's jittered copy is rotated."""
_STRETCH, _BRIGHTNESS, _TINT = 0.1, 0.25, 0.03
"""The largest logarithms of the factors on a side, on all colours, and on each."""
_TILT_SPREAD = 0.3
"""Tilted copies lean by the tilt, give or take this share of it."""


class Copies(NamedTuple):
    """Parallel arrays. A copy is turned, stretched, rotated about its centre, and then mirrored.

    Attributes:
        objects: Which row of the `Objects` each is a copy of.
        numbers: Which annotated object that is.
        images: That object's image.
        turns: That image's quarter turns.
        boxes: Its box after them. Rotation leaves it as it is.
        groups: The component that the copy starts in, or -1 for any.
        angles: In degrees, clockwise.
        mirrored: Booleans.
        stretches: (n, 2) factors on the width and the height.
        gains: (n, 3) factors on red, green and blue.
    """

    objects: np.ndarray
    numbers: np.ndarray
    images: np.ndarray
    turns: np.ndarray
    boxes: np.ndarray
    groups: np.ndarray
    angles: np.ndarray
    mirrored: np.ndarray
    stretches: np.ndarray
    gains: np.ndarray

    def where(self, keep: np.ndarray | int) -> "Copies":
        return Copies(*(values[keep] for values in self))

    def sample(self, most: int, rng: np.random.Generator) -> "Copies":
        """At most so many: from as many objects as possible, and then from as few images."""
        shuffled = np.lexsort((rng.random(len(self.objects)), self.numbers))
        objects = self.numbers[shuffled]
        repeats = np.arange(len(objects)) - np.searchsorted(objects, objects)
        places = rng.permutation(self.images.max() + 1)[self.images[shuffled]]
        return self.where(np.sort(shuffled[np.lexsort((places, repeats))[:most]]))

    def by_image(self, data: Dataset) -> Iterator[tuple[Sample, "Copies"]]:
        """Each image and its copies, in the order of the images."""
        order = np.argsort(self.images, kind="stable")
        images, starts = np.unique(self.images[order], return_index=True)
        for image, rows in zip(images, np.split(order, starts[1:]), strict=True):
            yield data[int(image)], self.where(rows)


def plain_copies(objects: Objects, groups: np.ndarray) -> Copies:
    """Every object once, as it is."""
    count = len(groups)
    places = objects.numbers, objects.images, objects.turns, objects.boxes
    unchanged = np.zeros(count), np.zeros(count, bool), np.ones((count, 2)), np.ones((count, 3))
    return Copies(np.arange(count), *places, groups, *unchanged)


def tilted_copies(objects: Objects, group: int, lean: np.ndarray | float) -> Copies:
    """Every object once, rotated so that it leans clockwise by the given degrees."""
    copies = plain_copies(objects, np.full(len(objects.boxes), group))
    return copies._replace(angles=lean - objects.angles)


def all_copies(
    objects: Objects,
    groups: np.ndarray,
    settings: TrainingSettings,
    swing: float,
    rng: np.random.Generator,
) -> Copies:
    """What is trained on. Tilted copies form one more group, or two without mirroring.

    Objects that lie up to `swing` degrees off the quarter turns get copies at all those angles.
    """
    plain, count = plain_copies(objects, groups), len(groups)
    other = plain._replace(mirrored=np.full(count, settings.mirror))
    sets = [plain]
    if settings.tilt:
        # Leans up to half the tilt are left to the upright components.
        sets.append(other._replace(angles=rng.uniform(-0.4, 0.4, count) * settings.tilt))
        for group, side in enumerate(settings.tilt_sides, groups.max() + 1):
            lean = side * settings.tilt * (1 + rng.uniform(-_TILT_SPREAD, _TILT_SPREAD, count))
            sets.append(tilted_copies(objects, group, lean))
    jittered = min(_ENOUGH_COPIES // len(np.unique(objects.numbers)) - 1, _MOST_JITTERED)
    wobbles = _WOBBLE * objects.sides.min(axis=1) / objects.sides.max(axis=1)
    for each in (plain if k % 2 else other for k in range(jittered)):
        copies = _jittered(each, np.maximum(wobbles, swing), rng)
        sets.append(_boxed_anew(copies) if swing else copies)
    if len(sets) == 1 and settings.mirror and not objects.turns.any():
        sets.append(other)
    return Copies(*map(np.concatenate, zip(*sets, strict=True)))


def _boxed_anew(copies: Copies) -> Copies:
    """A wide rotation changes a box's shape, and so the component that suits it."""
    centres = (copies.boxes[:, :2] + copies.boxes[:, 2:]) / 2
    boxes = rotated_boxes(copies.boxes, copies.angles, centres)
    return copies._replace(boxes=boxes, groups=np.full_like(copies.groups, -1))


def _jittered(copies: Copies, wobbles: np.ndarray, rng: np.random.Generator) -> Copies:
    angles, brightness, *others = rng.uniform(-1, 1, (7, len(wobbles)))
    stretches = np.exp(_STRETCH * np.transpose(others[:2]))
    gains = np.exp(_BRIGHTNESS * brightness + _TINT * np.array(others[2:])).T
    return copies._replace(angles=angles * wobbles, stretches=stretches, gains=gains)
