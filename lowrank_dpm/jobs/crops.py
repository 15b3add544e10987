"""Cutting detections out of their image."""

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import Detections
from lowrank_dpm.images import ImageSource, read_as_shown


def crop_detections(image: ImageSource, found: Detections) -> list[Image.Image]:
    """A new, upright sRGB image of what lies in each box: RGBA if the image has transparency."""
    shown = read_as_shown(image)
    return [shown.crop(covered_pixels(box, shown)) for box in found.boxes]


def covered_pixels(box: np.ndarray, image: Image.Image) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the image's pixels that a box touches."""
    corners = np.clip([np.floor(box[:2]), np.ceil(box[2:])], 0, image.size)
    return tuple(corners.astype(int).ravel().tolist())
