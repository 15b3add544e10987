"""What a data set holds, and what is wrong with it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets.cleaning import too_small
from lowrank_dpm.datasets.dataset import Dataset
from lowrank_dpm.datasets.folders import listing_once
from lowrank_dpm.datasets.loading import read_splits
from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.datasets.recognition import find_catalog
from lowrank_dpm.datasets.sample import Sample
from lowrank_dpm.datasets.splits import EVALUATION_SPLITS, split_kind
from lowrank_dpm.images import ImageError, digest_of
from lowrank_dpm.parallel.threads import map_all, usable_cores
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted

FEWEST_OBJECTS = 5
"""Training leaves out a label with fewer, if others have more."""

# `trainval` is meant to hold `val`.
_KEPT_APART = ({"train", "val"}, {"train", "test"}, {"trainval", "test"})


class LabelSummary(NamedTuple):
    """One label in one split. `heights` are the least, the median and the most, in pixels."""

    objects: int
    ignored: int
    images: int
    heights: tuple[int, int, int]


class SplitSummary(NamedTuple):
    """One split. `sizes` are the width and height of its smallest image and of its largest."""

    images: int
    without_objects: int
    sizes: tuple[tuple[int, int], tuple[int, int]]
    labels: Mapping[str, LabelSummary]


@dataclass(frozen=True)
class DatasetSummary:
    """What `summarise_dataset` found.

    Attributes:
        format: The name of the annotations' format.
        splits: Those that can be read, by name. Data without splits has one, whose name is empty.
        problems: A sentence for each thing that is wrong.
    """

    format: str
    splits: Mapping[str, SplitSummary]
    problems: Sequence[str]


@listing_once()
def summarise_dataset(path: str | PathLike[str]) -> DatasetSummary:
    """Read every split and decode every image of the data set in a folder or an annotation file."""
    path = Path(os.path.realpath(path))
    catalog = find_catalog(path)
    splits, problems = dict[str, Dataset](), list[str]()
    for name in catalog.splits:
        try:
            splits[name] = read_splits(path, catalog, [name])
        except (InputError, OSError) as error:
            problems.append(str(error))
    samples = {sample.image: sample for data in splits.values() for sample in data}
    digests = dict(zip(samples, map_all(_digest, [*samples.values()], usable_cores()), strict=True))
    problems += [str(digest) for digest in digests.values() if isinstance(digest, ImageError)]
    for name, data in splits.items():
        unusable = [*data.left_out, *(box for sample in data for box in too_small(sample)[1])]
        problems += [f"{box} is left out" for box in unusable]
        problems += _label_problems(name, data)
    problems += _leaks(splits, digests)
    summaries = {name: _summary(data) for name, data in splits.items()}
    return DatasetSummary(catalog.format, summaries, list(dict.fromkeys(problems)))


def _digest(sample: Sample) -> str | ImageError:
    try:
        return digest_of(sample.read())
    except ImageError as error:
        return error


def _summary(data: Dataset) -> SplitSummary:
    heights, ignored, images = defaultdict(list), Counter[str](), Counter[str]()
    for sample in data:
        for label, box in zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True):
            heights[label].append(box[3] - box[1])
        ignored.update(sample.labels[sample.ignore].tolist())
        images.update(set(sample.labels.tolist()))
    labels = {}
    for label, own in sorted(heights.items()):
        least, median, most = np.quantile(own, (0, 0.5, 1)).round().astype(int).tolist()
        counts = len(own) - ignored[label], ignored[label], images[label]
        labels[label] = LabelSummary(*counts, (least, median, most))
    sizes = sorted((sample.image_size for sample in data), key=lambda size: size[0] * size[1])
    empty = sum(not len(sample.boxes) for sample in data)
    return SplitSummary(len(data), empty, (sizes[0], sizes[-1]), labels)


def _label_problems(split: str, data: Dataset) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in data.labels:
        spellings["".join(filter(str.isalnum, label.casefold())) or label].append(label)
    for alike in (names for names in spellings.values() if len(names) > 1):
        yield f"The labels {' and '.join(map(repr, alike))} may be meant as one"
    if split_kind(split) not in EVALUATION_SPLITS:
        counts = Counter(label for each in data for label in each.labels[~each.ignore].tolist())
        for label in (*data.labels, *data.unused_labels):
            if counts[label] < FEWEST_OBJECTS:
                where = f" in {split}" if split else ""
                yield f"{label!r} has {counted(counts[label], 'object')}{where}, too few to learn"


def _leaks(splits: Mapping[str, Dataset], digests: Mapping[Path, object]) -> Iterator[str]:
    """Images that are both trained and measured on."""
    for pair in combinations(splits, 2):
        if set(map(split_kind, pair)) in _KEPT_APART:
            first = {digests[sample.image] for sample in splits[pair[0]]}
            if names := [each.name for each in splits[pair[1]] if digests[each.image] in first]:
                yield (
                    f"{pair[0]} and {pair[1]} share {counted(len(names), 'image')}, which flatters "
                    f"any measurement: {some(names, 3)}"
                )
