"""A sequence of annotated images."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.datasets.cleaning import drop_unusable_boxes
from lowrank_dpm.datasets.placement import with_image_sizes
from lowrank_dpm.datasets.sample import UNNAMED, Sample, plain_label
from lowrank_dpm.images import is_several
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted


class Dataset(Sequence[Sample]):
    """Annotated images. A slice, a list of indices or a mask selects another `Dataset`.

    Args:
        images: Paths, PIL images or arrays.
        boxes: For each image, (n, 4) x1, y1, x2, y2: 0-based, half-open, in the upright image.
        labels: One label for all boxes; or, for each image, one label or one per box.
        ignore: For each image, which boxes are neither positives nor negatives.
        poses: Given like `labels`.

    Attributes:
        labels: The labels that have boxes, sorted. A selection keeps those of the whole.
        unused_labels: Those that the annotation files declare, and give no box.
        source: Where the data came from, in words.
        left_out: The boxes that were empty, outside their image or repeated.
    """

    def __init__(
        self,
        images: Iterable[Any],
        boxes: Sequence[ArrayLike],
        labels: str | Sequence[ArrayLike] | None = None,
        ignore: Sequence[ArrayLike] | None = None,
        poses: str | Sequence[ArrayLike] | None = None,
    ) -> None:
        if isinstance(images, str | PathLike):
            raise InputError(f"{images}: Dataset takes a list of images; use load_dataset")
        if not is_several(images):
            raise InputError(
                "Dataset takes a list of images: for one, use Dataset([image], [boxes])"
            )
        images = list(images)
        given = {"boxes": boxes, "labels": labels, "ignore": ignore, "poses": poses}
        columns = {
            key: _per_image(key, column, len(images))
            for key, column in given.items()
            if column is not None or key == "boxes"
        }
        samples = [
            Sample.of(
                image,
                fspath(image) if isinstance(image, str | PathLike) else f"image {index}",
                **{key: column[index] for key, column in columns.items()},
            )
            for index, image in enumerate(images)
        ]
        self._hold(samples, "lists of images and boxes", ())

    @classmethod
    def from_samples(
        cls, samples: Iterable[Sample], source: str, declared: Iterable[str] = ()
    ) -> "Dataset":
        """Gather ready samples. `declared` may name labels that have no box."""
        data = cls.__new__(cls)
        data._hold(samples, source, [declared] if isinstance(declared, str) else declared)
        return data

    def _hold(self, samples: Iterable[Sample], source: str, declared: Iterable[str]) -> None:
        cleaned, self.left_out = drop_unusable_boxes(with_image_sizes(list(samples)))
        self._samples = tuple(cleaned)
        present = {label for sample in self._samples for label in sample.labels.tolist()}
        self.labels: tuple[str, ...] = tuple(sorted(present))
        self.unused_labels: tuple[str, ...] = tuple(
            sorted(set(map(plain_label, set(declared))) - present)
        )
        self.source = source

    @property
    def dropped(self) -> dict[str, int]:
        """How many boxes were left out, by cause."""
        return dict(Counter(box.cause for box in self.left_out))

    def resolve_label(self, label: str | None = None) -> str:
        """The data's label for `label`: itself, or the only label if it is None.

        Boxes that were given no label answer to any, so the result is then `UNNAMED`.
        """
        if not self.labels:
            raise InputError(f"{self.source}: no object is annotated")
        if self.labels == (UNNAMED,) or (label is None and len(self.labels) == 1):
            return self.labels[0]
        if label is not None and plain_label(label) in self.labels:
            return plain_label(label)
        cause = "there are several labels" if label is None else f"no box is labelled {label!r}"
        raise InputError(f"{self.source}: {cause}; choose a label from: {', '.join(self.labels)}")

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Dataset": ...
    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Sample | Dataset":
        if isinstance(index, int | np.integer):
            return self._samples[index]
        if isinstance(index, str):
            raise InputError(f"a Dataset is indexed by numbers, not by {index!r}")
        selection = copy.copy(self)
        selection._samples = tuple(self._samples[row] for row in np.arange(len(self))[index])
        return selection

    def __repr__(self) -> str:
        boxes = sum(len(sample.boxes) for sample in self)
        contents = f"{counted(len(self), 'image')} and {counted(boxes, 'box')}"
        return f"<Dataset of {contents}, from {self.source}>"


def _per_image(key: str, given: Any, count: int) -> list[Any]:
    if key != "boxes" and np.isscalar(given):
        return [given] * count
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{key} is a list with one entry per image, not a {type(given).__name__}")
    if len(column := list(given)) != count:
        raise InputError(
            f"{counted(count, 'image')}, but {len(column)} in {key}: give one entry per image"
        )
    return column
