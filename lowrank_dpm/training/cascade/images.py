"""The images that a calibration looks at."""

import math
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from lowrank_dpm.datasets import TRAINING_SPLITS, Dataset, Sample, is_dataset, load_dataset
from lowrank_dpm.detector.many import check_several
from lowrank_dpm.images import ImageSource, list_images
from lowrank_dpm.model import Model
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.data.folds import choose_folds

Images: TypeAlias = Dataset | str | PathLike[str] | Iterable[ImageSource]

MOST_IMAGES = 400
_USUAL_PIXELS = 400_000
"""Larger images are shrunk: more of one scene teaches less than it costs."""
_MOST_PIXELS = 4_000_000
"""Up to this, enlargement included, an image stays large enough for its labelled objects."""


class CalibrationImages(NamedTuple):
    """Images with the boxes of the model's objects only, if the data has any."""

    fitted: list[Sample]
    held_out: list[Sample]
    source: str
    drawn_from: float = 1
    """How many images each of these stands for, of those that a calibration may look at."""


def load_images(data: Images) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | PathLike):
        check_several(data, "calibrate")
        images = list(data)
        source = "a list of images"
    elif not Path(data).exists() or is_dataset(data):
        return load_dataset(data, prefer=TRAINING_SPLITS)
    else:
        images = list(list_images(data)) if Path(data).is_dir() else [data]
        source = f"{Path(data).resolve().name} (no labels)"
    return Dataset.from_samples(Dataset(images, [[]] * len(images)), source)


def data_labels(models: Sequence[Model], data: Dataset, label: str | None) -> list[str]:
    """The data's name for each model's objects. In a set, a model that it lacks has no objects."""
    if len(models) > 1 and label is not None:
        raise InputError("label renames a single model's objects, but there are several models")
    if len(models) > 1 or not (data.labels or label is not None):
        return [model.label for model in models]
    return [data.resolve_label(models[0].label if label is None and data.labels[1:] else label)]


def split_images(
    data: Dataset, label: str, rng: np.random.Generator, most: int = MOST_IMAGES
) -> CalibrationImages:
    if not len(data):
        raise InputError(f"{data.source}: there are no images to calibrate on")
    samples = [data[index].only(label) for index in rng.permutation(len(data)).tolist()]
    with_objects = [index for index, sample in enumerate(samples) if len(sample.boxes)]
    # Images with objects are the scarce kind, and may take up to half the places.
    preferred = dict.fromkeys([*with_objects[: most // 2], *range(len(samples))])
    chosen = [samples[index] for index in sorted(list(preferred)[:most])]
    rng.shuffle(chosen)
    held = choose_folds(chosen, rng)[0] if len(chosen) > 1 else []
    fitted = [sample for index, sample in enumerate(chosen) if index not in held]
    drawn_from = min(len(data), MOST_IMAGES) / len(chosen)
    return CalibrationImages(fitted, [chosen[index] for index in held], data.source, drawn_from)


def read_shrunk(sample: Sample, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The image, at a size worth searching, and the boxes in it that are not to be ignored."""
    pixels, boxes = sample.read(), sample.boxes[~sample.ignore]
    area = pixels.shape[0] * pixels.shape[1]
    scale = math.sqrt(_USUAL_PIXELS / area)
    if len(boxes):
        scale = max(scale, 2 * model.min_size / max(np.median(boxes[:, 3] - boxes[:, 1]), 1))
    if model.size_prior:  # It finds nothing at another scale.
        scale = 1
    scale = min(scale, math.sqrt(_MOST_PIXELS / area) / model.enlargement)
    if scale >= 1:
        return pixels, boxes
    rows, columns = (max(round(side * scale), 1) for side in pixels.shape[:2])
    shrunk = Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BOX)
    return np.array(shrunk), boxes * scale
