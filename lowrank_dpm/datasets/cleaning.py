"""Dropping the boxes that no detector could be credited with."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets.sample import Sample
from lowrank_dpm.support.words import counted

SMALLEST_SIDE = 10
"""A box with less area than a square of this many pixels shows too little to learn from."""

_MOST_LISTED = 20

logger = logging.getLogger(__name__)


class LeftOut(NamedTuple):
    """A box that cannot be used, the name of its image, and its kind, such as "empty boxes"."""

    image: str
    label: str
    box: tuple[float, ...]
    cause: str

    def __str__(self) -> str:
        corners = ", ".join(f"{side:.0f}" for side in self.box)
        return f"{self.image}: {boxes_in_words(1, self.cause)} ({self.label} at {corners})"


def boxes_in_words(count: int, cause: str) -> str:
    one = cause.replace("boxes", "box").replace("their", "its")
    return f"{count:,} {one if count == 1 else cause}"


def drop_unusable_boxes(samples: Iterable[Sample]) -> tuple[list[Sample], list[LeftOut]]:
    """The samples without empty, outlying and repeated boxes, and those boxes."""
    cleaned, left_out = [], []
    for sample in samples:
        for cause, test in _CAUSES.items():
            if (unusable := test(sample)).any():
                left_out += _left_out(sample, unusable, cause)
                sample = sample.where(~unusable)
        cleaned.append(sample)
    warn_of_left_out(left_out)
    return cleaned, left_out


def warn_of_left_out(boxes: Sequence[LeftOut]) -> None:
    """One warning for each file, up to a screenful."""
    by_image: dict[str, Counter[str]] = defaultdict(Counter)
    for box in boxes:
        by_image[box.image][box.cause] += 1
    for image, causes in islice(by_image.items(), _MOST_LISTED):
        kinds = ", ".join(boxes_in_words(count, cause) for cause, count in causes.items())
        logger.warning("%s: left out %s", image, kinds)
    if (more := len(by_image) - _MOST_LISTED) > 0:
        files = counted(more, "file")
        logger.warning("Left out boxes in %s more; `lowrank-dpm info DATA` lists all", files)


def too_small(sample: Sample) -> tuple[np.ndarray, list[LeftOut]]:
    """A mask of the objects that are measured on but not learned from, and those objects."""
    boxes = np.clip(sample.boxes, 0, sample.image_size * 2)
    sides = boxes[:, 2:] - boxes[:, :2]
    tiny = ~sample.ignore & ((sides.prod(axis=1) < SMALLEST_SIDE**2) | (sides.min(axis=1) < 1))
    return tiny, _left_out(sample, tiny, f"boxes under {SMALLEST_SIDE}x{SMALLEST_SIDE} pixels")


def _left_out(sample: Sample, mask: np.ndarray, cause: str) -> list[LeftOut]:
    pairs = zip(sample.labels[mask].tolist(), sample.boxes[mask].tolist(), strict=True)
    return [LeftOut(sample.name, label, tuple(box), cause) for label, box in pairs]


def _empty(sample: Sample) -> np.ndarray:
    x1, y1, x2, y2 = sample.boxes.T
    return (x1 == x2) | (y1 == y2)


def _outside(sample: Sample) -> np.ndarray:
    (x1, y1, x2, y2), (width, height) = sample.boxes.T, sample.image_size
    return (x2 <= 0) | (y2 <= 0) | (x1 >= width) | (y1 >= height)


def _repeated(sample: Sample) -> np.ndarray:
    """All but one of each label's equal boxes. One that counts is kept before an ignored one."""
    keys = list(zip(sample.labels.tolist(), map(tuple, sample.boxes.tolist()), strict=True))
    kept: dict[object, int] = {}
    for row in np.argsort(sample.ignore, kind="stable").tolist():
        kept.setdefault(keys[row], row)
    return np.array([kept[key] != row for row, key in enumerate(keys)], bool)


_CAUSES = {
    "empty boxes": _empty,
    "boxes outside their image": _outside,
    "repeated boxes": _repeated,
}
