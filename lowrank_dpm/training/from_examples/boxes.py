"""`train_from_examples`, and the checks on the boxes that a person has typed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.boxes.overlap import areas, coverage
from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.datasets.sample import UNNAMED, plain_label
from lowrank_dpm.images import ImageSource, read_image
from lowrank_dpm.model import Model
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted
from lowrank_dpm.training.from_examples.rounds import SMALLEST_SIDE, Choices, learn_from_examples
from lowrank_dpm.training.workers import Workers


def train_from_examples(
    image: ImageSource | Sequence[ImageSource],
    boxes: ArrayLike | Sequence[ArrayLike],
    label: str = UNNAMED,
    *,
    unlike: ArrayLike | Sequence[ArrayLike] | None = None,
    colour: bool | None = None,
    turns: bool | None = None,
    mirror: bool = True,
    threads: int | None = None,
) -> Model:
    """Learn to find more objects like a few that have a box, in about a second.

    What has no box is unknown rather than background. The model looks for objects of about the
    examples' size. Large images are learned from only around the boxes, as far as about a thousand
    objects would fit. For several labels, use `train_many` with `partly_labelled`.

    Args:
        image: One image, or a list of them.
        boxes: One example or more, as x1, y1, x2, y2 in the upright image. For a list of images,
            those of each, which may be none.
        label: What the objects are called.
        unlike: Boxes around things that are not to be found, given as `boxes` is. Finds are then
            sorted into kinds by their looks, and those nearer to an unwanted one are dropped.
        colour: False leaves colour out of the features.
        turns: Whether objects lie at any angle. None: if they are then found more clearly.
        mirror: Whether an example's mirror image is an example too.
        threads: CPU threads. None: the cores that this process may use.

    Raises:
        ValueError: There is no box, or one is inverted, under 4x4 pixels or mostly outside.
    """
    workers, label = Workers.checked("numpy", threads, None, None), plain_label(str(label))
    is_one, other = not isinstance(image, list | tuple), f"unlike {label}"
    images: Any = [image] if is_one else image
    likes, unlikes = (
        _per_image([each] if is_one else each, len(images)) for each in (boxes, unlike)
    )
    samples = []
    for index, (source, *given) in enumerate(zip(images, likes, unlikes, strict=True)):
        name, pixels = "the image" if is_one else f"image {index}", read_image(source)
        own, others = (_checked(each, name, pixels.shape) for each in given)
        names = [label] * len(own) + [other] * len(others)
        samples.append(Sample.of(pixels, name, np.r_[own, others], labels=names))
        if (own[:, None] == others).all(axis=2).any():
            raise InputError(f"{name}: a box is both an example and a counter-example")
    data = Dataset.from_samples(samples, "example boxes")
    if label not in data.labels:
        raise InputError("there is no example: give a box around one object or more")
    return learn_from_examples(data, [label], Choices(colour, turns, mirror), workers)[0]


def _per_image(given: Any, count: int) -> list[Any]:
    if given is None:
        return [None] * count
    if not isinstance(given, Sequence | np.ndarray) or len(given) != count:
        raise InputError(f"for a list of {counted(count, 'image')}, give a list of boxes for each")
    return list(given)


def _checked(given: Any, name: str, shape: Sequence[int]) -> np.ndarray:
    """An annotation's swapped corners are put in order, but typed ones may be x, y, w, h."""
    try:
        boxes = np.array([] if given is None else given, float, ndmin=2)
    except (TypeError, ValueError):
        boxes = np.full((1, 1), np.nan)
    if not boxes.size:
        return np.empty((0, 4))
    if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all():
        raise InputError(f"{name}: each box must be four numbers x1, y1, x2, y2")
    inside = coverage(boxes, np.array([0, 0, shape[1], shape[0]]))
    faults = {
        "is not x1,y1,x2,y2: its second corner must lie right of and below its first": (
            boxes[:, 2:] <= boxes[:, :2]
        ).any(axis=1),
        f"lies mostly outside the {shape[1]}x{shape[0]} pixels of the upright image": inside < 0.5,
        f"is under {SMALLEST_SIDE}x{SMALLEST_SIDE} pixels": inside * areas(boxes)
        < SMALLEST_SIDE**2,
    }
    for fault, is_at_fault in faults.items():
        for box in boxes[is_at_fault]:
            raise InputError(f"{name}: the box {','.join(f'{edge:g}' for edge in box)} {fault}")
    return boxes
