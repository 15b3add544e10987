"""Whole, upright people from VOC2007 and INRIA, in boxes of one shape."""

from pathlib import Path

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.datasets import Sample

_ASPECT = 0.41
"""Width over height. A stride or a bag widens a tight box, and puts the body off its centre."""
_LEAST_HEIGHT = 112
"""Smaller people show the parts no detail."""


def voc_pedestrians(voc: dpm.Dataset) -> list[Sample]:
    """Those who sit or are cut off are neither positives nor background."""
    samples = []
    for sample in voc:
        people = sample.only("person")
        width, height = (people.boxes[:, 2:] - people.boxes[:, :2]).T
        stands = ~people.ignore & ~people.truncated & (height >= 2 * width)
        samples.append(_pedestrians(people, stands))
    return samples


def inria_pedestrians(photos: Path, empty: Path) -> list[Sample]:
    """Many people in INRIA's photographs have no box, so only its empty scenes are background."""
    samples = []
    for sample in dpm.load_dataset(photos):
        whole = [(0, 0, *sample.image_size)]
        unknown = Sample.of(sample.image, sample.name, whole, labels="pedestrian", ignore=True)
        samples.append(_pedestrians(sample, ~sample.ignore).with_boxes_of(unknown))
    return samples + [Sample.of(path, path.name, []) for path in sorted(empty.glob("*.[jp][pn]g"))]


def _pedestrians(people: Sample, stands: np.ndarray) -> Sample:
    left, top, right, bottom = people.boxes.T
    is_used = stands & (bottom - top >= _LEAST_HEIGHT)
    centre, half = (left + right) / 2, _ASPECT * (bottom - top) / 2
    shaped = np.column_stack([centre - half, top, centre + half, bottom])
    boxes = np.where(is_used[:, None], shaped, people.boxes)
    return Sample.of(people.image, people.name, boxes, labels="pedestrian", ignore=~is_used)
