"""One image and the objects marked in it."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.boxes.geometry import checked_boxes
from lowrank_dpm.images import read_image
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import plain_words

UNNAMED = "object"
"""The label of boxes that were given none."""

UNMEASURED = (0, 0)
"""The `image_size` of a sample that is in no `Dataset` yet."""

# The value of each per-box field where none is given; its type is the field's.
FIELD_DEFAULTS: dict[str, Any] = {
    "labels": UNNAMED,
    "ignore": False,
    "crowd": False,
    "truncated": False,
    "poses": "",
    "angles": 0.0,
    "visible": 1.0,
}
_PER_BOX = ("boxes", *FIELD_DEFAULTS)


def plain_label(label: str) -> str:
    return plain_words(label) or UNNAMED


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its objects, as read-only parallel arrays. `Sample.of` makes one.

    Attributes:
        image: A path, which only `read` decodes, or an image in memory.
        name: What messages and reports call the image.
        boxes: (n, 4) float64 x1, y1, x2, y2: 0-based, half-open, in the upright image.
            They are not clipped.
        labels: (n,) strings.
        ignore: (n,) booleans: difficult, crowd and ignore boxes, neither positive nor negative.
        crowd: (n,) booleans: the ignored boxes that cover many objects.
        truncated: (n,) booleans: the box holds only a part of its object.
        poses: (n,) strings, empty where no pose was given.
        angles: (n,) degrees by which each object leans clockwise; 0 where unknown.
        visible: (n,) the share of each object that is not hidden; 1 where unknown.
        image_size: The upright image's width and height. A `Dataset` fills it in.
    """

    image: Any
    name: str
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    crowd: np.ndarray
    truncated: np.ndarray
    poses: np.ndarray
    angles: np.ndarray
    visible: np.ndarray
    image_size: tuple[int, int] = UNMEASURED

    def __post_init__(self) -> None:
        for key in _PER_BOX:
            view = np.asarray(getattr(self, key)).view()
            view.flags.writeable = False
            object.__setattr__(self, key, view)

    @classmethod
    def of(cls, image: Any, name: str, boxes: ArrayLike, **fields: ArrayLike | None) -> "Sample":
        """Check the boxes, and put swapped corners in order.

        Each of the other fields is one value for all boxes, one value per box, or left out.
        """
        if unknown := fields.keys() - FIELD_DEFAULTS.keys():
            raise TypeError(f"a sample has no {', '.join(sorted(unknown))}")
        corners = checked_boxes(boxes, name)
        columns: dict[str, Any] = {
            key: _column(key, fields.get(key), len(corners), name) for key in FIELD_DEFAULTS
        }
        columns["labels"] = np.array(list(map(plain_label, columns["labels"].tolist())), str)
        columns["ignore"] |= columns["crowd"]
        # The working folder may change before the image is read.
        source = Path(image).absolute() if isinstance(image, str | PathLike) else image
        return cls(source, name, corners, **columns)

    def read(self) -> np.ndarray:
        """The upright image as a uint8 array."""
        return read_image(self.image)

    def only(self, label: str) -> "Sample":
        """The same image with just the boxes of one label."""
        is_here = (label := plain_label(label)) in self.labels.tolist()
        return self.where(self.labels == label) if is_here else self._without_boxes

    @cached_property
    def _without_boxes(self) -> "Sample":
        """Shared by the labels that an image lacks, which are most in a large data set."""
        return self.where(np.zeros(len(self.boxes), bool))

    def where(self, keep: np.ndarray) -> "Sample":
        """The same image with just the boxes that a mask selects."""
        return replace(self, **{key: getattr(self, key)[keep] for key in _PER_BOX})

    def with_boxes_of(self, other: "Sample") -> "Sample":
        """The same image with another sample's boxes too."""
        pairs = {key: (getattr(self, key), getattr(other, key)) for key in _PER_BOX}
        both: dict[str, Any] = {key: np.concatenate(pair) for key, pair in pairs.items()}
        return replace(self, **both)


def _column(key: str, given: ArrayLike | None, count: int, name: str) -> np.ndarray:
    default = FIELD_DEFAULTS[key]
    try:
        values = np.array(default if given is None else given, dtype=type(default))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {key} must be one value, or one per box ({error})") from error
    if values.ndim == 0:
        return np.repeat(values, count)
    if values.shape != (count,):
        raise InputError(f"{name}: {count} boxes, but {key} has shape {values.shape}")
    return values
