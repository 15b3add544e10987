"""Cutting detections out of their image."""

import numpy as np
from PIL import Image

from lowrank_dpm.engine import Detections
from lowrank_dpm.images import ImageSource, read_as_shown


def crop_detections(image: ImageSource, found: Detections) -> list[Image.Image]:
    """A new, upright sRGB image of what lies in each box: RGBA if the image has transparency."""
    pixels = np.asarray(read_as_shown(image))
    return [Image.fromarray(pixels[covered_pixels(box)].copy()) for box in found.boxes]


def covered_pixels(box: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that a box touches."""
    (left, top), (right, bottom) = np.floor(box[:2]), np.ceil(box[2:])
    return slice(max(int(top), 0), int(bottom)), slice(max(int(left), 0), int(right))
