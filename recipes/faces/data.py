"""The faces of three sets, in boxes of one style and with their poses."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.boxes import side_lengths
from lowrank_dpm.datasets import Sample
from recipes.faces.poses import Poses
from recipes.faces.sets import squares, voc_faces
from recipes.wider import wider_faces

_LEAST_HEIGHT = 18


def posed_faces(wider: Path, voc: Path, voc_labels: Path, fddb: dpm.Dataset) -> list[Sample]:
    crowds = [replace(s, boxes=squares(s.boxes)) for s in wider_faces(wider, held_out=False)]
    known, yaws = voc_faces(voc, voc_labels, held_out=False)
    samples = *crowds, *known, *map(_without_background, fddb)
    return list(map(Poses(known, yaws), map(_with_tiny_faces_ignored, samples)))


def _without_background(sample: Sample) -> Sample:
    """FDDB has no box on most small, blurred and averted faces, which are no false alarms."""
    whole = [(0, 0, *sample.image_size)]
    unknown = Sample.of(sample.image, sample.name, whole, labels="face", crowd=True)
    return sample.with_boxes_of(unknown)


def _with_tiny_faces_ignored(sample: Sample) -> Sample:
    """Their boxes grow, so that a window on one of them is not taken for a false alarm."""
    lacking = np.maximum(_LEAST_HEIGHT - side_lengths(sample.boxes)[:, 1], 0)
    boxes = sample.boxes + np.outer(lacking / 2, (-1, -1, 1, 1))
    return replace(sample, boxes=boxes, ignore=sample.ignore | (lacking > 0))
