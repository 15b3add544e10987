"""The faces of VOC2007 trainval, in the style of box that the `face` model has, and their poses."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.datasets import Sample
from lowrank_dpm.training.data.crops import stretched

PROFILE_YAW = 0.25
_TURNED_YAW = 0.12
_SIDE, _DROP = 0.82, 0.08
"""In heights of YuNet's box: the side of our square, and how much lower its centre lies."""
_HELD_OUT_EVERY = 5
_LEAST_HEIGHT = 40
"""Smaller faces are a blur in the window, and teach the model to find faces in any blur."""


def voc_faces(voc: Path, labels: Path, held_out: bool) -> tuple[list[Sample], list[np.ndarray]]:
    """Every fifth image, or all the others; and how far each of their faces is turned."""
    document = json.loads(labels.read_text())
    by_image = {image["id"]: [] for image in document["images"]}
    for face in document["annotations"]:
        by_image[face["image_id"]].append(face)
    samples, yaws = [], []
    for index, image in enumerate(document["images"]):
        if (index % _HELD_OUT_EVERY == 0) == held_out:
            faces = by_image[image["id"]]
            x, y, width, height = np.reshape([face["bbox"] for face in faces], (-1, 4)).T
            centres = np.column_stack([x + width / 2, y + height * (0.5 + _DROP)] * 2)
            boxes = centres + np.outer(_SIDE * height / 2, (-1, -1, 1, 1))
            eyes = np.reshape([face["keypoints"][:6] for face in faces], (-1, 2, 3))
            across, down, _ = (eyes[:, 1] - eyes[:, 0]).T
            yaws.append(np.abs([face["yaw"] for face in faces]))
            samples.append(
                Sample.of(
                    voc / image["file_name"],
                    image["file_name"],
                    boxes,
                    labels="face",
                    ignore=[bool(face.get("ignore")) for face in faces],
                    # In a profile the eyes are too close together to show a lean.
                    angles=np.degrees(np.arctan2(down, across)) * (yaws[-1] < PROFILE_YAW),
                )
            )
    return samples, yaws


def with_poses(voc: list[Sample], yaws: list[np.ndarray], fddb: dpm.Dataset) -> list[Sample]:
    """All the faces with poses. FDDB states no yaw, so a regression on the others' estimates it."""
    sure = [sample.where(~sample.ignore) for sample in voc]
    known = np.concatenate([own[~sample.ignore] for sample, own in zip(voc, yaws, strict=True)])
    features = np.vstack([_features(sample) for sample in sure])
    centre = features.mean(axis=0)
    centred = features - centre
    slopes = np.linalg.solve(centred.T @ centred + 15 * np.eye(len(centre)), centred.T @ known)
    estimated = [(_features(sample) - centre) @ slopes + known.mean() for sample in fddb]
    names = np.array(["frontal", "turned", "profile"])
    return [
        replace(
            sample,
            poses=names[np.digitize(own, (_TURNED_YAW, PROFILE_YAW))],
            ignore=sample.ignore | (sample.boxes[:, 3] - sample.boxes[:, 1] < _LEAST_HEIGHT),
        )
        for sample, own in zip([*voc, *fddb], yaws + estimated, strict=True)
    ]


def _features(sample: Sample) -> np.ndarray:
    """HOG of each face and of its mirror image, as a sum and a difference without its sign."""
    pixels, rows = sample.read(), []
    for box, angle in zip(sample.boxes, sample.angles, strict=True):
        crop = stretched(pixels, box, -angle, (6, 6))
        one, other = (dpm.hog(side)[:, :3].ravel() for side in (crop, crop[:, ::-1]))
        rows.append(np.concatenate([one + other, np.abs(one - other)]))
    return np.reshape(rows, (-1, 2 * 6 * 3 * 32)).astype(float)
