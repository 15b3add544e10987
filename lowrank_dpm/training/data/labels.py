"""Which labels to learn, from one data set or from several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lowrank_dpm.datasets import TRAINING_SPLITS, Dataset, Sample, as_dataset
from lowrank_dpm.datasets.sample import plain_label
from lowrank_dpm.support.errors import InputError

DataSource: TypeAlias = Dataset | str | PathLike[str]
Labels: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


def joined(data: Any) -> Dataset:
    """One data set from one or several. An image that is in several gets the boxes of each."""
    if isinstance(data, Iterable) and not isinstance(data, Dataset | str):
        data = list(data)
    if not (isinstance(data, list) and data and isinstance(data[0], Dataset | str | PathLike)):
        return as_dataset(data, TRAINING_SPLITS)
    parts = [as_dataset(each, TRAINING_SPLITS) for each in data]
    if len(parts) == 1:
        return parts[0]
    by_image: dict[object, Sample] = {}
    for sample in (sample for part in parts for sample in part):
        key = sample.image.resolve() if isinstance(sample.image, Path) else id(sample.image)
        by_image[key] = by_image[key].with_boxes_of(sample) if key in by_image else sample
    whole = Dataset.from_samples(by_image.values(), "; ".join(part.source for part in parts))
    whole.left_out[:0] = [box for part in parts for box in part.left_out]
    return whole


def choose_labels(data: Dataset, labels: Labels) -> tuple[Dataset, list[str]]:
    """The labels to learn, and the data with its boxes renamed to those."""
    if labels is None:
        data.resolve_label(next(iter(data.labels), None))
        return data, list(data.labels)
    if not isinstance(labels, Mapping):
        is_one = isinstance(labels, str) or not isinstance(labels, Iterable)
        labels = {name: name for name in ([labels] if is_one else labels)}  # type: ignore[misc]
    renamed: dict[str, str] = {}
    for new, olds in labels.items():
        if not (olds := [olds] if isinstance(olds, str | int) else list(olds)):
            raise InputError(f"no label is given to merge into {new!r}")
        for old in map(data.resolve_label, olds):
            if renamed.setdefault(old, plain_label(new)) != plain_label(new):
                raise InputError(f"{old!r} cannot become both {renamed[old]!r} and {new!r}")
    if not renamed:
        raise InputError("labels is empty: name at least one, or give None for all")
    chosen = list(dict.fromkeys(renamed.values()))
    if all(old == new for old, new in renamed.items()):
        return data, chosen

    def relabelled(sample: Sample) -> Sample:
        names = [renamed.get(name, name) for name in sample.labels.tolist()]
        return replace(sample, labels=np.array(names, str))

    merged = Dataset.from_samples(map(relabelled, data), data.source)
    earlier = (box._replace(label=renamed.get(box.label, box.label)) for box in data.left_out)
    merged.left_out[:0] = earlier
    return merged, chosen
