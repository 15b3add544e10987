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

_EMPTY, _OUTSIDE, _REPEATED = "empty boxes", "boxes outside their image", "repeated boxes"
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
        causes = np.array(_causes(sample), str)
        for cause in (one for one in (_EMPTY, _OUTSIDE, _REPEATED) if one in causes.tolist()):
            left_out += _left_out(sample, causes == cause, cause)
        cleaned.append(sample.where(causes == "") if any(causes) else sample)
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


def too_small(sample: Sample, side: int = SMALLEST_SIDE) -> tuple[np.ndarray, list[LeftOut]]:
    """A mask of the objects that are measured on but not learned from, and those objects."""
    boxes = np.clip(sample.boxes, 0, sample.image_size * 2)
    sides = boxes[:, 2:] - boxes[:, :2]
    tiny = ~sample.ignore & ((sides.prod(axis=1) < side**2) | (sides.min(axis=1) < 1))
    return tiny, _left_out(sample, tiny, f"boxes under {side}x{side} pixels")


def _left_out(sample: Sample, mask: np.ndarray, cause: str) -> list[LeftOut]:
    pairs = zip(sample.labels[mask].tolist(), sample.boxes[mask].tolist(), strict=True)
    return [LeftOut(sample.name, label, tuple(box), cause) for label, box in pairs]


def _causes(sample: Sample) -> list[str]:
    """Why each box is unusable, if it is. Of equal boxes, one that is not ignored is kept."""
    boxes, labels = sample.boxes.tolist(), sample.labels.tolist()
    width, height = sample.image_size
    causes, seen = [""] * len(boxes), set()
    for row in np.argsort(sample.ignore, kind="stable").tolist():
        x1, y1, x2, y2 = boxes[row]
        if x1 == x2 or y1 == y2:
            causes[row] = _EMPTY
        elif x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
            causes[row] = _OUTSIDE
        elif (labels[row], *boxes[row]) in seen:
            causes[row] = _REPEATED
        seen.add((labels[row], *boxes[row]))
    return causes
