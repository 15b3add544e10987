"""Cutting detections out of their image."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lowrank_dpm.boxes import Detections, as_detections
from lowrank_dpm.images import ImageSource
from lowrank_dpm.images.pixels import in_srgb
from lowrank_dpm.images.reading import read_detached

Corners = tuple[int, int, int, int]


def crop_detections(image: ImageSource, found: Detections | ArrayLike) -> list[Image.Image]:
    """A new, upright sRGB image of what lies in each box: RGBA if the image has transparency.

    Args:
        image: The image that was searched.
        found: Its detections, or (n, 4) boxes x1, y1, x2, y2 in the upright image.
    """
    whole = read_detached(image)
    # Converting colours takes long, so only the crops are. Transparency is judged on the whole.
    if has_alpha := whole.has_transparency_data:
        whole = in_srgb(whole)
    crops = list(map(whole.crop, covered_pixels(as_detections(found).boxes, whole)))
    return crops if has_alpha else list(map(in_srgb, crops))


def covered_pixels(boxes: np.ndarray, image: Image.Image) -> list[Corners]:
    """The left, top, right and bottom of the image's pixels that each box touches."""
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, image.size * 2)
    return list(map(tuple, corners.astype(int).tolist()))
