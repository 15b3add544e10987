"""The faces of VOC2007, in a part to learn from and one that is held out."""

import json
from pathlib import Path

import numpy as np

from lowrank_dpm.datasets import Sample
from recipes.faces.poses import PROFILE_YAW

_SIDE, _DROP = 0.82, 0.08
"""In heights of WIDER's box, which YuNet's is like: the side of our square, and how much lower its
centre lies."""
_HELD_OUT_EVERY = 5


def squares(boxes: np.ndarray) -> np.ndarray:
    """From boxes around the whole face to those that `face` has, from brow to chin."""
    heights = boxes[:, 3] - boxes[:, 1]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 + np.outer(heights, (0, _DROP))
    return np.tile(centres, 2) + np.outer(_SIDE * heights / 2, (-1, -1, 1, 1))


def voc_faces(voc: Path, labels: Path, held_out: bool) -> tuple[list[Sample], list[np.ndarray]]:
    """Every fifth image, or all the others; and the yaw of each of their faces."""
    document = json.loads(labels.read_text())
    by_image = {image["id"]: [] for image in document["images"]}
    for face in document["annotations"]:
        by_image[face["image_id"]].append(face)
    samples, yaws = [], []
    for index, image in enumerate(document["images"]):
        if (index % _HELD_OUT_EVERY == 0) == held_out:
            faces, name = by_image[image["id"]], image["file_name"]
            corners, sides = np.hsplit(np.reshape([face["bbox"] for face in faces], (-1, 4)), 2)
            boxes = squares(np.hstack([corners, corners + sides]))
            ignore = [bool(face.get("ignore")) for face in faces]
            yaws.append(np.array([face["yaw"] for face in faces]))
            eyes = np.reshape([face["keypoints"][:6] for face in faces], (-1, 2, 3))
            across, down, _ = (eyes[:, 1] - eyes[:, 0]).T
            # In a profile the eyes are too close together to show a lean.
            angles = np.degrees(np.arctan2(down, across)) * (np.abs(yaws[-1]) < PROFILE_YAW)
            fields = {"labels": "face", "ignore": ignore, "angles": angles}
            samples.append(Sample.of(voc / name, name, boxes, **fields))
    return samples, yaws
